// Package identitysync keeps one AzureAssignedIdentity for each identity that a
// scheduled pod is bound to.
package identitysync

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/util/workqueue"

	"edgeproxy.io/edgeproxy/internal/kube/podidentity"
	"edgeproxy.io/edgeproxy/internal/proxy/controller/retry"
	"edgeproxy.io/edgeproxy/internal/proxy/events"
	"edgeproxy.io/edgeproxy/internal/sleep"
	"edgeproxy.io/edgeproxy/pkg/cache"
)

const (
	workers      = 4
	pollInterval = 250 * time.Millisecond
	minRetry     = 50 * time.Millisecond
	maxRetry     = 30 * time.Second
)

// Controller is identity sync.
type Controller struct {
	Cache          *cache.Cache
	Client         dynamic.Interface // its rate limit bounds the writes
	Events         *events.Recorder
	CrossNamespace bool
	Metrics        *Metrics
	Log            *slog.Logger
}

type stores struct {
	pods, identities, bindings, exceptions, assignments *cache.Store
}

func (s stores) all() []*cache.Store {
	return []*cache.Store{s.pods, s.identities, s.bindings, s.exceptions, s.assignments}
}

// usable reports whether an object that the stores lack is absent from the
// cluster. A store is installed only once it has synced.
func (s stores) usable() bool {
	return !slices.ContainsFunc(s.all(), func(store *cache.Store) bool { return !store.Installed() })
}

func (s stores) missing() (resources []string) {
	for _, store := range s.all() {
		if store.Synced() && !store.Installed() {
			resources = append(resources, store.Resource().GroupResource().String())
		}
	}
	return resources
}

// Run syncs until ctx ends, and rests while a CRD is missing.
func (c *Controller) Run(ctx context.Context) {
	s := stores{
		pods:        c.Cache.Acquire(schema.GroupVersionResource{Version: "v1", Resource: "pods"}),
		identities:  c.Cache.Acquire(podidentity.Identities()),
		bindings:    c.Cache.Acquire(podidentity.Bindings()),
		exceptions:  c.Cache.Acquire(podidentity.Exceptions()),
		assignments: c.Cache.Acquire(podidentity.Assignments()),
	}
	defer func() {
		for _, store := range s.all() {
			store.Release()
		}
		c.Metrics.missingCRDs.Set(0)
	}()

	var reported []string
	for sleep.For(ctx, pollInterval) {
		missing := s.missing()
		c.Metrics.missingCRDs.Set(float64(len(missing)))
		if len(missing) > 0 && !slices.Equal(missing, reported) {
			c.Log.Warn("identity sync waits for CRDs that are not installed; apply configs/crds", "missing", missing)
		}
		reported = missing
		if s.usable() {
			c.Log.Info("syncing identities")
			c.sync(ctx, s)
		}
	}
}

// syncer is the state of one unbroken stretch of syncing.
type syncer struct {
	*Controller
	stores
	queue workqueue.TypedRateLimitingInterface[task]

	bindingsBySelector multimap[string]
	bindingsByIdentity multimap[cache.Key]
	assignmentsByPod   multimap[cache.Key]
}

// sync looks at everything once and then follows changes, while the stores are usable.
func (c *Controller) sync(ctx context.Context, from stores) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s := &syncer{Controller: c, stores: from,
		queue: workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[task](minRetry, maxRetry))}
	defer c.Cache.Listen(s.observe)()
	// Pods need no pass of their own: a binding or an assignment leads to each that matters.
	c.Cache.Freeze(func() {
		for _, store := range []*cache.Store{s.identities, s.bindings, s.exceptions, s.assignments} {
			for _, o := range store.List(cache.Query{}) {
				s.observe(cache.Change{Resource: store.Resource(), New: o})
			}
		}
	})

	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			defer cancel()
			s.work(ctx)
		})
	}
	for sleep.For(ctx, pollInterval) && s.usable() {
		c.Metrics.queueDepth.Set(float64(s.queue.Len()))
	}
	cancel()
	s.queue.ShutDown()
	running.Wait()
	c.Metrics.queueDepth.Set(0)
}

func (s *syncer) work(ctx context.Context) {
	for {
		t, shutDown := s.queue.Get()
		if shutDown || ctx.Err() != nil || !s.usable() {
			return
		}
		switch t.job {
		case syncPod:
			s.settle(ctx, t, s.syncPod(ctx, t.key))
		case spreadChange:
			s.spread(t.change)
		case checkBinding:
			s.checkBinding(t.key)
		}
		s.queue.Done(t)
	}
}

func (s *syncer) settle(ctx context.Context, t task, err error) {
	if retry.Settle(ctx, s.queue, s.Metrics.syncs, t, err, isStale(err)) {
		s.Log.Warn("cannot sync a pod's identities; retrying", "pod", t.key.String(), "error", err)
	}
}
