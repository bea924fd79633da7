// Package autonomy keeps the pods of a node that is offline from being evicted,
// by editing the tolerationSeconds of the running pods.
//
// It rests on three rules of Kubernetes. Only the first toleration that matches
// a taint counts. An update may add tolerations anywhere and change their times,
// but not remove them. And once the countdown to an eviction runs, no new time
// alters it: only a toleration without a limit cancels it.
package autonomy

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/util/workqueue"

	"edgeproxy.io/edgeproxy/internal/proxy/controller/retry"
	"edgeproxy.io/edgeproxy/internal/proxy/events"
	"edgeproxy.io/edgeproxy/pkg/cache"
)

const (
	workers       = 4
	gaugeInterval = 250 * time.Millisecond
	minRetry      = 100 * time.Millisecond
	maxRetry      = time.Minute

	reasonInvalidDuration = "InvalidAutonomyDuration"
	reasonInvalidOptOut   = "InvalidAutonomyAnnotation"
	reasonInvalidRecord   = "InvalidOriginalTolerations"
	reasonRefused         = "TolerationsNotUpdated"
)

// Controller is autonomy.
type Controller struct {
	Cache *cache.Cache
	// Reader and Writer each have a rate limit, so that reads do not slow the writes.
	Reader, Writer dynamic.Interface
	Events         *events.Recorder
	NodeSelector   labels.Selector
	Duration       time.Duration // zero or less is for ever
	Metrics        *Metrics
	Log            *slog.Logger
}

// task names a pod or a Node to look at.
type task struct {
	key  cache.Key
	node bool
}

// syncer is the state of one term as leader.
type syncer struct {
	*Controller
	pods, nodes *cache.Store
	queue       workqueue.TypedRateLimitingInterface[task]
	pauses      pauses

	mu     sync.Mutex
	edited sets.Set[cache.Key] // the pods that have a record
}

// Run looks at every pod once and then follows changes, until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	s := &syncer{
		Controller: c,
		pods:       c.Cache.Acquire(corev1.SchemeGroupVersion.WithResource("pods")),
		nodes:      c.Cache.Acquire(corev1.SchemeGroupVersion.WithResource("nodes")),
		edited:     sets.New[cache.Key](),
	}
	defer s.pods.Release()
	defer s.nodes.Release()
	if s.pods.WaitSynced(ctx) != nil || s.nodes.WaitSynced(ctx) != nil {
		return // ctx has ended
	}
	s.queue = workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[task](minRetry, maxRetry))
	defer c.Cache.Listen(s.observe)()
	s.queueEverything()
	c.Log.Info("syncing tolerations")

	var running sync.WaitGroup
	for range workers {
		running.Go(func() { s.work(ctx) })
	}
	wait.UntilWithContext(ctx, func(context.Context) { c.Metrics.queueDepth.Set(float64(s.queue.Len())) }, gaugeInterval)
	s.queue.ShutDown()
	running.Wait()
	c.Metrics.queueDepth.Set(0)
	c.Metrics.pods.Set(0)
}

// observe runs with the whole cache frozen, so it leaves all searching to the workers.
func (s *syncer) observe(c cache.Change) {
	switch c.Resource {
	case s.pods.Resource():
		if readPod(c.Old) != readPod(c.New) {
			s.queue.Add(task{key: c.Key()})
		}
	case s.nodes.Resource():
		if s.policyOf(c.Old) != s.policyOf(c.New) {
			s.queue.Add(task{key: c.Key(), node: true})
		}
	}
}

// queueEverything puts first the pods whose eviction is near, since a large fleet's first pass is long.
func (s *syncer) queueEverything() {
	for _, node := range s.nodes.List(cache.Query{}) {
		s.checkNode(node)
		if len(outageOf(node)) > 0 {
			s.queuePods(cache.Query{NodeName: node.Key().Name})
		}
	}
	s.queuePods(cache.Query{})
}

func (s *syncer) queuePods(query cache.Query) {
	for _, o := range s.pods.List(query) {
		s.queue.Add(task{key: o.Key()})
	}
}

// checkNode warns if a Node, which may be nil, has a fault.
func (s *syncer) checkNode(node *cache.Object) {
	if fault := s.policyOf(node).fault; fault != "" {
		s.warn("Node", node, reasonInvalidDuration, fault)
	}
}

func (s *syncer) work(ctx context.Context) {
	for {
		t, shutDown := s.queue.Get()
		if shutDown || ctx.Err() != nil {
			return
		}
		if t.node {
			s.checkNode(s.nodes.Get(t.key))
			s.queuePods(cache.Query{NodeName: t.key.Name})
		} else {
			s.settle(ctx, t, s.syncPod(ctx, t.key))
		}
		s.queue.Done(t)
	}
}

func (s *syncer) settle(ctx context.Context, t task, err error) {
	stale := errors.Is(err, errBehind) || apierrors.IsConflict(err) || apierrors.IsNotFound(err)
	if retry.Settle(ctx, s.queue, s.Metrics.syncs, t, err, stale) {
		s.Log.Warn("cannot sync a pod's tolerations; retrying", "pod", t.key.String(), "error", err)
	}
}

// count keeps the gauge of edited pods.
func (s *syncer) count(key cache.Key, edited bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if edited {
		s.edited.Insert(key)
	} else {
		s.edited.Delete(key)
	}
	s.Metrics.pods.Set(float64(len(s.edited)))
}

func (s *syncer) warn(kind string, o *cache.Object, reason, message string) {
	object := corev1.ObjectReference{APIVersion: "v1", Kind: kind, Namespace: o.Key().Namespace, Name: o.Key().Name, UID: o.UID()}
	if s.Events.Warn(object, reason, message) {
		s.Log.Warn(message, "reason", reason, "kind", kind, "namespace", object.Namespace, "name", object.Name)
	}
}
