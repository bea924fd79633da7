// Package metrics defines the proxy's Prometheus metrics.
package metrics

import (
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"edgeproxy.io/edgeproxy/pkg/filter"
)

// Metrics are the proxy's counters of events.
type Metrics struct {
	factory promauto.Factory

	resourceBytes, resourceObjects     *prometheus.CounterVec
	runs, shared, changes, drops, errs *prometheus.CounterVec
	warnings                           *prometheus.CounterVec
	filterDuration                     *prometheus.HistogramVec
	forwarded, refusals, reloads       *prometheus.CounterVec
	forwardDuration                    *prometheus.HistogramVec
	reloadOK                           prometheus.Gauge

	groups, filters sync.Map // the values that the labels "group" and "filter" have had
}

// New registers the metrics.
func New(registry prometheus.Registerer) *Metrics {
	f := promauto.With(registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return f.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	m := &Metrics{
		factory:         f,
		resourceBytes:   counter("edgeproxy_resource_sent_bytes_total", "Bytes of changes sent to nodes, compressed, without websocket and TLS framing.", "resource", "group"),
		resourceObjects: counter("edgeproxy_resource_sent_objects_total", "Objects, deltas and deletions sent to nodes.", "resource"),
		runs:            counter("edgeproxy_filter_runs_total", "Times that a filter ran.", "filter"),
		shared:          counter("edgeproxy_filter_shared_hits_total", "Times that a filter did not run because a result was shared.", "filter"),
		changes:         counter("edgeproxy_filter_changes_total", "Runs that gave a changed copy.", "filter"),
		drops:           counter("edgeproxy_filter_drops_total", "Runs that hid the object.", "filter"),
		errs:            counter("edgeproxy_filter_errors_total", "Runs that failed or panicked.", "filter"),
		warnings:        counter("edgeproxy_filter_warnings_total", "Distinct warnings that a filter raised about objects.", "filter"),
		forwarded:       counter("edgeproxy_forwarded_requests_total", "Requests from nodes to the API server, by the response's code.", "verb", "code"),
		refusals:        counter("edgeproxy_refusals_total", "Connections, subscriptions and requests that the proxy refused.", "reason"),
		reloads:         NewCounter(registry, "edgeproxy_config_reloads_total", "Attempts to load a changed config.", "result", "success", "failure"),
		reloadOK:        NewGauge(registry, "edgeproxy_config_last_reload_successful", "Whether the running filters are those of the config file."),
		filterDuration: f.NewHistogramVec(prometheus.HistogramOpts{
			Name: "edgeproxy_filter_duration_seconds", Help: "Time of one run of a filter.", Buckets: prometheus.ExponentialBuckets(4e-6, 4, 9),
		}, []string{"filter"}),
		forwardDuration: f.NewHistogramVec(prometheus.HistogramOpts{
			Name: "edgeproxy_forwarded_request_duration_seconds", Help: "Time from a request's arrival to its response.", Buckets: prometheus.ExponentialBuckets(1e-3, 4, 8),
		}, []string{"verb"}),
	}
	m.reloadOK.Set(1)
	for _, reason := range []Refusal{BadCertificate, DeniedNode, NotReady, CutOff, Forbidden, GuardedWrite, Unsupported, Overdue} {
		m.refusals.WithLabelValues(string(reason))
	}
	// A series that starts above zero hides its first burst from rate.
	for _, limit := range []string{"connects", "subscribes", "subscriptions", "requests"} {
		m.refusals.WithLabelValues("limit_" + limit)
	}
	return m
}

// Refusal is a value of the label "reason".
type Refusal string

// The reasons, apart from those that Limited counts.
const (
	BadCertificate Refusal = "certificate"
	DeniedNode     Refusal = "denied_node"
	NotReady       Refusal = "not_ready"
	CutOff         Refusal = "cut_off"
	Forbidden      Refusal = "forbidden"
	GuardedWrite   Refusal = "guarded_write"
	Unsupported    Refusal = "unsupported"
	Overdue        Refusal = "limit_handshakes"
)

// Refused counts a refusal.
func (m *Metrics) Refused(reason Refusal) { m.refusals.WithLabelValues(string(reason)).Inc() }

// Limited counts a refusal for a limit of the transport.
func (m *Metrics) Limited(limit string) { m.Refused(Refusal("limit_" + limit)) }

// Delivered returns the counters of a resource's changes to a group.
func (m *Metrics) Delivered(resource, group string) (objects, bytes prometheus.Counter) {
	m.groups.Store(group, true)
	return m.resourceObjects.WithLabelValues(resource), m.resourceBytes.WithLabelValues(resource, group)
}

// KeepGroups drops the series of every other group.
func (m *Metrics) KeepGroups(keep map[string]bool) {
	for key := range m.groups.Range {
		if group := key.(string); !keep[group] {
			m.groups.Delete(group)
			m.resourceBytes.DeletePartialMatch(prometheus.Labels{"group": group})
		}
	}
}

// Forwarded counts a request.
func (m *Metrics) Forwarded(verb string, code int, elapsed time.Duration) {
	m.forwarded.WithLabelValues(verb, strconv.Itoa(code)).Inc()
	m.forwardDuration.WithLabelValues(verb).Observe(elapsed.Seconds())
}

// Reloaded counts an attempt to reload.
func (m *Metrics) Reloaded(err error) {
	if err != nil {
		m.reloads.WithLabelValues("failure").Inc()
		m.reloadOK.Set(0)
		return
	}
	m.reloads.WithLabelValues("success").Inc()
	m.reloadOK.Set(1)
}

// Warned counts a new warning.
func (m *Metrics) Warned(step string) { m.warnings.WithLabelValues(step).Inc() }

// Observer starts the series of some steps and returns their chain's observer.
func (m *Metrics) Observer(steps []filter.Step) func(filter.Observation) {
	type series struct {
		runs, shared prometheus.Counter
		verdicts     map[filter.Verdict]prometheus.Counter
		duration     prometheus.Observer
	}
	byStep := map[string]series{}
	for _, step := range steps {
		name := step.Name
		m.filters.Store(name, true)
		m.warnings.WithLabelValues(name)
		byStep[name] = series{m.runs.WithLabelValues(name), m.shared.WithLabelValues(name), map[filter.Verdict]prometheus.Counter{
			filter.Changed: m.changes.WithLabelValues(name), filter.Hidden: m.drops.WithLabelValues(name), filter.Failed: m.errs.WithLabelValues(name),
		}, m.filterDuration.WithLabelValues(name)}
	}
	return func(o filter.Observation) {
		s, configured := byStep[o.Step]
		if !configured {
			return
		}
		if o.Reused > 0 {
			s.shared.Add(float64(o.Reused))
			return
		}
		s.runs.Inc()
		s.duration.Observe(o.Elapsed.Seconds())
		if counter := s.verdicts[o.Verdict]; counter != nil {
			counter.Inc()
		}
	}
}

// KeepFilters drops the series of every other filter.
func (m *Metrics) KeepFilters(steps []filter.Step) {
	for key := range m.filters.Range {
		name := key.(string)
		if slices.ContainsFunc(steps, func(s filter.Step) bool { return s.Name == name }) {
			continue
		}
		m.filters.Delete(name)
		m.filterDuration.DeleteLabelValues(name)
		for _, counters := range []*prometheus.CounterVec{m.runs, m.shared, m.changes, m.drops, m.errs, m.warnings} {
			counters.DeleteLabelValues(name)
		}
	}
}

// Gauge registers a gauge that is read at each scrape.
func (m *Metrics) Gauge(name, help string, value func() float64) {
	m.factory.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, value)
}

// NewGauge registers a gauge without labels.
func NewGauge(registry prometheus.Registerer, name, help string) prometheus.Gauge {
	return promauto.With(registry).NewGauge(prometheus.GaugeOpts{Name: name, Help: help})
}

// NewCounter registers a counter with one label, and starts the series of its values at zero.
func NewCounter(registry prometheus.Registerer, name, help, label string, values ...string) *prometheus.CounterVec {
	counter := promauto.With(registry).NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{label})
	for _, value := range values {
		counter.WithLabelValues(value)
	}
	return counter
}
