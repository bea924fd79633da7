package autonomy

import (
	"github.com/prometheus/client_golang/prometheus"

	"edgeproxy.io/edgeproxy/internal/proxy/controller/retry"
	"edgeproxy.io/edgeproxy/internal/proxy/metrics"
)

// The values of the label "action".
const (
	actionSet     = "set"
	actionRestore = "restore"
)

// Metrics are the series of autonomy.
type Metrics struct {
	syncs, writes    *prometheus.CounterVec
	pods, queueDepth prometheus.Gauge
}

// NewMetrics registers every series at zero.
func NewMetrics(registry prometheus.Registerer) *Metrics {
	return &Metrics{
		syncs: retry.NewCounter(registry, "edgeproxy_autonomy_syncs_total",
			"Times that one pod's tolerations were checked."),
		writes: metrics.NewCounter(registry, "edgeproxy_autonomy_writes_total",
			"Successful writes of pods' tolerations.", "action", actionSet, actionRestore),
		pods:       metrics.NewGauge(registry, "edgeproxy_autonomy_pods", "Pods whose tolerations autonomy has changed."),
		queueDepth: metrics.NewGauge(registry, "edgeproxy_autonomy_queue_depth", "Pods and nodes that wait for autonomy."),
	}
}
