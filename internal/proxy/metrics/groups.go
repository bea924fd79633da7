package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"edgeproxy.io/edgeproxy/internal/proxy/traffic"
	"edgeproxy.io/edgeproxy/internal/wire/adminapi"
)

// The values of the label "direction", as the proxy sees it.
const sent, received = "sent", "received"

// Fleet is what the series of groups and nodes are made from.
type Fleet struct {
	Ledger *traffic.Ledger
	// Expected returns the group of each node that should be connected to some replica.
	Expected func() map[string]string
	// Budget returns a group's bytes for a month, or 0 if it has no limit.
	Budget  func(group string) int64
	PerNode bool
}

func (f Fleet) collectGroups(out chan<- prometheus.Metric, statements []adminapi.Node, expected map[string]string) {
	byPurpose := prometheus.NewDesc("edgeproxy_group_bytes_total",
		"Bytes of the TCP streams of the group's nodes, each under one purpose.", []string{"group", "direction", "purpose"}, nil)
	wire := prometheus.NewDesc("edgeproxy_group_wire_bytes_total", "Bytes of the group's nodes, with packet headers.", []string{"group", "direction"}, nil)
	gauge := func(name, help string) func(group string, value int64) {
		desc := prometheus.NewDesc("edgeproxy_group_"+name, help, []string{"group"}, nil)
		return func(group string, value int64) {
			out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), group)
		}
	}
	budget := gauge("budget_bytes", "The wire bytes that the group may use in a month.")
	expectedNodes := gauge("expected_nodes", "The group's Nodes that have the edge label.")
	connectedNodes := gauge("connected_nodes", "The group's nodes that are connected to this replica.")

	for group, totals := range f.Ledger.Groups() {
		for direction, purposes := range map[string]map[string]int64{sent: totals.Sent, received: totals.Received} {
			for purpose, bytes := range purposes {
				out <- prometheus.MustNewConstMetric(byPurpose, prometheus.CounterValue, float64(bytes), group, direction, purpose)
			}
		}
		out <- prometheus.MustNewConstMetric(wire, prometheus.CounterValue, float64(totals.WireSent), group, sent)
		out <- prometheus.MustNewConstMetric(wire, prometheus.CounterValue, float64(totals.WireReceived), group, received)
		if bytes := f.Budget(group); bytes > 0 {
			budget(group, bytes)
		}
	}
	members, connected := map[string]int64{}, map[string]int64{}
	for _, group := range expected {
		members[group]++
	}
	for _, s := range statements {
		if s.Connected {
			connected[s.Group]++
		}
	}
	for group, n := range members {
		expectedNodes(group, n)
	}
	for group, n := range connected {
		connectedNodes(group, n)
	}
}

// collectHealth sends the series of single nodes that alerts are made from. They name the
// group, so that an alert needs no join.
func collectHealth(out chan<- prometheus.Metric, statements []adminapi.Node, expected map[string]string) {
	gauge := func(name, help string) func(node, group string, value int64) {
		desc := prometheus.NewDesc("edgeproxy_node_"+name, help, []string{"node", "group"}, nil)
		return func(node, group string, value int64) {
			out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), node, group)
		}
	}
	isExpected := gauge("expected", "1 for each Node that has the edge label, for as long as it exists.")
	expiry := gauge("certificate_expiry_timestamp_seconds", "When the node's certificate expires, by its agent's last word.")
	storeFailing := gauge("store_failing", "Whether the connected agent cannot write its store.")
	for node, group := range expected {
		isExpected(node, group, 1)
	}
	for _, s := range statements {
		// An agent that does not report may have renewed the certificate with which it connected.
		if s.Version == "" {
			continue
		}
		expiry(s.Name, s.Group, s.CertificateExpires.Unix())
		var failing int64
		if s.StoreFailing {
			failing = 1
		}
		storeFailing(s.Name, s.Group, failing)
	}
}
