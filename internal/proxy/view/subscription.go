package view

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"edgeproxy.io/edgeproxy/internal/proxy/selector"
	"edgeproxy.io/edgeproxy/internal/proxy/traffic"
	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// catchUpTimeout is how long a replica may be behind a node before it sends the node to another.
const catchUpTimeout = 15 * time.Second

// subscription is one query of one caller, and the stream that carries its view.
type subscription struct {
	stream   *transport.Stream
	store    *cache.Store
	selector *selector.Selector
	account  *traffic.Account
	worker   *worker

	// Guarded by the worker's lock, and set from register on.
	target       *target
	cohort       *cohort
	memberIndex  int // in cohort.members
	view         *transport.View
	stopCounting func() // ends the account's share in selection.unfiltered
}

// Subscribe serves a stream until ctx ends. It implements half of transport.Handler.
func (v *Views) Subscribe(ctx context.Context, stream *transport.Stream) error {
	q, name := stream.Query(), stream.Session().Node()
	if v.current.Load() == nil {
		return errors.New("the proxy has not synced yet")
	}
	if err := checkNames(q); err != nil {
		return err
	}
	sel, err := selector.Parse(q.Resource.GroupResource(), q.Namespace, q.LabelSelector, q.FieldSelector)
	if err != nil {
		return err
	}
	if err := v.authorise(ctx, stream, sel); err != nil {
		return err
	}
	if err := v.prober.probe(ctx, q, sel); err != nil {
		return keepingCopy(stream, err)
	}

	s := &subscription{stream: stream, store: v.Cache.Acquire(q.Resource), selector: sel, account: v.Ledger.Account(name)}
	if err := v.start(ctx, s); err != nil {
		s.store.Release()
		return err
	}
	return nil
}

// awaitCatchUp waits until the cache has synced, and is no older than the node's copy.
func (v *Views) awaitCatchUp(ctx context.Context, s *subscription) error {
	resource := s.store.Resource().GroupResource()
	if err := s.store.Probe(ctx); err != nil {
		return keepingCopy(s.stream, proxyReadError(resource, err))
	}
	cs := v.current.Load()
	if err := cs.refusal(s.store); err != nil {
		return keepingCopy(s.stream, err)
	}
	ctx, cancel := context.WithTimeout(ctx, catchUpTimeout)
	defer cancel()
	var stores errgroup.Group
	for _, d := range cs.dependencies(s.store) {
		stores.Go(func() error {
			if d.store.CatchUp(ctx, s.stream.Position().Version(d.source)) != nil {
				return transport.Lagging(errors.New("it cannot bring " + d.store.Resource().GroupResource().String() + " up to date"))
			}
			return nil
		})
	}
	if err := stores.Wait(); err != nil {
		return keepingCopy(s.stream, cmp.Or(cs.refusal(s.store), err))
	}
	if !s.store.Installed() {
		return notInstalled(resource)
	}
	return nil
}

// start serves a subscription whose store has been acquired.
func (v *Views) start(ctx context.Context, s *subscription) error {
	if err := v.awaitCatchUp(ctx, s); err != nil {
		return err
	}
	deselect, err := s.store.Select(ctx, s.selector.Query)
	if err != nil {
		return keepingCopy(s.stream, proxyReadError(s.store.Resource().GroupResource(), err))
	}
	w := v.acquireWorker(s.store)
	s.worker = w
	release := func() {
		deselect()
		w.release()
	}
	if !w.fillAndStart(ctx, s) {
		release()
		return apierrors.NewServiceUnavailable("the subscription ended")
	}
	context.AfterFunc(ctx, func() {
		w.do(func() {
			c := s.cohort
			w.unregister(s)
			w.releaseLater(s.stream.Session(), func() {
				w.releaseCohort(c)
				release()
			})
		})
		s.store.Release()
	})
	return nil
}

// fillAndStart gives the stream its view, unless ctx ends first. It takes a sync slot only
// to compute: sending goes at each link's own pace, and a slow link must not block the others.
func (w *worker) fillAndStart(ctx context.Context, s *subscription) (started bool) {
	select {
	case w.syncSlots <- struct{}{}:
		defer func() { <-w.syncSlots }()
	case <-ctx.Done():
		return false
	}
	var unknown []cache.Key
	var t *filter.Target
	w.do(func() {
		t = w.targetOf(s.stream.Session().Node())
		unknown = w.unknown(s, t)
	})
	w.prepare(ctx, func() *filter.Shared[*result] { return w.shared }, unknown, []*filter.Target{t})
	told := w.views.tellMissedDeletions(s, 0)
	w.do(func() {
		if ctx.Err() != nil {
			w.garbage += len(unknown)
			return
		}
		n := w.register(s)
		if !s.stream.Resumed() {
			s.account.Unfiltered.Add(s.cohort.selection.plainSize)
		}
		w.views.tellMissedDeletions(s, told)
		s.stream.Start(transport.Source{
			Kind: s.store.Kind(), View: s.view, Position: func() transport.Position { return *w.position.Load() },
			Reached: w.reached.Load, Sent: w.views.sentCounter(s, n),
		})
		started = true
	})
	return started
}

// sentCounter returns the function that adds a sent batch to the node's account and to the metrics.
func (v *Views) sentCounter(s *subscription, n *node) func(objects, bytes int) {
	resource := s.store.Resource().GroupResource().String()
	account := s.account.Delivered(resource)
	var group *string
	var allObjects, groupBytes prometheus.Counter
	return func(objects, bytes int) {
		if current := n.group.Load(); current != group {
			group = current
			allObjects, groupBytes = v.Metrics.Delivered(resource, *group)
		}
		account.Objects.Add(int64(objects))
		account.Bytes.Add(int64(bytes))
		allObjects.Add(float64(objects))
		groupBytes.Add(float64(bytes))
	}
}

// register makes a subscription known. Like unregister, it needs the worker's lock.
func (w *worker) register(s *subscription) (n *node) {
	v, name := w.views, s.stream.Session().Node()
	if w.nodes[name] == nil {
		w.nodes[name] = &target{Target: w.targetOf(name)}
	}
	s.target = w.nodes[name]
	s.target.subscriptions = append(s.target.subscriptions, s)
	w.join(s)
	w.chain.sendSettings(s)
	v.Cache.Freeze(func() {
		if v.nodes[name] == nil {
			v.nodes[name] = &node{}
			v.nodes[name].setGroup(v.Ledger.Group(name))
		}
		n = v.nodes[name]
		n.subscriptions = append(n.subscriptions, s)
	})
	return n
}

// unregister leaves the subscription's cohort to be released.
func (w *worker) unregister(s *subscription) {
	v, name := w.views, s.stream.Session().Node()
	isThis := func(other *subscription) bool { return other == s }
	w.leave(s)
	s.view.Close()
	s.target.subscriptions = slices.DeleteFunc(s.target.subscriptions, isThis)
	if len(s.target.subscriptions) == 0 {
		delete(w.nodes, name)
	}
	v.Cache.Freeze(func() {
		n := v.nodes[name]
		n.subscriptions = slices.DeleteFunc(n.subscriptions, isThis)
		if len(n.subscriptions) == 0 {
			delete(v.nodes, name)
		}
	})
}
