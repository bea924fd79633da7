// Package labeller gives the edge label to the Nodes whose agents are connected
// to this replica. A Node that is created through the proxy has it already, and
// package guard keeps it there.
package labeller

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"

	"edgeproxy.io/edgeproxy/internal/kube/edgelabel"
	"edgeproxy.io/edgeproxy/internal/proxy/access"
	"edgeproxy.io/edgeproxy/internal/proxy/controller/retry"
	"edgeproxy.io/edgeproxy/internal/proxy/metrics"
	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter"
)

const (
	workers            = 4
	patchTimeout       = 30 * time.Second
	minRetry, maxRetry = 200 * time.Millisecond, 2 * time.Minute

	success, failure = "success", "failure"
)

// Options are what a Labeller needs. Every field is required.
type Options struct {
	Cluster *rest.Config
	Cache   *cache.Cache
	// Connected reports whether a node has a link to this replica.
	Connected func(node string) bool
	Metrics   prometheus.Registerer
	Log       *slog.Logger
}

// Labeller patches each Node as that node, so the proxy needs no right to write Nodes.
type Labeller struct {
	Options
	transports access.Transports
	queue      workqueue.TypedRateLimitingInterface[string]
	patches    *prometheus.CounterVec
}

// New returns a Labeller, which must be run.
func New(opts Options) (*Labeller, error) {
	transports, err := access.NewTransports(opts.Cluster)
	if err != nil {
		return nil, err
	}
	return &Labeller{
		Options: opts, transports: transports,
		queue: workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](minRetry, maxRetry)),
		patches: metrics.NewCounter(opts.Metrics, "edgeproxy_edge_label_patches_total",
			"Patches that give a connected node the edge label. Failures are retried.", "result", success, failure),
	}, nil
}

// Enqueue has a node checked. Call it once the node counts as connected.
func (l *Labeller) Enqueue(node string) { l.queue.Add(node) }

// Run labels until ctx ends.
func (l *Labeller) Run(ctx context.Context) {
	defer l.Cache.Listen(l.observe)()
	// No node connects before this store has synced, since every chain reads it.
	nodes := l.Cache.Acquire(filter.Nodes())
	defer nodes.Release()

	var running sync.WaitGroup
	for range workers {
		running.Go(func() { l.work(ctx, nodes) })
	}
	<-ctx.Done()
	l.queue.ShutDown()
	running.Wait()
}

// observe enqueues a Node that appears without the label, or loses it. Other
// changes must not cut short the pause before a retry.
func (l *Labeller) observe(change cache.Change) {
	if change.Resource != filter.Nodes() || !lacksLabel(change.New) {
		return
	}
	if !lacksLabel(change.Old) || change.Old.UID() != change.New.UID() {
		l.queue.Add(change.Key().Name)
	}
}

func lacksLabel(node *cache.Object) bool {
	return node != nil && node.Labels()[edgelabel.Key] != edgelabel.Value
}

func (l *Labeller) work(ctx context.Context, nodes *cache.Store) {
	label := func(ctx context.Context, node string) error { return l.label(ctx, nodes, node) }
	retry.Work(ctx, l.queue, label, func(node string, err error) {
		l.Log.Warn("cannot give a node the edge label; retrying", "node", node, "error", err)
	})
}

func (l *Labeller) label(ctx context.Context, nodes *cache.Store, node string) error {
	if !lacksLabel(nodes.Get(cache.Key{Name: node})) || !l.Connected(node) {
		return nil
	}
	switch err := l.patch(ctx, node); {
	case apierrors.IsNotFound(err):
		return nil // observe sees it if it comes back
	case err != nil:
		l.patches.WithLabelValues(failure).Inc()
		return err
	default:
		l.patches.WithLabelValues(success).Inc()
		return nil
	}
}

func (l *Labeller) patch(ctx context.Context, node string) error {
	ctx, cancel := context.WithTimeout(ctx, patchTimeout)
	defer cancel()
	client, err := metadata.NewForConfigAndClient(l.Cluster, &http.Client{Transport: l.transports.As(access.Caller{Node: node})})
	if err != nil {
		return err
	}
	patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:%q}}}`, edgelabel.Key, edgelabel.Value)
	patched, err := client.Resource(filter.Nodes()).Patch(ctx, node, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: "edgeproxy"})
	if err == nil && patched.Labels[edgelabel.Key] != edgelabel.Value {
		return errors.New("the API server took the patch and left the label out; look for a mutating webhook or policy")
	}
	return err
}
