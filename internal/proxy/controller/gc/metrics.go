package gc

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"edgeproxy.io/edgeproxy/internal/proxy/metrics"
)

const (
	success = "success"
	failure = "failure"
)

// Metrics are the garbage collector's series.
type Metrics struct {
	sweeps, deleted, deleteErrors *prometheus.CounterVec
	objects                       *prometheus.GaugeVec
	duration, lastSuccess         prometheus.Gauge
}

// NewMetrics registers every series at zero.
func NewMetrics(registry prometheus.Registerer) *Metrics {
	with := promauto.With(registry)
	m := &Metrics{
		sweeps: metrics.NewCounter(registry, "edgeproxy_gc_sweeps_total",
			"Sweeps of the garbage collector. One with a failed list or delete is a failure.", "result", success, failure),
		deleted: with.NewCounterVec(prometheus.CounterOpts{
			Name: "edgeproxy_gc_deleted_total", Help: "Objects that the garbage collector deleted, or in a dry run would have.",
		}, []string{"resource", "dry_run"}),
		deleteErrors: metrics.NewCounter(registry, "edgeproxy_gc_delete_errors_total",
			"Deletes of the garbage collector that failed.", "resource", configMaps, secrets),
		objects: with.NewGaugeVec(prometheus.GaugeOpts{
			Name: "edgeproxy_gc_objects", Help: "Labelled objects at the leader's last complete sweep.",
		}, []string{"verdict"}),
		duration:    metrics.NewGauge(registry, "edgeproxy_gc_last_sweep_duration_seconds", "How long the last complete sweep took."),
		lastSuccess: metrics.NewGauge(registry, "edgeproxy_gc_last_success_timestamp_seconds", "When this replica last ended a sweep without an error."),
	}
	for _, resource := range []string{configMaps, secrets} {
		m.deleted.WithLabelValues(resource, "false")
		m.deleted.WithLabelValues(resource, "true")
	}
	m.found(nil)
	return m
}

func (m *Metrics) found(findings []Finding) {
	counts := map[Verdict]float64{Unreferenced: 0, Referenced: 0, Young: 0, Terminating: 0}
	for _, f := range findings {
		counts[f.Verdict]++
	}
	for verdict, count := range counts {
		m.objects.WithLabelValues(string(verdict)).Set(count)
	}
}
