// Package retry is what the controllers do with the outcome of one item of a work queue.
package retry

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/util/workqueue"

	"edgeproxy.io/edgeproxy/internal/proxy/metrics"
)

// The values of the label "result".
const (
	success  = "success"
	conflict = "conflict"
	failure  = "failure"
)

// NewCounter registers a counter of outcomes for Settle. what is a sentence.
func NewCounter(registry prometheus.Registerer, name, what string) *prometheus.CounterVec {
	return metrics.NewCounter(registry, name, what+" Conflicts and failures are retried.", "result", success, conflict, failure)
}

// Settle counts an item's outcome, and queues it again unless err is nil. stale says
// that err mends itself once the cache has caught up. Of the other failures it has the
// caller log tries 0, 1, 2, 4, 8 and so on, so a lasting fault does not flood the log.
func Settle[T comparable](ctx context.Context, queue workqueue.TypedRateLimitingInterface[T], outcomes *prometheus.CounterVec, item T, err error, stale bool) (log bool) {
	switch {
	case ctx.Err() != nil:
	case err == nil:
		outcomes.WithLabelValues(success).Inc()
		queue.Forget(item)
	case stale:
		outcomes.WithLabelValues(conflict).Inc()
		queue.AddRateLimited(item)
	default:
		outcomes.WithLabelValues(failure).Inc()
		tries := queue.NumRequeues(item)
		queue.AddRateLimited(item)
		return tries&(tries-1) == 0
	}
	return false
}
