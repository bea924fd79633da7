// Package rollout updates the DaemonSets that ask for it, on the nodes that are
// online and on one node of a group at a time. It deletes outdated pods, and the
// DaemonSet controller makes the new ones.
//
// One goroutine does all the work, in rounds. The tracker takes in what changed,
// and makePlan decides for each DaemonSet that this concerns. Before any pod is
// deleted the cache catches up with the cluster and the plan is made again, so
// it knows of every earlier deletion, this leader's or another's.
package rollout

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"

	"edgeproxy.io/edgeproxy/pkg/cache"
)

const (
	// roundSpacing is the pause between rounds, in which changes are merged.
	roundSpacing = 250 * time.Millisecond
	// maxDeletes bounds how long one plan is acted on: about a second, at the client's rate.
	maxDeletes     = 50
	catchUpTimeout = 30 * time.Second
	maxRetry       = 30 * time.Second
)

// Warner reports a problem with an object once; see events.Recorder.
type Warner interface {
	Warn(object corev1.ObjectReference, reason, message string) (first bool)
}

// Controller is the roll-out controller.
type Controller struct {
	Cache  *cache.Cache
	Client dynamic.Interface // its rate limit bounds the deletes
	Events Warner
	// GroupLabels returns the keys of the labels that name a node's groups, or nil while they are not known.
	GroupLabels func() []string
	Metrics     *Metrics
	Log         *slog.Logger
}

// term is the state of one spell as the leader.
type term struct {
	*Controller
	*tracker
	groupLabels []string
}

// Run rolls DaemonSets out until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	from := acquire(c.Cache)
	for _, store := range from.all() {
		defer store.Release()
	}
	for _, store := range from.all() {
		if store.WaitSynced(ctx) != nil { // only when ctx has ended
			return
		}
	}
	tracker, stop := newTracker(c.Cache, from, c.warnOnce)
	defer stop()
	defer c.Metrics.show(nil)
	c.Log.Info("rolling out DaemonSets")
	t := &term{Controller: c, tracker: tracker}
	for {
		t.round(ctx)
		select {
		case <-ctx.Done():
			return
		case <-time.After(roundSpacing):
		}
	}
}

func (t *term) round(ctx context.Context) {
	t.refresh()
	var deleting []*daemonSet
	for _, set := range t.sets {
		if set.due(time.Now()) {
			t.replan(set)
		}
		if len(set.plan.deletes) > 0 {
			deleting = append(deleting, set)
		}
	}
	t.Metrics.show(t.sets)
	if len(deleting) == 0 {
		return
	}
	err := t.catchUp(ctx)
	if err != nil && ctx.Err() == nil {
		t.Log.Warn("cannot confirm that the cache is up to date; no pod is deleted until it is", "error", err)
	}
	for _, set := range deleting {
		if err == nil && t.carryOut(ctx, set) {
			set.failures = 0
		} else {
			set.failures++
			set.retryAt = time.Now().Add(min(roundSpacing<<min(set.failures, 10), maxRetry))
		}
		set.plan.deletes, set.changed = nil, true
	}
}

func (t *term) refresh() {
	t.absorb(time.Now())
	labels := t.GroupLabels()
	if slices.Equal(labels, t.groupLabels) && (labels == nil) == (t.groupLabels == nil) {
		return
	}
	t.groupLabels = labels
	for _, set := range t.sets {
		set.changed = true
	}
}

func (t *term) replan(set *daemonSet) {
	before := set.plan
	set.changed = false
	if set.current == (revision{}) || t.groupLabels == nil {
		// The counts stand until there are better ones.
		set.plan = plan{outdatedOnline: before.outdatedOnline, outdatedOffline: before.outdatedOffline}
		return
	}
	t.Metrics.passes.Inc()
	set.plan = makePlan(set, t.nodeByName, t.groupLabels, time.Now())
	t.report(set, before)
}

// catchUp returns when the stores hold all that had happened when it was called.
// The revisions need not: currentHash can tell when they are behind.
func (t *term) catchUp(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, catchUpTimeout)
	defer cancel()
	var waits errgroup.Group
	for _, store := range []*cache.Store{t.pods, t.nodes, t.daemonSets} {
		waits.Go(func() error {
			if err := t.catchUpStore(ctx, store); err != nil {
				return fmt.Errorf("%s: %w", store.Resource().Resource, err)
			}
			return nil
		})
	}
	return waits.Wait()
}

func (t *term) catchUpStore(ctx context.Context, store *cache.Store) error {
	list, err := t.Client.Resource(store.Resource()).List(ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		return err
	}
	version, err := strconv.ParseUint(list.GetResourceVersion(), 10, 64)
	if err != nil {
		return err
	}
	return store.CatchUp(ctx, version)
}

// carryOut plans once more and deletes. It reports whether no request failed.
func (t *term) carryOut(ctx context.Context, set *daemonSet) (ok bool) {
	t.refresh()
	if t.sets[set.key] != set {
		return true
	}
	t.replan(set)
	ok = true
	for _, p := range set.plan.deletes[:min(len(set.plan.deletes), maxDeletes)] {
		// The version keeps a pod that was broken, and has recovered since, from being deleted as such.
		unchanged := &metav1.Preconditions{UID: &p.uid, ResourceVersion: new(strconv.FormatUint(p.version, 10))}
		err := t.Client.Resource(t.pods.Resource()).Namespace(set.key.Namespace).Delete(ctx, p.name, metav1.DeleteOptions{Preconditions: unchanged})
		switch {
		case err == nil:
			t.Metrics.deletes.WithLabelValues(success).Inc()
			t.Log.Info("deleted an outdated pod", "daemonSet", set.key.String(), "pod", p.name, "node", p.node)
		case ctx.Err() != nil:
			return false
		case apierrors.IsConflict(err) || apierrors.IsNotFound(err):
			t.Metrics.deletes.WithLabelValues(conflict).Inc()
		default:
			t.Metrics.deletes.WithLabelValues(failure).Inc()
			t.warnOnce(podReference(set, p), reasonNotDeleted, fmt.Sprintf("the pod is outdated, and cannot be deleted: %v", err))
			ok = false
		}
	}
	return ok
}
