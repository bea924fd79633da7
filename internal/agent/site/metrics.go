package site

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"edgeproxy.io/edgeproxy/internal/wire/agentstatus"
)

// Metrics are those of a Site. An agent without one has them too, at zero.
type Metrics struct {
	peers                      map[agentstatus.PeerState]prometheus.Gauge
	unauthenticated, malformed prometheus.Counter
}

// NewMetrics registers them.
func NewMetrics(registry prometheus.Registerer) *Metrics {
	f := promauto.With(registry)
	refusals := f.NewCounterVec(prometheus.CounterOpts{
		Name: "edgeproxy_agent_site_refusals_total", Help: "Connections and messages from the site's network that were refused.",
	}, []string{"reason"})
	peers := f.NewGaugeVec(prometheus.GaugeOpts{Name: "edgeproxy_agent_site_peers", Help: "The other members of the node's site."}, []string{"state"})
	m := &Metrics{
		peers:           map[agentstatus.PeerState]prometheus.Gauge{},
		unauthenticated: refusals.WithLabelValues("unauthenticated"), malformed: refusals.WithLabelValues("malformed"),
	}
	for _, state := range []agentstatus.PeerState{agentstatus.PeerAlive, agentstatus.PeerUnreachable, agentstatus.PeerDead, agentstatus.PeerUnknown} {
		m.peers[state] = peers.WithLabelValues(string(state))
	}
	return m
}

func (m *Metrics) setPeers(counts map[agentstatus.PeerState]int) {
	for state, gauge := range m.peers {
		gauge.Set(float64(counts[state]))
	}
}
