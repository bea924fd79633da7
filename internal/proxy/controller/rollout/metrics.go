package rollout

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"edgeproxy.io/edgeproxy/internal/proxy/metrics"
)

const (
	success  = "success"
	conflict = "conflict"
	failure  = "failure"
)

// Metrics are the series of the roll-out controller.
type Metrics struct {
	passes                                   prometheus.Counter
	deletes                                  *prometheus.CounterVec
	outdatedOnline, outdatedOffline, stalled prometheus.Gauge
}

// NewMetrics registers every series at zero.
func NewMetrics(registry prometheus.Registerer) *Metrics {
	factory := promauto.With(registry)
	outdated := factory.NewGaugeVec(prometheus.GaugeOpts{
		Name: "edgeproxy_rollout_outdated_pods", Help: "Pods that are yet to be replaced, by the state of their node.",
	}, []string{"state"})
	return &Metrics{
		passes: factory.NewCounter(prometheus.CounterOpts{
			Name: "edgeproxy_rollout_passes_total", Help: "Times that all the pods of one DaemonSet were looked at.",
		}),
		deletes: metrics.NewCounter(registry, "edgeproxy_rollout_deletes_total",
			"Deletes of outdated pods. Conflicts and failures are retried.", "result", success, conflict, failure),
		outdatedOnline:  outdated.WithLabelValues("online"),
		outdatedOffline: outdated.WithLabelValues("offline"),
		stalled:         metrics.NewGauge(registry, "edgeproxy_rollout_stalled", "DaemonSets whose roll-out has stopped because new pods are not Ready."),
	}
}

// show sets the gauges from the latest plan of each DaemonSet.
func (m *Metrics) show(sets map[key]*daemonSet) {
	var online, offline, stalled int
	for _, set := range sets {
		online += set.plan.outdatedOnline
		offline += set.plan.outdatedOffline
		if set.plan.stalledOn != nil {
			stalled++
		}
	}
	m.outdatedOnline.Set(float64(online))
	m.outdatedOffline.Set(float64(offline))
	m.stalled.Set(float64(stalled))
}
