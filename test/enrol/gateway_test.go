package enrol

import (
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"edgeproxy.io/edgeproxy/test/rig"
)

// gateway is an HTTP proxy that wants a password, and takes every tunnel to one target.
type gateway struct {
	*httptest.Server
	target       string
	broken       atomic.Bool // it answers 503 without a reason phrase
	certificates atomic.Int64
}

func newGateway(t *testing.T, target string, cert *rig.Certificate) *gateway {
	g := &gateway{target: target}
	g.Server = httptest.NewUnstartedServer(g)
	t.Cleanup(g.Close)
	if cert == nil {
		g.Start()
		return g
	}
	g.TLS = &tls.Config{Certificates: []tls.Certificate{rig.Must(tls.X509KeyPair(cert.CertPEM, cert.KeyPEM))(t)}, ClientAuth: tls.RequestClientCert}
	g.StartTLS()
	return g
}

func (g *gateway) variable() string {
	return "HTTPS_PROXY=" + strings.Replace(g.URL, "://", "://site:s3cret@", 1)
}

func (g *gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.TLS != nil {
		g.certificates.Add(int64(len(r.TLS.PeerCertificates)))
	}
	if r.Header.Get("Proxy-Authorization") != "Basic c2l0ZTpzM2NyZXQ=" {
		w.WriteHeader(http.StatusProxyAuthRequired)
		return
	}
	near, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return // the agent sees the connection end
	}
	defer func() { _ = near.Close() }()
	if g.broken.Load() {
		_, _ = io.WriteString(near, "HTTP/1.1 503\r\n\r\n")
		return
	}
	far, err := new(net.Dialer).DialContext(r.Context(), "tcp", g.target)
	if err != nil {
		return
	}
	_, _ = io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n")
	go func() {
		_, _ = io.Copy(far, near)
		_ = far.Close()
	}()
	_, _ = io.Copy(near, far)
}

// TestGateways runs real agents, since the system's roots are those of a process.
func TestGateways(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := rig.NewCluster(t, rig.ClusterOptions{ControllerManager: true, ControllerManagerFlags: []string{"--controllers=csrapproving,csrsigning"}})
	proxy, token := c.NewProxy(t, rig.ProxyOptions{}), rig.Must(c.BootstrapToken(ctx))(t)
	public := rig.Must(rig.NewCA(t.TempDir()))(t)
	start := func(t *testing.T, g *gateway, node, token string) *rig.Agent {
		agent := proxy.NewAgent(t, rig.AgentOptions{
			Node: node, BootstrapToken: token, Servers: []string{rig.ProxyHost + ":10443"}, NoWait: true,
			Env: []string{g.variable(), "SSL_CERT_FILE=" + public.CertFile}, Flags: []string{"--log-level=debug"},
		})
		t.Cleanup(func() {
			if strings.Contains(agent.Log(), "s3cret") {
				t.Error("the gateway's password is in the log")
			}
		})
		return agent
	}

	t.Run("an answer without a reason phrase", func(t *testing.T) {
		g := newGateway(t, proxy.Addr, nil)
		g.broken.Store(true)
		agents := []*rig.Agent{start(t, g, "phrase-link", ""), start(t, g, "phrase-enrolment", token)}
		for _, agent := range agents {
			rig.Check(t, agent.AwaitLog(ctx, "answered CONNECT with 503"))
		}
		g.broken.Store(false)
		for _, agent := range agents {
			rig.Check(t, agent.AwaitReady(ctx))
		}
	})

	t.Run("HTTPS with a certificate from the system's roots", func(t *testing.T) {
		g := newGateway(t, proxy.Addr, rig.Must(public.Issue(rig.ServerSpec()))(t))
		rig.Check(t, start(t, g, "public", token).AwaitReady(ctx))
		if n := g.certificates.Load(); n > 0 {
			t.Errorf("the gateway was shown %d certificates", n)
		}
	})

	t.Run("HTTPS with a certificate from --ca-file", func(t *testing.T) {
		g := newGateway(t, proxy.Addr, rig.Must(c.CA.Issue(rig.ServerSpec()))(t))
		for _, agent := range []*rig.Agent{start(t, g, "private-link", ""), start(t, g, "private-enrolment", token)} {
			rig.Check(t, agent.AwaitLog(ctx, "certificate signed by unknown authority"))
		}
	})
}
