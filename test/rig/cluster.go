package rig

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// AdvertiseAddress is the API server's endpoint in default/kubernetes, which
// may not be a loopback address. It is reserved for documentation; the API
// server listens on loopback only.
const AdvertiseAddress = "192.0.2.1"

// OtherDomain is a cluster domain, other than cluster.local, in the API server's certificate.
const OtherDomain = "corp.example"

// ClusterOptions configure a Cluster.
type ClusterOptions struct {
	// APIServerFlags follow the rig's own, and so override them.
	APIServerFlags []string
	// ControllerManager starts a kube-controller-manager that signs with the
	// cluster's CA. Choose its controllers with --controllers in its flags.
	ControllerManager      bool
	ControllerManagerFlags []string
	// Scheduler starts a kube-scheduler.
	Scheduler bool
}

// Cluster is an etcd and a kube-apiserver with Node and RBAC authorisation,
// NodeRestriction, bootstrap tokens and service-account tokens. Its embedded
// Clients are an administrator's.
type Cluster struct {
	*Clients
	Dir  string // holds every file of the cluster and of its proxies and agents
	Addr string // of the API server
	CA   *CA    // signs the API server's certificate, and those that it accepts

	Etcd              *Process
	APIServer         *Process
	ControllerManager *Process // nil unless asked for
	Scheduler         *Process // likewise

	etcdURL string

	mu        sync.Mutex
	processes []*Process
}

