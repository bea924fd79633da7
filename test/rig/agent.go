package rig

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
)

// AgentOptions configure an Agent.
type AgentOptions struct {
	Node    string
	Servers []string     // HOST:PORT of proxies or links; by default the proxy's
	Cert    *Certificate // by default a new one for Node
	CAFile  string       // by default the cluster's CA
	// BootstrapToken makes the agent enrol as Node. It then gets no
	// certificate unless Cert is set.
	BootstrapToken string
	DataDir        string   // by default a new folder
	Binary         string   // by default the proxy's
	Flags          []string // follow the rig's own
	Env            []string
	Host           Host // where it runs, and whence its Clients and Admin reach it
	// NoWait returns as soon as the process runs, for an agent that may never
	// connect. Its Clients are then nil until AwaitListening or AwaitReady.
	NoWait bool
}

// Agent is a running `edgeproxy agent`. Its embedded Clients reach it as its
// node, and stay valid across restarts.
type Agent struct {
	*Process
	*Clients
	Admin
	Node    string
	Addr    string // of its Kubernetes API
	DataDir string
	Cert    *Certificate // nil if it enrols; write over its files to rotate it

	dir string
}

// StartAgent starts an agent and waits until it is ready. It ends with Kill or
// Stop, or with the cluster. It does not create the Node object.
func (p *Proxy) StartAgent(ctx context.Context, options AgentOptions) (*Agent, error) {
	if options.Node == "" {
		return nil, errors.New("start an agent: AgentOptions.Node is empty")
	}
	dir, err := os.MkdirTemp(p.cluster.Dir, "agent-")
	if err != nil {
		return nil, err
	}
	a := &Agent{Node: options.Node, DataDir: cmp.Or(options.DataDir, filepath.Join(dir, "data")), Cert: options.Cert, dir: dir}
	a.Admin.host = options.Host
	if err := fillAddrs(&a.Addr, &a.AdminAddr); err != nil {
		return nil, err
	}
	args, err := a.args(p, options)
	if err != nil {
		return nil, err
	}
	a.Process = p.cluster.own(&Process{
		Name:    "agent " + a.Node,
		Path:    cmp.Or(options.Binary, p.Path),
		Args:    args,
		Env:     options.Env,
		Host:    options.Host,
		LogFile: filepath.Join(dir, "log"),
	})
	if err = a.Start(); err == nil && !options.NoWait {
		err = a.AwaitReady(ctx)
	}
	if err != nil {
		a.Kill()
		return nil, err
	}
	return a, nil
}

func (a *Agent) args(p *Proxy, options AgentOptions) (args []string, err error) {
	args = []string{
		"agent", "--data-dir", a.DataDir, "--listen", a.Addr, "--admin", a.AdminAddr,
		"--ca-file", cmp.Or(options.CAFile, p.cluster.CA.CertFile),
	}
	servers := options.Servers
	if len(servers) == 0 {
		servers = []string{p.Addr}
	}
	for _, server := range servers {
		args = append(args, "--server", "wss://"+server)
	}
	if options.BootstrapToken != "" {
		tokenFile := filepath.Join(a.dir, "bootstrap-token")
		err = WriteFile(tokenFile, []byte(options.BootstrapToken+"\n"))
		args = append(args, "--bootstrap-token-file", tokenFile, "--node-name", a.Node)
	} else if a.Cert == nil {
		a.Cert, err = p.cluster.CA.Issue(NodeSpec(a.Node))
	}
	if a.Cert != nil {
		args = append(args, "--cert-file", a.Cert.CertFile, "--key-file", a.Cert.KeyFile)
	}
	return append(args, options.Flags...), err
}

// AwaitListening waits until the agent takes local connections, which it does
// with or without a link.
func (a *Agent) AwaitListening(ctx context.Context) error {
	return a.Await(ctx, func() error {
		conn, err := Dialer(a.Host)(ctx, "tcp", a.Addr)
		if err != nil {
			return err
		}
		_ = conn.Close()
		if a.Clients == nil {
			a.Clients, err = loadClients(filepath.Join(a.DataDir, "kubeconfig"), a.dir, a.Host)
		}
		return err
	})
}

// AwaitReady waits until the agent listens and /readyz passes.
func (a *Agent) AwaitReady(ctx context.Context) error {
	if err := a.AwaitListening(ctx); err != nil {
		return err
	}
	return a.Await(ctx, func() error { return a.Ready(ctx) })
}

// Restart kills the agent if it is running, and starts it with the same ports
// and data. It waits only until the agent listens, as the link may be down.
func (a *Agent) Restart(ctx context.Context) error {
	a.Kill()
	if err := a.Start(); err != nil {
		return err
	}
	return a.AwaitListening(ctx)
}
