package view

import (
	"context"
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"edgeproxy.io/edgeproxy/internal/proxy/access"
	"edgeproxy.io/edgeproxy/internal/proxy/metrics"
	"edgeproxy.io/edgeproxy/internal/proxy/selector"
	"edgeproxy.io/edgeproxy/internal/proxy/traffic"
	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// catchUpTimeout is how long a replica may be behind a node before it sends the
// node elsewhere.
const catchUpTimeout = 15 * time.Second

// subscription is one stream of one node.
type subscription struct {
	stream   *transport.Stream
	store    *cache.Store
	selector *selector.Selector
	account  *traffic.Account

	// Touched only while the cache is frozen. node is nil once the subscription has ended.
	node         *node
	cohort       *cohort
	place        int // among the cohort's members
	stopCounting func()

	// The marks of generation. Only the link's writer touches them.
	generation *generation
	inputs     []input
}

// input is a store on which a subscription's objects depend.
type input struct {
	source uint16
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
	refused := func(err error) error {
		if access.Denied(err) {
			v.Metrics.Refused(metrics.Forbidden)
		}
		return err
	}
	if err := v.Access.Hold(ctx, access.Caller{Node: name, Token: stream.Token()}, access.Action{
		Verb: "watch", Resource: q.Resource, Namespace: q.Namespace, Name: sel.Query.Name,
		LabelSelector: q.LabelSelector, FieldSelector: q.FieldSelector,
	}, func(err error) { stream.End(refused(err)) }); err != nil {
		return refused(err)
	}
	if err := v.prober.probe(ctx, q, sel); err != nil {
		return err
	}

	s := &subscription{stream: stream, store: v.Cache.Acquire(q.Resource), selector: sel, account: v.Ledger.Account(name)}
	context.AfterFunc(ctx, func() {
		v.Cache.Freeze(func() { v.remove(s) })
		s.store.Release()
	})
	if err := v.awaitStores(ctx, s); err != nil {
		return err
	}
	return v.sync(ctx, s)
}

// awaitStores waits until the replica knows at least as much as the node.
func (v *Views) awaitStores(ctx context.Context, s *subscription) error {
	resource := s.store.Resource().GroupResource()
	if err := s.store.Probe(ctx); err != nil {
		return ownFailure(resource, err)
	}
	ctx, cancel := context.WithTimeout(ctx, catchUpTimeout)
	defer cancel()
	for _, in := range v.current.Load().inputs(s.store) {
		if err := in.store.CatchUp(ctx, s.stream.Position().Version(in.source)); err != nil {
			return transport.Lagging(errors.New("it cannot bring " + in.store.Resource().GroupResource().String() + " up to date"))
		}
	}
	if !s.store.Installed() {
		return notInstalled(resource)
	}
	return nil
}

func (g *generation) inputs(own *cache.Store) []input {
	inputs := []input{{transport.SourceOf(own.Resource()), own}}
	for _, resource := range g.chain.ReadsFor(own.Resource().GroupResource()) {
		if resource != own.Resource() {
			inputs = append(inputs, input{transport.SourceOf(resource), g.stores[resource]})
		}
	}
	return inputs
}

func (v *Views) position(s *subscription) transport.Position {
	if g := v.current.Load(); g != s.generation {
		s.generation, s.inputs = g, g.inputs(s.store)
	}
	position := make(transport.Position, len(s.inputs))
	for i, in := range s.inputs {
		position[i] = transport.Mark{Source: in.source, Version: in.store.Version()}
	}
	return position
}

// sync fills the stream and starts it. It holds a turn only while it computes:
// sending goes at each link's own pace, and a slow one must not keep a turn.
func (v *Views) sync(ctx context.Context, s *subscription) error {
	select {
	case v.syncTurns <- struct{}{}:
		defer func() { <-v.syncTurns }()
	case <-ctx.Done():
		return apierrors.NewServiceUnavailable("the subscription ended")
	}
	var n *node
	v.Cache.Freeze(func() {
		if ctx.Err() == nil {
			n = v.add(s)
		}
	})
	v.refresh(s, !s.stream.Resumed())
	if err := ctx.Err(); err != nil {
		return err // the stream may be half filled
	}
	s.stream.Start(transport.Source{
		Kind:     s.store.Kind(),
		Position: func() transport.Position { return v.position(s) },
		Sent:     v.meter(s, n),
	})
	return nil
}

// meter returns the stream's Source.Sent.
func (v *Views) meter(s *subscription, n *node) func(objects, bytes int) {
	resource := s.store.Resource().GroupResource().String()
	own := s.account.Delivered(resource)
	var group *string
	var allObjects, groupBytes prometheus.Counter
	return func(objects, bytes int) {
		if now := n.group.Load(); now != group {
			group = now
			allObjects, groupBytes = v.Metrics.Delivered(resource, *group)
		}
		own.Objects.Add(int64(objects))
		own.Bytes.Add(int64(bytes))
		allObjects.Add(float64(objects))
		groupBytes.Add(float64(bytes))
	}
}

func (v *Views) add(s *subscription) *node {
	g, name := v.current.Load(), s.stream.Session().Node()
	if v.nodes[name] == nil {
		v.nodes[name] = &node{target: g.target(name), subscriptions: map[*subscription]bool{}}
		v.nodes[name].setGroup(v.Ledger.Group(name))
	}
	s.node = v.nodes[name]
	s.node.subscriptions[s] = true
	v.regroup(g.chain, s)
	return s.node
}

func (v *Views) remove(s *subscription) {
	if s.node == nil {
		return
	}
	if delete(s.node.subscriptions, s); len(s.node.subscriptions) == 0 {
		delete(v.nodes, s.node.target.Name())
	}
	v.ungroup(s)
	s.node, v.garbage = nil, true
}
