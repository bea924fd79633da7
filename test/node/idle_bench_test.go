//go:build node

package node

import (
	"flag"
	"testing"
	"time"

	"edgeproxy.io/edgeproxy/test/noderig"
	"edgeproxy.io/edgeproxy/test/rig"
)

var (
	idleFor    = flag.Duration("idle", 5*time.Minute, "how long BenchmarkIdle counts")
	idleSettle = flag.Duration("settle", time.Minute, "how long BenchmarkIdle lets start-up settle before it counts")
)

// BenchmarkIdle counts the TCP payload of two kubelets without pods over the
// same period: one behind an agent, and one connected to the API server.
func BenchmarkIdle(b *testing.B) {
	c := newCloud(b, rig.ClusterOptions{}, "filters: [{type: strip}, {type: topology}, {type: launch-priority}, {type: sidecar}]")
	e := c.join(b, rig.AgentOptions{Node: "edge-1"}, noderig.KubeletOptions{})
	direct := c.joinDirectly(b, "edge-2", noderig.KubeletOptions{})
	time.Sleep(*idleSettle)

	counters := map[string]func() int64{
		"agent-up-B/op": e.link.Up, "agent-down-B/op": e.link.Down,
		"direct-up-B/op": direct.Up, "direct-down-B/op": direct.Down,
	}
	bytes := map[string]int64{}
	for unit, count := range counters {
		bytes[unit] = -count()
	}
	requestsBefore := rig.Must(c.proxy.Metrics(b.Context()))(b)
	for b.Loop() {
		time.Sleep(*idleFor)
	}
	for unit, count := range counters {
		bytes[unit] += count()
		b.ReportMetric(float64(bytes[unit])/float64(b.N), unit)
	}
	b.ReportMetric(float64(bytes["agent-up-B/op"]+bytes["agent-down-B/op"])/float64(bytes["direct-up-B/op"]+bytes["direct-down-B/op"]), "agent/direct")

	const forwarded = "edgeproxy_forwarded_requests_total"
	for _, sample := range rig.Must(c.proxy.Metrics(b.Context()))(b).Select(forwarded) {
		verb, code := string(sample.Metric["verb"]), string(sample.Metric["code"])
		if n := float64(sample.Value) - requestsBefore.Sum(forwarded, "verb", verb, "code", code); n > 0 {
			b.Logf("forwarded: %.0f × %s, answered %s", n, verb, code)
		}
	}
	// A dead node would be the quietest of all.
	c.awaitHeartbeat(b, "edge-1")
	c.awaitHeartbeat(b, "edge-2")
}
