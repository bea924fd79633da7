package rig

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Clients are the ways to reach one server, an API server or an agent, as one
// identity. None of them limits its own rate.
type Clients struct {
	Kubeconfig string // a path
	Config     *rest.Config
	Client     kubernetes.Interface
	Dynamic    dynamic.Interface

	scratch string // a folder for derived kubeconfigs, logs and kubectl's cache
	host    Host   // whence they connect; nil for here
}

func loadClients(kubeconfig, scratch string, host Host) (*Clients, error) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("load %s: %w", kubeconfig, err)
	}
	config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
	if host != nil {
		config.Dial = Dialer(host)
	}
	c := &Clients{Kubeconfig: kubeconfig, Config: config, scratch: scratch, host: host}
	if c.Client, err = kubernetes.NewForConfig(config); err != nil {
		return nil, err
	}
	if c.Dynamic, err = dynamic.NewForConfig(config); err != nil {
		return nil, err
	}
	return c, nil
}

func writeClients(scratch string, host Host, server *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) (*Clients, error) {
	dir, err := os.MkdirTemp(scratch, "client-")
	if err != nil {
		return nil, err
	}
	path := filepath.Join(dir, "kubeconfig")
	err = clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"rig": server},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"rig": user},
		Contexts:       map[string]*clientcmdapi.Context{"rig": {Cluster: "rig", AuthInfo: "rig"}},
		CurrentContext: "rig",
	}, path)
	if err != nil {
		return nil, err
	}
	return loadClients(path, dir, host)
}

func (c *Clients) derive(host string, user *clientcmdapi.AuthInfo) (*Clients, error) {
	server := &clientcmdapi.Cluster{Server: host, CertificateAuthorityData: c.Config.CAData, TLSServerName: c.Config.ServerName}
	return writeClients(c.scratch, c.host, server, user)
}

// WithToken returns clients of the same server that show only a bearer token.
func (c *Clients) WithToken(token string) (*Clients, error) {
	return c.derive(c.Config.Host, &clientcmdapi.AuthInfo{Token: token})
}

// WithCertificate returns clients of the same server that show only cert.
func (c *Clients) WithCertificate(cert *Certificate) (*Clients, error) {
	return c.derive(c.Config.Host, &clientcmdapi.AuthInfo{ClientCertificateData: cert.CertPEM, ClientKeyData: cert.KeyPEM})
}

// Through returns clients of the same identity that dial addr, a Link's say.
func (c *Clients) Through(addr string) (*Clients, error) {
	return c.derive("https://"+addr, &clientcmdapi.AuthInfo{
		Token: c.Config.BearerToken, ClientCertificateData: c.Config.CertData, ClientKeyData: c.Config.KeyData,
	})
}

func (c *Clients) kubectlArgs(args []string) []string {
	return append([]string{"--kubeconfig", c.Kubeconfig, "--cache-dir", filepath.Join(c.scratch, "kubectl-cache")}, args...)
}

// Kubectl runs kubectl and returns its standard output. The error holds its
// standard error.
func (c *Clients) Kubectl(ctx context.Context, args ...string) (string, error) {
	path, err := Tool("kubectl")
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, path, c.kubectlArgs(args)...)
	cmd.Env, cmd.Stdout, cmd.Stderr = environment(nil), &stdout, &stderr
	err = on(c.host, cmd.Run)
	if err != nil {
		err = fmt.Errorf("kubectl %s: %w: %s", strings.Join(args, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return stdout.String(), err
}

// KubectlProcess returns a kubectl that is yet to be started, for commands that
// stream. Start it with NewProcess, and follow it with AwaitLog and Log.
func (c *Clients) KubectlProcess(args ...string) (*Process, error) {
	path, err := Tool("kubectl")
	if err != nil {
		return nil, err
	}
	log, err := os.CreateTemp(c.scratch, "kubectl-*.log")
	if err != nil {
		return nil, err
	}
	return &Process{Name: "kubectl " + strings.Join(args, " "), Path: path, Args: c.kubectlArgs(args), LogFile: log.Name(), Host: c.host}, log.Close()
}
