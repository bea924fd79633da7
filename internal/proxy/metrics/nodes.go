package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"edgeproxy.io/edgeproxy/internal/proxy/traffic"
	"edgeproxy.io/edgeproxy/pkg/cache"
)

// nodeCollector reads the ledger at each scrape.
type nodeCollector struct {
	ledger  *traffic.Ledger
	perNode bool

	counters        []counterPair
	gauges          []nodeGauge
	info            *prometheus.Desc
	nodes           *prometheus.Desc
	backlog, maxLag *prometheus.Desc
	subscriptions   *prometheus.Desc
}

// counterPair is one counter, for each node and for the whole replica.
type counterPair struct {
	node, total *prometheus.Desc
	value       func(traffic.Totals) int64
}

type nodeGauge struct {
	desc  *prometheus.Desc
	value func(traffic.Statement) float64
}

// Nodes collects the traffic of a replica and, if perNode is set, of each node.
func Nodes(l *traffic.Ledger, perNode bool) prometheus.Collector {
	counter := func(name, help string, value func(traffic.Totals) int64) counterPair {
		return counterPair{
			prometheus.NewDesc("edgeproxy_node_"+name, help, []string{"node"}, nil),
			prometheus.NewDesc("edgeproxy_"+name, help+" All nodes together.", nil, nil), value,
		}
	}
	gauge := func(name, help string, value func(traffic.Statement) float64) nodeGauge {
		return nodeGauge{prometheus.NewDesc("edgeproxy_node_"+name, help, []string{"node"}, nil), value}
	}
	return &nodeCollector{
		ledger: l, perNode: perNode,
		counters: []counterPair{
			counter("sent_bytes_total", "Bytes of the TCP stream to the node, TLS included.", func(t traffic.Totals) int64 { return t.SentBytes }),
			counter("received_bytes_total", "Bytes of the TCP stream from the node, TLS included.", func(t traffic.Totals) int64 { return t.ReceivedBytes }),
			counter("saved_bytes_total", "Bytes saved against sending each change whole and unfiltered, as JSON.", func(t traffic.Totals) int64 { return t.SavedBytes }),
			counter("sent_objects_total", "Objects, deltas and deletions sent to the node.", func(t traffic.Totals) int64 { return t.SentObjects }),
			counter("reconnects_total", "Connections to this replica after the node's first.", func(t traffic.Totals) int64 { return t.Reconnects }),
		},
		gauges: []nodeGauge{
			gauge("connected", "Whether the node is connected to this replica.", func(s traffic.Statement) float64 {
				if s.Connected {
					return 1
				}
				return 0
			}),
			gauge("subscriptions", "Subscriptions that the node holds.", func(s traffic.Statement) float64 { return float64(s.Subscriptions) }),
			gauge("backlog_objects", "Changed objects that wait to be sent.", func(s traffic.Statement) float64 { return float64(s.Backlog) }),
			gauge("lag_seconds", "Age of the oldest unsent change.", func(s traffic.Statement) float64 { return s.Lag.Seconds() }),
			gauge("round_trip_seconds", "Last measured round trip of the link.", func(s traffic.Statement) float64 { return s.RoundTrip.Seconds() }),
		},
		info:          prometheus.NewDesc("edgeproxy_node_info", "The node's group, for joining.", []string{"node", "group"}, nil),
		nodes:         prometheus.NewDesc("edgeproxy_connected_nodes", "Nodes connected to this replica.", nil, nil),
		subscriptions: prometheus.NewDesc("edgeproxy_subscriptions", "Subscriptions of all nodes.", nil, nil),
		backlog:       prometheus.NewDesc("edgeproxy_backlog_objects", "Changed objects that wait to be sent to any node.", nil, nil),
		maxLag:        prometheus.NewDesc("edgeproxy_max_lag_seconds", "Age of the oldest change that waits for any node.", nil, nil),
	}
}

// Describe describes nothing, since which series exist depends on the nodes.
func (c *nodeCollector) Describe(chan<- *prometheus.Desc) {}

func (c *nodeCollector) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	statements, totals := c.ledger.Statements()
	var connected, subscriptions, backlog int
	var maxLag float64
	for _, s := range statements {
		if s.Connected {
			connected++
		}
		subscriptions, backlog, maxLag = subscriptions+s.Subscriptions, backlog+s.Backlog, max(maxLag, s.Lag.Seconds())
		if !c.perNode {
			continue
		}
		gauge(c.info, 1, s.Node, s.Group)
		for _, g := range c.gauges {
			gauge(g.desc, g.value(s), s.Node)
		}
		for _, pair := range c.counters {
			out <- prometheus.MustNewConstMetric(pair.node, prometheus.CounterValue, float64(pair.value(s.Totals)), s.Node)
		}
	}
	for _, pair := range c.counters {
		out <- prometheus.MustNewConstMetric(pair.total, prometheus.CounterValue, float64(pair.value(totals)))
	}
	gauge(c.nodes, float64(connected))
	gauge(c.subscriptions, float64(subscriptions))
	gauge(c.backlog, float64(backlog))
	gauge(c.maxLag, maxLag)
}

type cacheCollector struct {
	cache                       *cache.Cache
	informers, objects, failing *prometheus.Desc
}

// Cache collects the size of the cache.
func Cache(c *cache.Cache) prometheus.Collector {
	return &cacheCollector{c,
		prometheus.NewDesc("edgeproxy_informers", "Resources that are being watched.", nil, nil),
		prometheus.NewDesc("edgeproxy_cache_objects", "Objects in the cache.", []string{"resource"}, nil),
		prometheus.NewDesc("edgeproxy_informers_failing", "Resources whose last list or watch failed, so that their cache is stale.", nil, nil),
	}
}

func (c *cacheCollector) Describe(out chan<- *prometheus.Desc) {
	out <- c.informers
	out <- c.objects
	out <- c.failing
}

func (c *cacheCollector) Collect(out chan<- prometheus.Metric) {
	stores, objects, failing := c.cache.Stores(), map[string]int{}, 0
	for _, s := range stores {
		if s.Err() != nil {
			failing++
		}
		objects[s.Resource().GroupResource().String()] += s.Len()
	}
	out <- prometheus.MustNewConstMetric(c.informers, prometheus.GaugeValue, float64(len(stores)))
	out <- prometheus.MustNewConstMetric(c.failing, prometheus.GaugeValue, float64(failing))
	for resource, n := range objects {
		out <- prometheus.MustNewConstMetric(c.objects, prometheus.GaugeValue, float64(n), resource)
	}
}
