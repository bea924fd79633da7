package e2e

import (
	"fmt"
	"net/http"
	"path/filepath"
	"testing"
	"time"

	"edgeproxy.io/edgeproxy/test/rig"
)

const agentExpiry = "edgeproxy_agent_certificate_expiry_timestamp_seconds"

func TestEnrolmentAndRenewal(t *testing.T) {
	t.Parallel()
	own := rig.NewCluster(t, rig.ClusterOptions{
		ControllerManager:      true,
		ControllerManagerFlags: []string{"--controllers=csrapproving,csrsigning", "--cluster-signing-duration=20s"},
	})
	s := &site{T: t, proxy: own.NewProxy(t, rig.ProxyOptions{})}
	agent := s.proxy.NewAgent(t, rig.AgentOptions{Node: "edge-1", BootstrapToken: rig.Must(own.BootstrapToken(t.Context()))(t)})
	first := s.metric(agent.Admin, agentExpiry)
	s.send(agent.Clients, http.MethodPost, "/api/v1/nodes", `{"metadata":{"name":"edge-1"}}`).is(http.StatusCreated)

	// Without the token, only a renewal can keep the node connected.
	s.send(own.Clients, http.MethodDelete, "/api/v1/namespaces/kube-system/secrets", "").is(http.StatusOK)
	s.awaitAbove(agent.Admin, first, agentExpiry)
	rig.Eventually(t, func() error {
		return differs("the first certificate is over", time.Now().Unix() > int64(first)+1, true)
	})
	rig.Eventually(t, func() error {
		return s.patch(agent.Clients, "/api/v1/nodes/edge-1", mergePatch, `{"metadata":{"labels":{"renewed":"yes"}}}`).mismatch(http.StatusOK)
	})
}

func TestRotationAtBothEnds(t *testing.T) {
	s := newSite(t, "")
	roots, serving := filepath.Join(t.TempDir(), "ca.crt"), s.issue(rig.ServerSpec())
	rig.Check(t, rig.WriteFile(roots, cluster.CA.CertPEM))
	s.proxy = cluster.NewProxy(t, rig.ProxyOptions{Config: fmt.Sprintf("tls: {certFile: %q, keyFile: %q, clientCAFile: %q}", serving.CertFile, serving.KeyFile, roots)})
	link := rig.NewLink(t, s.proxy.Addr)
	e := &edge{s.proxy.NewAgent(t, rig.AgentOptions{Node: newNode(t, nil), Servers: []string{link.Addr}, CAFile: roots}), link}
	s.grant(e.user(), rig.ReadRule("", "configmaps"))
	f := s.followConfigMaps(e.Clients)

	// With a new CA, no connection succeeds unless all four files are read again.
	ca := rig.Must(rig.NewCA(t.TempDir()))(t)
	serverSpec, nodeSpec := rig.ServerSpec(), rig.NodeSpec(e.Node)
	serverSpec.Lifetime, nodeSpec.Lifetime = 100*time.Hour, 200*time.Hour
	server, node := rig.Must(ca.Issue(serverSpec))(t), rig.Must(ca.Issue(nodeSpec))(t)
	rig.Check(t, rig.WriteFile(roots, ca.CertPEM))
	rig.Check(t, server.CopyTo(serving.CertFile, serving.KeyFile))
	rig.Check(t, node.CopyTo(e.Cert.CertFile, e.Cert.KeyFile))
	s.awaitMetric(s.proxy.Admin, float64(server.TLS.Leaf.NotAfter.Unix()), "edgeproxy_certificate_expiry_timestamp_seconds")
	s.awaitMetric(e.Admin, float64(node.TLS.Leaf.NotAfter.Unix()), agentExpiry)
	s.cut(e)
	s.restore(e)
	s.fence(f)
}

func TestConnectionEndsWithItsCertificate(t *testing.T) {
	s := newSite(t, "")
	e := s.joinWriter(nil)
	s.put("a", "1")
	s.awaitValues(e.Clients, "a=1")
	spec := rig.NodeSpec(e.Node)
	spec.Lifetime = 20 * time.Second
	brief := s.issue(spec)
	rig.Check(t, brief.CopyTo(e.Cert.CertFile, e.Cert.KeyFile))
	s.awaitMetric(e.Admin, float64(brief.TLS.Leaf.NotAfter.Unix()), agentExpiry)
	e.link.Drop()

	rig.Check(t, e.AwaitLog(t.Context(), "the certificate of this connection has expired"))
	if early := time.Until(brief.TLS.Leaf.NotAfter); early > 0 {
		t.Errorf("the connection ended %v early", early)
	}
	s.awaitMetric(s.proxy.Admin, 0, "edgeproxy_connected_nodes")
	rig.Check(t, e.AwaitLog(t.Context(), "Make a bootstrap token"))

	// The node keeps its workloads, also through a restart, until it has a new certificate.
	rig.Check(t, e.Restart(t.Context()))
	s.awaitValues(e.Clients, "a=1")
	rig.Check(t, s.issue(rig.NodeSpec(e.Node)).CopyTo(e.Cert.CertFile, e.Cert.KeyFile))
	rig.Check(t, e.AwaitReady(t.Context()))
}
