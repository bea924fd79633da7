// Package nodegroups labels the members of KubeEdge's NodeGroups, and writes the
// groups' status. Package nodegroup has the rules of membership.
//
// Work passes through three queues, so that slow writes never delay the reading of a
// change. changes.go finds the nodes and groups that a change affects, labels.go
// writes one Node, and status.go writes one NodeGroup.
package nodegroups

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/util/workqueue"

	"edgeproxy.io/edgeproxy/internal/kube/nodegroup"
	"edgeproxy.io/edgeproxy/internal/proxy/controller/retry"
	"edgeproxy.io/edgeproxy/internal/proxy/events"
	"edgeproxy.io/edgeproxy/internal/sleep"
	"edgeproxy.io/edgeproxy/pkg/cache"
)

const (
	labelWorkers  = 4
	statusWorkers = 2
	pollInterval  = 250 * time.Millisecond
	minRetry      = 50 * time.Millisecond
	maxRetry      = 30 * time.Second

	fieldManager = "edgeproxy"
)

// errStale means that the cache is behind the cluster.
var errStale = errors.New("the cached NodeGroup is out of date")

// Controller is the controller of NodeGroups.
type Controller struct {
	Cache  *cache.Cache
	Client dynamic.Interface // its rate limit bounds the writes
	Events *events.Recorder
	// RestoreGrace is how long nodes wait for their groups to follow a CRD that was missing.
	RestoreGrace time.Duration
	Metrics      *Metrics
	Log          *slog.Logger
}

// Run syncs until ctx ends, and rests while the CRD is missing.
func (c *Controller) Run(ctx context.Context) {
	from := acquire(c.Cache)
	defer from.release()
	defer c.Metrics.missingCRD.Set(0)

	wasMissing := false
	for sleep.For(ctx, pollInterval) {
		missing := from.groups.Synced() && !from.groups.Installed()
		if missing && !wasMissing {
			wasMissing = true
			c.Metrics.missingCRD.Set(1)
			c.Log.Warn("the CRD of NodeGroups is not installed, so nodes keep the labels that they have; apply configs/crds/nodegroups.yaml")
		}
		if from.usable() {
			c.Metrics.missingCRD.Set(0)
			c.Log.Info("syncing NodeGroups")
			c.sync(ctx, from, wasMissing)
			wasMissing = false
		}
	}
}

type nameQueue = workqueue.TypedRateLimitingInterface[string]

// syncer is the state of one unbroken stretch of syncing.
type syncer struct {
	*Controller
	stores
	warner
	parsed nodegroup.Set // trails the store of groups by the queue of changes

	changes     workqueue.TypedInterface[change]
	nodeQueue   nameQueue
	statusQueue nameQueue

	confirmed *utilcache.Expiring // see confirm

	graceEnds time.Time

	mu       sync.Mutex
	awaited  sets.Set[string]  // groups that nodes' records name, and that have not appeared since the CRD did
	refusals map[string]string // by node, why the API server refused its labels
}

// sync looks at everything once and then follows changes, while the stores are usable.
func (c *Controller) sync(ctx context.Context, from stores, crdIsNew bool) {
	newQueue := func() nameQueue {
		return workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](minRetry, maxRetry))
	}
	s := &syncer{
		Controller: c, stores: from, warner: warner{c.Events, c.Log},
		changes: workqueue.NewTyped[change](), nodeQueue: newQueue(), statusQueue: newQueue(),
		confirmed: utilcache.NewExpiring(), refusals: map[string]string{},
		awaited: sets.New[string](), graceEnds: time.Now().Add(c.RestoreGrace),
	}
	defer c.Cache.Listen(s.observe)()
	// Every group is read before any node is labelled, so that the strongest claim wins.
	for _, group := range s.groups.List(cache.Query{}) {
		s.spreadGroup(group.Key().Name)
	}
	// These may have left their groups while nobody led.
	for _, node := range s.nodes.List(cache.Query{}) {
		group, recorded := node.Labels()[nodegroup.RecordLabel]
		if !recorded {
			continue
		}
		s.nodeQueue.Add(node.Key().Name)
		if crdIsNew && s.parsed.Get(group) == nil {
			s.awaited.Insert(group)
		}
	}

	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(s.spreadChanges)
	for range labelWorkers {
		running.Go(func() { s.work(ctx, s.nodeQueue, "node", s.syncNode) })
	}
	for range statusWorkers {
		running.Go(func() { s.work(ctx, s.statusQueue, "nodeGroup", s.syncGroup) })
	}
	for sleep.For(ctx, pollInterval) && s.usable() {
		c.Metrics.queueDepth.Set(float64(s.changes.Len() + s.nodeQueue.Len() + s.statusQueue.Len()))
	}
	cancel()
	s.changes.ShutDown()
	s.nodeQueue.ShutDown()
	s.statusQueue.ShutDown()
	running.Wait()
	c.Metrics.queueDepth.Set(0)
}

func (s *syncer) work(ctx context.Context, queue nameQueue, kind string, syncOne func(context.Context, string) error) {
	for {
		name, shutDown := queue.Get()
		if shutDown || ctx.Err() != nil {
			return
		}
		err := syncOne(ctx, name)
		if retry.Settle(ctx, queue, s.Metrics.syncs, name, err, isStale(err)) {
			s.Log.Warn("cannot sync; retrying", kind, name, "error", err)
		}
		queue.Done(name)
	}
}

func isStale(err error) bool {
	return errors.Is(err, errStale) || apierrors.IsConflict(err) || apierrors.IsNotFound(err)
}

// isRefusal tells the API server's verdict on one write from its absence.
func isRefusal(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || apierrors.IsRequestEntityTooLargeError(err)
}
