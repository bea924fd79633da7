package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/watch"

	"edgeproxy.io/edgeproxy/test/rig"
)

func TestByteCountersAgreeWithTheSocket(t *testing.T) {
	s := newSite(t, "")
	group := unique("north")
	e, bystander := s.joinWriter(inGroup(group)), s.join(nil)
	f := s.followConfigMaps(e.Clients)
	agree := func(e *edge) {
		t.Helper()
		rig.Eventually(t, func() error {
			proxy, agent := rig.Must(s.proxy.Metrics(t.Context()))(t), rig.Must(e.Metrics(t.Context()))(t)
			down, up := float64(e.link.Down()), float64(e.link.Up())
			// When a connection breaks, each end writes a farewell that the link no longer carries.
			slack := 100 * float64(e.link.Connections()-1)
			near := func(what string, got, want float64) error {
				if got < want || got > want+slack {
					return fmt.Errorf("%s: got %v, the socket carried %v", what, got, want)
				}
				return nil
			}
			return errors.Join(
				near("sent by the proxy", proxy.Sum("edgeproxy_node_sent_bytes_total", "node", e.Node), down),
				near("received by the proxy", proxy.Sum("edgeproxy_node_received_bytes_total", "node", e.Node), up),
				near("received by the agent", agent.Sum("edgeproxy_agent_received_bytes_total"), down),
				near("sent by the agent", agent.Sum("edgeproxy_agent_sent_bytes_total"), up))
		})
	}
	for round := range 3 {
		if round > 0 {
			e.link.Drop()
			s.awaitMetric(e.Admin, float64(round+1), "edgeproxy_agent_connects_total")
		}
		name := unique("object")
		s.send(e.Clients, http.MethodPost, s.core("configmaps"), configMapJSON(name, noise(50<<10))).is(http.StatusCreated)
		f.expect(watch.Added, name)
		agree(e)
		s.awaitMetric(s.proxy.Admin, float64(round), "edgeproxy_node_reconnects_total", "node", e.Node)
		s.awaitMetric(s.proxy.Admin, float64(round+1), "edgeproxy_node_sent_objects_total", "node", e.Node)
	}
	agree(bystander)
	s.awaitMetric(s.proxy.Admin, 1, "edgeproxy_node_info", "node", e.Node, "group", group)
	s.awaitAbove(s.proxy.Admin, 0, "edgeproxy_resource_sent_bytes_total", "resource", "configmaps", "group", group)

	s.cut(e)
	s.awaitMetric(s.proxy.Admin, 0, "edgeproxy_node_connected", "node", e.Node)
	s.same("the other node is connected", s.metric(s.proxy.Admin, "edgeproxy_node_connected", "node", bystander.Node), 1)
	s.same("objects sent to a node that is away", s.sentObjects(e), 3)
}

func TestPerNodeSeriesCanBeSwitchedOff(t *testing.T) {
	s := newSite(t, "metrics: {perNode: false}")
	e := s.joinWriter(nil)
	s.fence(s.followConfigMaps(e.Clients))
	s.awaitMetric(s.proxy.Admin, 1, "edgeproxy_connected_nodes")
	s.awaitMetric(s.proxy.Admin, 1, "edgeproxy_sent_objects_total")
	rig.Eventually(t, func() error {
		return differs("bytes sent", int64(s.metric(s.proxy.Admin, "edgeproxy_sent_bytes_total")), e.link.Down())
	})
	for line := range strings.Lines(rig.Must(s.proxy.Get(t.Context(), "/metrics"))(t)) {
		s.lacks("a series", line, e.Node)
	}
}

func TestAgentMetrics(t *testing.T) {
	s := newSite(t, "")
	e := s.joinWriter(nil)
	f := s.followConfigMaps(e.Clients)
	s.fence(f)
	s.fence(f)
	s.get(e.Clients, s.core("configmaps/absent")).is(http.StatusNotFound)
	for name, want := range map[string]float64{"connected": 1, "connects_total": 1, "subscriptions": 1, "objects": 2} {
		s.awaitMetric(e.Admin, want, "edgeproxy_agent_"+name)
	}
	s.awaitAbove(e.Admin, 0, "edgeproxy_agent_store_commits_total")

	s.cut(e)
	s.get(e.Clients, s.core("services")).is(http.StatusServiceUnavailable)
	for source, want := range map[string]float64{"store": 2, "link": 1, "error": 1} {
		s.same("requests answered by "+source, s.metric(e.Admin, "edgeproxy_agent_requests_total", "source", source), want)
	}
	// An agent without a link is doing its job, and must not be restarted for it.
	rig.Must(e.Get(t.Context(), "/healthz"))(t)
	rig.Eventually(t, func() error { return differs("/readyz fails", e.Ready(t.Context()) != nil, true) })
}
