package rig

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"

	"sigs.k8s.io/yaml"
)

// ProxyHost is a name in every proxy's certificate that resolves nowhere. Go
// ignores HTTPS_PROXY for loopback, so an agent behind a ConnectProxy dials this.
const ProxyHost = "edgeproxy.test"

// ProxyOptions configure a Proxy.
type ProxyOptions struct {
	// Config is YAML whose top-level keys are laid over apiVersion, kind,
	// listen, admin and tls, which the rig fills in.
	Config     string
	Kubeconfig string   // the proxy's identity; by default an administrator
	Binary     string   // by default Edgeproxy()
	Flags      []string // follow the rig's own
	Env        []string
	NoWait     bool // do not wait for /readyz
	// Addresses are more IP addresses for its certificate. Config must then
	// have it listen on them.
	Addresses []string
}

// Proxy is a running `edgeproxy serve`.
type Proxy struct {
	*Process
	Admin
	Addr       string       // where agents connect
	Dir        string       // holds ConfigFile
	ConfigFile string       // rewritten by WriteConfig
	Cert       *Certificate // served to agents; write over its files to rotate it

	cluster *Cluster
}

// StartProxy starts a proxy and waits until it is ready. It ends with Kill or
// Stop, or with the cluster.
func (c *Cluster) StartProxy(ctx context.Context, options ProxyOptions) (*Proxy, error) {
	binary, err := binaryOr(options.Binary)
	if err != nil {
		return nil, err
	}
	p := &Proxy{cluster: c}
	if p.Dir, err = os.MkdirTemp(c.Dir, "proxy-"); err != nil {
		return nil, err
	}
	if err := fillAddrs(&p.Addr, &p.AdminAddr); err != nil {
		return nil, err
	}
	if p.Cert, err = c.CA.Issue(ServerSpec(append([]string{ProxyHost}, options.Addresses...)...)); err != nil {
		return nil, err
	}
	p.ConfigFile = filepath.Join(p.Dir, "config.yaml")
	if err := p.WriteConfig(options.Config); err != nil {
		return nil, err
	}
	p.Process = c.own(&Process{
		Name:    "proxy " + p.Addr,
		Path:    binary,
		Args:    append([]string{"serve", "--config", p.ConfigFile, "--kubeconfig", cmp.Or(options.Kubeconfig, c.Kubeconfig)}, options.Flags...),
		Env:     options.Env,
		LogFile: filepath.Join(p.Dir, "log"),
	})
	if options.NoWait {
		err = p.Start()
	} else {
		err = p.Restart(ctx)
	}
	if err != nil {
		p.Kill()
		return nil, err
	}
	return p, nil
}

func binaryOr(path string) (string, error) {
	if path != "" {
		return path, nil
	}
	return Edgeproxy()
}

// WriteConfig replaces the config file; fragment is as ProxyOptions.Config.
func (p *Proxy) WriteConfig(fragment string) error {
	var overrides map[string]any
	if err := yaml.Unmarshal([]byte(fragment), &overrides); err != nil {
		return fmt.Errorf("read the proxy's config fragment: %w", err)
	}
	config := map[string]any{
		"apiVersion": "edgeproxy.io/v1alpha1",
		"kind":       "ProxyConfig",
		"listen":     p.Addr,
		"admin":      p.AdminAddr,
		"tls":        map[string]string{"certFile": p.Cert.CertFile, "keyFile": p.Cert.KeyFile, "clientCAFile": p.cluster.CA.CertFile},
	}
	maps.Copy(config, overrides)
	data, err := yaml.Marshal(config)
	if err != nil {
		return err
	}
	return WriteFile(p.ConfigFile, data)
}

// AwaitReady waits until /readyz passes.
func (p *Proxy) AwaitReady(ctx context.Context) error {
	return p.Await(ctx, func() error { return p.Ready(ctx) })
}

// Restart kills the proxy if it is running, starts it on the same ports and
// waits until it is ready.
func (p *Proxy) Restart(ctx context.Context) error {
	p.Kill()
	if err := p.Start(); err != nil {
		return err
	}
	return p.AwaitReady(ctx)
}
