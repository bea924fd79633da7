package view

import (
	"cmp"
	"context"
	"errors"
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

	// Guarded by the cache's lock. node is nil once the subscription has ended.
	node         *node
	cohort       *cohort
	memberIndex  int    // in cohort.members
	stopCounting func() // ends the account's share in cohort.unfiltered

	// Only the link's writer uses these. They cache chain.dependencies(store).
	chain        *chainState
	dependencies []dependency
}

// dependency is a store whose changes can alter a view: the subscription's own, or one that its filters read.
type dependency struct {
	source uint16 // names the resource in a transport.Position
	store  *cache.Store
}

// evaluate tells the stream what the node should have for o.
func (s *subscription) evaluate(shared *filter.Shared[*result], o *cache.Object) {
	r := shared.Get(s.store.Resource(), o, s.node.target)
	s.stream.Set(r.id, r.selectedBy(s.selector))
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
	context.AfterFunc(ctx, func() {
		v.Cache.Freeze(func() { v.unregister(s) })
		s.store.Release()
	})
	if err := v.awaitCatchUp(ctx, s); err != nil {
		return err
	}
	return v.fillAndStart(ctx, s)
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

func (cs *chainState) dependencies(own *cache.Store) []dependency {
	dependencies := []dependency{{transport.SourceOf(own.Resource()), own}}
	for _, resource := range cs.chain.ReadsFor(own.Resource().GroupResource()) {
		if resource != own.Resource() {
			dependencies = append(dependencies, dependency{transport.SourceOf(resource), cs.stores[resource]})
		}
	}
	return dependencies
}

// position returns the versions of the stores that a view is computed from.
func (v *Views) position(s *subscription) transport.Position {
	if cs := v.current.Load(); cs != s.chain {
		s.chain, s.dependencies = cs, cs.dependencies(s.store)
	}
	position := make(transport.Position, len(s.dependencies))
	for i, d := range s.dependencies {
		position[i] = transport.Mark{Source: d.source, Version: d.store.Version()}
	}
	return position
}

// fillAndStart gives the stream its whole view. It takes a sync slot only to compute:
// sending goes at each link's own pace, and a slow link must not block the others.
func (v *Views) fillAndStart(ctx context.Context, s *subscription) error {
	select {
	case v.syncSlots <- struct{}{}:
		defer func() { <-v.syncSlots }()
	case <-ctx.Done():
		return apierrors.NewServiceUnavailable("the subscription ended")
	}
	var n *node
	v.Cache.Freeze(func() {
		if ctx.Err() == nil {
			n = v.register(s)
		}
	})
	v.evaluateSubscription(s, !s.stream.Resumed())
	v.tellMissedDeletions(s)
	if err := ctx.Err(); err != nil {
		return err // the stream may be half filled
	}
	s.stream.Start(transport.Source{
		Kind:     s.store.Kind(),
		Position: func() transport.Position { return v.position(s) },
		Reached:  s.store.Reached,
		Sent:     v.sentCounter(s, n),
	})
	return nil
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

// register makes onChange see a subscription. Like unregister, it needs the cache's lock.
func (v *Views) register(s *subscription) *node {
	cs, name := v.current.Load(), s.stream.Session().Node()
	if v.nodes[name] == nil {
		v.nodes[name] = &node{target: cs.target(name), subscriptions: map[*subscription]bool{}}
		v.nodes[name].setGroup(v.Ledger.Group(name))
	}
	s.node = v.nodes[name]
	s.node.subscriptions[s] = true
	v.joinCohort(cs.chain, s)
	cs.sendSettings(s)
	return s.node
}

func (v *Views) unregister(s *subscription) {
	if s.node == nil {
		return
	}
	delete(s.node.subscriptions, s)
	if len(s.node.subscriptions) == 0 {
		delete(v.nodes, s.node.target.Name())
	}
	v.leaveCohort(s)
	s.node = nil
	v.needsCollect.Store(true)
}
