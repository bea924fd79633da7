package identitysync

import (
	"github.com/prometheus/client_golang/prometheus"

	"edgeproxy.io/edgeproxy/internal/proxy/controller/retry"
	"edgeproxy.io/edgeproxy/internal/proxy/metrics"
)

// Metrics are the series of identity sync.
type Metrics struct {
	syncs, writes           *prometheus.CounterVec
	queueDepth, missingCRDs prometheus.Gauge
}

// NewMetrics registers every series at zero.
func NewMetrics(registry prometheus.Registerer) *Metrics {
	return &Metrics{
		syncs: retry.NewCounter(registry, "edgeproxy_identity_syncs_total",
			"Times that one pod's assignments were checked."),
		writes: metrics.NewCounter(registry, "edgeproxy_identity_writes_total",
			"Successful writes of assignments.", "verb", "create", "update", "delete"),
		queueDepth:  metrics.NewGauge(registry, "edgeproxy_identity_queue_depth", "Pods and changes that wait for identity sync."),
		missingCRDs: metrics.NewGauge(registry, "edgeproxy_identity_missing_crds", "CRDs that identity sync waits for."),
	}
}
