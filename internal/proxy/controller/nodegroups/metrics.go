package nodegroups

import (
	"github.com/prometheus/client_golang/prometheus"

	"edgeproxy.io/edgeproxy/internal/proxy/controller/retry"
	"edgeproxy.io/edgeproxy/internal/proxy/metrics"
)

const (
	wroteLabel     = "label"
	wroteStatus    = "status"
	wroteFinalizer = "finalizer"
)

// Metrics are the controller's series.
type Metrics struct {
	syncs, writes          *prometheus.CounterVec
	queueDepth, missingCRD prometheus.Gauge
}

// NewMetrics registers every series at zero.
func NewMetrics(registry prometheus.Registerer) *Metrics {
	return &Metrics{
		syncs: retry.NewCounter(registry, "edgeproxy_nodegroup_syncs_total",
			"Times that one node's label or one NodeGroup's status was checked."),
		writes: metrics.NewCounter(registry, "edgeproxy_nodegroup_writes_total",
			"Successful writes of Nodes and NodeGroups.", "field", wroteLabel, wroteStatus, wroteFinalizer),
		queueDepth: metrics.NewGauge(registry, "edgeproxy_nodegroup_queue_depth", "Changes, nodes and NodeGroups that wait for the controller."),
		missingCRD: metrics.NewGauge(registry, "edgeproxy_nodegroup_missing_crd", "1 while the controller waits for the CRD of NodeGroups."),
	}
}
