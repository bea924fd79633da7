package e2e

import (
	"fmt"
	"net/http"
	"testing"

	"edgeproxy.io/edgeproxy/test/rig"
)

func TestOnlyNodesMayConnect(t *testing.T) {
	s := newSite(t, "")
	other := rig.Must(rig.NewCA(t.TempDir()))(t)
	node := newNode(t, nil)
	for name, c := range map[string]struct {
		cert *rig.Certificate
		want string
	}{
		"no certificate":     {nil, "401"},
		"another CA":         {rig.Must(other.Issue(rig.NodeSpec(node)))(t), ""},
		"expired":            {s.issue(rig.CertificateSpec{CommonName: "system:node:" + node, Groups: []string{"system:nodes"}, Lifetime: -1e9}), ""},
		"a server's":         {s.issue(rig.CertificateSpec{CommonName: "system:node:" + node, Groups: []string{"system:nodes"}, Hosts: []string{node}}), ""},
		"an administrator's": {s.issue(rig.CertificateSpec{CommonName: "admin", Groups: []string{"system:masters"}}), "403"},
		"without the group":  {s.issue(rig.CertificateSpec{CommonName: "system:node:" + node}), "403"},
		"without the prefix": {s.issue(rig.CertificateSpec{CommonName: node, Groups: []string{"system:nodes"}}), "403"},
		"without a name":     {s.issue(rig.NodeSpec("")), "403"},
	} {
		s.run(name, func(s *site) {
			before := s.metric(s.proxy.Admin, "edgeproxy_refusals_total", "reason", "certificate")
			_, err := s.dial(c.cert)
			if err == nil {
				s.Fatal("the connection was accepted")
			}
			s.contains("the refusal", err.Error(), c.want)
			s.awaitMetric(s.proxy.Admin, before+1, "edgeproxy_refusals_total", "reason", "certificate")
		})
	}

	doubter := s.proxy.NewAgent(t, rig.AgentOptions{Node: node, CAFile: other.CertFile, NoWait: true})
	rig.Check(t, doubter.AwaitLog(t.Context(), "certificate signed by unknown authority"))
	s.same("connected nodes", s.metric(s.proxy.Admin, "edgeproxy_connected_nodes"), 0)
	rig.Must(s.dial(s.issue(rig.NodeSpec(node))))(t)
}

func TestAgentAnswersOnlyKnownCallers(t *testing.T) {
	s := newSite(t, "")
	e := s.join(nil)
	s.get(e.Clients, s.core("services")).is(http.StatusOK)
	for _, token := range []string{"", "not-a-token"} {
		for _, path := range []string{s.core("services"), "/api", "/openapi/v3"} {
			s.get(rig.Must(e.WithToken(token))(t), path).is(http.StatusUnauthorized)
		}
	}
	// Another node's key to the cluster is no key to this agent.
	if r, err := s.try(t.Context(), rig.Must(e.WithCertificate(s.issue(rig.NodeSpec(unique("node")))))(t), http.MethodGet, s.core("services"), ""); err == nil {
		r.is(http.StatusUnauthorized)
	}
}

func TestDeniedNodes(t *testing.T) {
	s := newSite(t, "")
	stolen, honest := s.joinWriter(nil), s.joinWriter(nil)
	stolenFeed, honestFeed := s.followConfigMaps(stolen.Clients), s.followConfigMaps(honest.Clients)

	s.reload(fmt.Sprintf("deniedNodes: [%s]", stolen.Node))
	rig.Check(t, stolen.AwaitLog(t.Context(), "deniedNodes"))
	s.awaitAbove(s.proxy.Admin, 0, "edgeproxy_refusals_total", "reason", "denied_node")
	s.put("news", "1")
	honestFeed.expect("ADDED", "news")
	s.awaitValues(stolen.Clients, "")
	s.send(stolen.Clients, http.MethodPost, s.core("configmaps"), configMapJSON("mine", "1")).is(http.StatusServiceUnavailable)

	s.reload("")
	stolenFeed.expect("ADDED", "news")
	s.same("connections of the other node", honest.link.Connections(), 1)
}
