package identitysync

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

const (
	success  = "success"
	conflict = "conflict"
	failure  = "failure"
)

// Metrics are the series of identity sync.
type Metrics struct {
	syncs, writes           *prometheus.CounterVec
	queueDepth, missingCRDs prometheus.Gauge
}

// NewMetrics registers every series at zero.
func NewMetrics(registry prometheus.Registerer) *Metrics {
	with := promauto.With(registry)
	m := &Metrics{
		syncs: with.NewCounterVec(prometheus.CounterOpts{
			Name: "edgeproxy_identity_syncs_total", Help: "Times that one pod's assignments were checked. Conflicts and failures are retried.",
		}, []string{"result"}),
		writes: with.NewCounterVec(prometheus.CounterOpts{
			Name: "edgeproxy_identity_writes_total", Help: "Successful writes of assignments.",
		}, []string{"verb"}),
		queueDepth: with.NewGauge(prometheus.GaugeOpts{
			Name: "edgeproxy_identity_queue_depth", Help: "Pods and changes that wait for identity sync.",
		}),
		missingCRDs: with.NewGauge(prometheus.GaugeOpts{
			Name: "edgeproxy_identity_missing_crds", Help: "CRDs that identity sync waits for.",
		}),
	}
	for _, result := range []string{success, conflict, failure} {
		m.syncs.WithLabelValues(result)
	}
	for _, verb := range []string{"create", "update", "delete"} {
		m.writes.WithLabelValues(verb)
	}
	return m
}
