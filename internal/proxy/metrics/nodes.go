package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"edgeproxy.io/edgeproxy/internal/wire/adminapi"
	"edgeproxy.io/edgeproxy/pkg/cache"
)

// Collector collects the traffic of a replica, of each group and, with PerNode, of
// each node. It reads the ledger at each scrape.
func (f Fleet) Collector() prometheus.Collector {
	return prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		statements, totals := f.Ledger.Statements()
		var connected, subscriptions, backlog int
		var maxLag float64
		for _, s := range statements {
			if s.Connected {
				connected++
			}
			subscriptions, backlog, maxLag = subscriptions+s.Subscriptions, backlog+s.Backlog, max(maxLag, s.LagSeconds)
		}
		out <- plainGauge("edgeproxy_connected_nodes", "Nodes connected to this replica.", connected)
		out <- plainGauge("edgeproxy_subscriptions", "Subscriptions of all nodes.", subscriptions)
		out <- plainGauge("edgeproxy_backlog_objects", "Changed objects that wait to be sent to any node.", backlog)
		out <- plainGauge("edgeproxy_max_lag_seconds", "Age of the oldest change that waits for any node.", maxLag)
		expected := f.Expected()
		f.collectGroups(out, statements, expected)
		if !f.PerNode {
			statements, expected = nil, nil
		}
		collectHealth(out, statements, expected)
		collectTraffic(out, statements, totals)
	})
}

// collectTraffic sends the series of each statement, and the counters of the whole replica.
func collectTraffic(out chan<- prometheus.Metric, statements []adminapi.Node, totals adminapi.Totals) {
	eachNode := func(name, help string, kind prometheus.ValueType, value func(adminapi.Node) float64) {
		desc := prometheus.NewDesc("edgeproxy_node_"+name, help, []string{"node"}, nil)
		for _, s := range statements {
			out <- prometheus.MustNewConstMetric(desc, kind, value(s), s.Name)
		}
	}
	counter := func(name, help string, value func(adminapi.Totals) int64) {
		eachNode(name, help, prometheus.CounterValue, func(s adminapi.Node) float64 { return float64(value(s.Totals)) })
		total := prometheus.NewDesc("edgeproxy_"+name, help+" All nodes together.", nil, nil)
		out <- prometheus.MustNewConstMetric(total, prometheus.CounterValue, float64(value(totals)))
	}
	counter("sent_bytes_total", "Bytes of the TCP stream to the node, TLS included.", func(t adminapi.Totals) int64 { return t.SentBytes })
	counter("received_bytes_total", "Bytes of the TCP stream from the node, TLS included.", func(t adminapi.Totals) int64 { return t.ReceivedBytes })
	counter("tunnel_sent_bytes_total", "Bytes of streams to the node, after compression.", func(t adminapi.Totals) int64 { return t.TunnelSentBytes })
	counter("tunnel_received_bytes_total", "Bytes of streams from the node, after compression.", func(t adminapi.Totals) int64 { return t.TunnelReceivedBytes })
	counter("saved_bytes_total", "Bytes saved against sending each change whole and unfiltered, as JSON. A direct watch takes fewer than that.", func(t adminapi.Totals) int64 { return t.SavedBytes })
	counter("sent_objects_total", "Objects, deltas and deletions sent to the node.", func(t adminapi.Totals) int64 { return t.SentObjects })
	counter("reconnects_total", "Connections to this replica after the node's first.", func(t adminapi.Totals) int64 { return t.Reconnects })

	eachNode("connected", "Whether the node is connected to this replica.", prometheus.GaugeValue, func(s adminapi.Node) float64 {
		if s.Connected {
			return 1
		}
		return 0
	})
	eachNode("subscriptions", "Subscriptions that the node holds.", prometheus.GaugeValue, func(s adminapi.Node) float64 { return float64(s.Subscriptions) })
	eachNode("backlog_objects", "Changed objects that wait to be sent.", prometheus.GaugeValue, func(s adminapi.Node) float64 { return float64(s.Backlog) })
	eachNode("lag_seconds", "Age of the oldest unsent change.", prometheus.GaugeValue, func(s adminapi.Node) float64 { return s.LagSeconds })
	eachNode("round_trip_seconds", "Last measured round trip of the link.", prometheus.GaugeValue, func(s adminapi.Node) float64 { return s.RoundTripSeconds })

	info := prometheus.NewDesc("edgeproxy_node_info", "The node's group, for joining.", []string{"node", "group"}, nil)
	wire := prometheus.NewDesc("edgeproxy_node_wire_bytes_total", "The node's bytes with packet headers.", []string{"node", "direction"}, nil)
	for _, s := range statements {
		out <- prometheus.MustNewConstMetric(info, prometheus.GaugeValue, 1, s.Name, s.Group)
		out <- prometheus.MustNewConstMetric(wire, prometheus.CounterValue, float64(s.WireSentBytes), s.Name, sent)
		out <- prometheus.MustNewConstMetric(wire, prometheus.CounterValue, float64(s.WireReceivedBytes), s.Name, received)
	}
}

// Cache collects the size of the cache.
func Cache(c *cache.Cache) prometheus.Collector {
	size := prometheus.NewDesc("edgeproxy_cache_objects", "Objects in the cache.", []string{"resource"}, nil)
	return prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		stores, objects, failing := c.Stores(), map[string]int{}, 0
		for _, s := range stores {
			if s.Err() != nil {
				failing++
			}
			objects[s.Resource().GroupResource().String()] += s.Len()
		}
		out <- plainGauge("edgeproxy_informers", "Resources that are being watched.", len(stores))
		out <- plainGauge("edgeproxy_informers_failing", "Resources whose last list or watch failed, so that their cache is stale.", failing)
		for resource, n := range objects {
			out <- prometheus.MustNewConstMetric(size, prometheus.GaugeValue, float64(n), resource)
		}
	})
}

// plainGauge is the present value of a gauge without labels.
func plainGauge[T int | float64](name, help string, value T) prometheus.Metric {
	return prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, nil), prometheus.GaugeValue, float64(value))
}
