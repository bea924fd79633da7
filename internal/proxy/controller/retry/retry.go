// Package retry is what the proxy does with the outcome of one item of a work queue.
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
// caller log those that requeue picks.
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
		return requeue(queue, item)
	}
	return false
}

// Work handles items until ctx ends or the queue is shut down. It queues one that fails
// again, and tells warn of the failures that requeue picks.
func Work[T comparable](ctx context.Context, queue workqueue.TypedRateLimitingInterface[T], handle func(context.Context, T) error, warn func(T, error)) {
	for {
		item, shutDown := queue.Get()
		if shutDown || ctx.Err() != nil {
			return
		}
		if err := handle(ctx, item); err == nil {
			queue.Forget(item)
		} else if ctx.Err() == nil && requeue(queue, item) {
			warn(item, err)
		}
		queue.Done(item)
	}
}

// requeue picks tries 0, 1, 2, 4, 8 and so on for the log, which a lasting fault then does not flood.
func requeue[T comparable](queue workqueue.TypedRateLimitingInterface[T], item T) (log bool) {
	tries := queue.NumRequeues(item)
	queue.AddRateLimited(item)
	return tries&(tries-1) == 0
}