// StartCluster starts a cluster and waits until it is ready.
func StartCluster(ctx context.Context, options ClusterOptions) (*Cluster, error) {
	dir, err := os.MkdirTemp("", "edgeproxy-")
	if err != nil {
		return nil, err
	}
	c := &Cluster{Dir: dir}
	if err := c.start(ctx, options); err != nil {
		return nil, errors.Join(fmt.Errorf("start a cluster: %w", err), c.Close())
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context, options ClusterOptions) (err error) {
	if c.Addr, err = FreeAddr(); err != nil {
		return err
	}
	if c.CA, err = NewCA(c.Dir); err != nil {
		return err
	}
	admin, err := c.CA.Issue(CertificateSpec{CommonName: "admin", Groups: []string{"system:masters"}})
	if err != nil {
		return err
	}
	c.Clients, err = writeClients(c.Dir, nil,
		&clientcmdapi.Cluster{Server: "https://" + c.Addr, CertificateAuthorityData: c.CA.CertPEM},
		&clientcmdapi.AuthInfo{ClientCertificateData: admin.CertPEM, ClientKeyData: admin.KeyPEM})
	if err != nil {
		return err
	}
	// Only its key is used, to sign service-account tokens.
	tokenSigner, err := c.CA.Issue(CertificateSpec{CommonName: "service-accounts"})
	if err != nil {
		return err
	}
	if err := c.defineEtcd(); err != nil {
		return err
	}
	if err := c.defineAPIServer(tokenSigner.KeyFile, options.APIServerFlags); err != nil {
		return err
	}
	if err := c.startEtcd(ctx); err != nil {
		return err
	}
	if err := c.StartAPIServer(ctx); err != nil {
		return err
	}
	for _, namespace := range []string{"default", "kube-system"} {
		// The API server makes these two itself, a moment after it is ready.
		if err := c.APIServer.Await(ctx, func() error { return c.furnish(ctx, namespace) }); err != nil {
			return err
		}
	}
	if options.Scheduler {
		if err := c.startScheduler(); err != nil {
			return err
		}
	}
	if !options.ControllerManager {
		return nil
	}
	return c.startControllerManager(tokenSigner.KeyFile, options.ControllerManagerFlags)
}

// own makes Close end the process.
func (c *Cluster) own(p *Process) *Process {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.processes = append(c.processes, p)
	return p
}

func (c *Cluster) define(name string, args []string) (*Process, error) {
	path, err := Tool(name)
	if err != nil {
		return nil, err
	}
	return c.own(&Process{Name: name, Path: path, Args: args, LogFile: filepath.Join(c.Dir, name+".log")}), nil
}

func (c *Cluster) defineAPIServer(tokenKeyFile string, flags []string) error {
	serving, err := c.CA.Issue(ServerSpec(AdvertiseAddress, "10.96.0.1", "kubernetes.default.svc", "kubernetes.default.svc."+OtherDomain))
	if err != nil {
		return err
	}
	toKubelets, err := c.CA.Issue(CertificateSpec{CommonName: "kube-apiserver-kubelet-client", Groups: []string{"system:masters"}})
	if err != nil {
		return err
	}
	c.APIServer, err = c.define("kube-apiserver", append([]string{
		"--etcd-servers=" + c.etcdURL,
		"--bind-address=127.0.0.1",
		"--secure-port=" + Port(c.Addr),
		"--advertise-address=" + AdvertiseAddress,
		"--tls-cert-file=" + serving.CertFile,
		"--tls-private-key-file=" + serving.KeyFile,
		"--client-ca-file=" + c.CA.CertFile,
		"--kubelet-client-certificate=" + toKubelets.CertFile,
		"--kubelet-client-key=" + toKubelets.KeyFile,
		"--authorization-mode=Node,RBAC",
		"--enable-admission-plugins=NodeRestriction",
		"--enable-bootstrap-token-auth",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=" + tokenKeyFile,
		"--service-account-signing-key-file=" + tokenKeyFile,
		"--service-cluster-ip-range=10.96.0.0/16",
		"--allow-privileged",
		// Without it, open watches hold up SIGTERM for a minute.
		"--shutdown-watch-termination-grace-period=2s",
		// The server has it off in 1.33 only; current clients ask for streaming lists.
		"--feature-gates=WatchList=true",
	}, flags...))
	return err
}

// StartAPIServer starts the API server again on its old port, after
// APIServer.Kill or APIServer.Stop, and waits until it is ready.
func (c *Cluster) StartAPIServer(ctx context.Context) error {
	if err := c.APIServer.Start(); err != nil {
		return err
	}
	return c.APIServer.Await(ctx, func() error {
		return c.Client.Discovery().RESTClient().Get().AbsPath("/readyz").Timeout(10 * time.Second).Do(ctx).Error()
	})
}

// RestartAPIServer kills the API server and starts it again.
func (c *Cluster) RestartAPIServer(ctx context.Context) error {
	c.APIServer.Kill()
	return c.StartAPIServer(ctx)
}

func (c *Cluster) startControllerManager(tokenKeyFile string, flags []string) (err error) {
	c.ControllerManager, err = c.define("kube-controller-manager", append([]string{
		"--kubeconfig=" + c.Kubeconfig,
		"--secure-port=0",
		"--leader-elect=false",
		"--root-ca-file=" + c.CA.CertFile,
		"--cluster-signing-cert-file=" + c.CA.CertFile,
		"--cluster-signing-key-file=" + c.CA.KeyFile,
		"--service-account-private-key-file=" + tokenKeyFile,
		"--flex-volume-plugin-dir=" + filepath.Join(c.Dir, "flex-volumes"),
	}, flags...))
	if err != nil {
		return err
	}
	return c.ControllerManager.Start()
}

func (c *Cluster) startScheduler() (err error) {
	c.Scheduler, err = c.define("kube-scheduler", []string{"--kubeconfig=" + c.Kubeconfig, "--secure-port=0", "--leader-elect=false"})
	if err != nil {
		return err
	}
	return c.Scheduler.Start()
}

// AsNode returns clients that reach the API server directly as a node.
func (c *Cluster) AsNode(node string) (*Clients, error) {
	cert, err := c.CA.Issue(NodeSpec(node))
	if err != nil {
		return nil, err
	}
	return c.WithCertificate(cert)
}

// Close kills the cluster with its proxies and agents, and removes their files.
func (c *Cluster) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := len(c.processes) - 1; i >= 0; i-- {
		c.processes[i].Kill()
	}
	return os.RemoveAll(c.Dir)
}
