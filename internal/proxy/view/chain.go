package view

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"

	"edgeproxy.io/edgeproxy/internal/proxy/tunnel/route"
	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// selectRetry lies between attempts to get the bodies that a chain reads.
const selectRetry = time.Second

// chainState is a chain with the stores that it reads. A reload replaces it whole.
type chainState struct {
	steps    []filter.Step
	chain    *filter.Chain
	stores   map[schema.GroupVersionResource]*cache.Store
	releases []func()
}

// acquire waits until the chain's stores have synced, and have all their objects whole.
func (cs *chainState) acquire(ctx context.Context, c *cache.Cache) error {
	for _, resource := range cs.chain.Reads() {
		cs.stores[resource] = c.Acquire(resource)
		cs.releases = append(cs.releases, cs.stores[resource].Release)
	}
	for _, store := range cs.stores {
		if err := store.WaitSynced(ctx); err != nil {
			return err
		}
		var failure error
		if wait.PollUntilContextCancel(ctx, selectRetry, true, func(ctx context.Context) (bool, error) {
			var release func()
			if release, failure = store.Select(ctx, cache.Query{}); failure == nil {
				cs.releases = append(cs.releases, release)
			}
			return failure == nil, nil
		}) != nil {
			return cmp.Or(failure, ctx.Err())
		}
	}
	return nil
}

func (cs *chainState) release() {
	for _, release := range slices.Backward(cs.releases) {
		release()
	}
}

// dependency is a store whose changes can alter a view: the subscription's own, or one that its filters read.
type dependency struct {
	source uint16 // names the resource in a transport.Position
	store  *cache.Store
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

// Chain returns the running chain, or nil while there is none.
func (v *Views) Chain() *filter.Chain {
	if cs := v.current.Load(); cs != nil {
		return cs.chain
	}
	return nil
}

// Steps returns the steps of the running chain, if there is one. They must not be changed.
func (v *Views) Steps() (steps []filter.Step, running bool) {
	if cs := v.current.Load(); cs != nil {
		return cs.steps, true
	}
	return nil, false
}

// SetChain waits until all that steps read is synced, and then puts them in
// place of the running chain. Each object that a node is sent has been through
// one whole chain, the old or the new. On an error the old one stays.
func (v *Views) SetChain(ctx context.Context, steps []filter.Step) error {
	chain, err := filter.NewChain(append([]filter.Step{route.Step()}, steps...), v.Metrics.Observer(steps))
	if err != nil {
		return err
	}
	next := &chainState{steps: steps, chain: chain, stores: map[schema.GroupVersionResource]*cache.Store{}}
	if err := next.acquire(ctx, v.Cache); err != nil {
		next.release()
		return err
	}
	v.fullScan.Lock()
	defer v.fullScan.Unlock()
	old := v.current.Swap(next)
	v.eachWorker(func(w *worker) { w.adopt(next) })
	if old != nil {
		old.release()
	}
	return nil
}

// adopt computes a chain's results while the old one goes on serving, and then moves
// every subscription to views that are made of them.
func (w *worker) adopt(next *chainState) {
	dependencies := next.dependencies(w.store)
	var selections []*selection
	w.do(func() {
		if w.chain == next { // the worker has only just started
			return
		}
		w.views.Cache.Freeze(func() { w.follow(slices.Concat(w.dependencies, dependencies)) })
		w.nextShared, selections = w.newShared(next), slices.Collect(maps.Values(w.selections))
	})
	for _, sel := range selections {
		var keys []cache.Key
		targets := map[string]*filter.Target{}
		w.do(func() {
			keys = w.keys(sel.selector.Query)
			for _, c := range sel.cohorts {
				for _, s := range c.members {
					targets[next.chain.Signature(w.resource().GroupResource(), s.target.Target)] = s.target.Target
				}
			}
		})
		w.prepare(w.views.ctx, func() *filter.Shared[*result] { return w.nextShared }, keys, slices.Collect(maps.Values(targets)))
	}
	w.do(func() {
		if w.chain == next {
			return
		}
		w.endAbsences()
		w.chain, w.dependencies, w.shared, w.nextShared = next, dependencies, w.nextShared, nil
		old := w.selections
		w.selections, w.index = map[transport.Query]*selection{}, map[cache.Query][]*selection{}
		w.views.Cache.Freeze(func() {
			w.follow(dependencies)
			w.notePosition()
		})
		for name, t := range w.nodes {
			// The old chain may have had no reason to follow the nodes.
			t.Target = w.readTarget(name)
		}
		for _, sel := range old {
			for _, s := range sel.subscriptions() {
				w.rejoin(s)
			}
		}
	})
}

func (sel *selection) subscriptions() (all []*subscription) {
	for _, c := range sel.cohorts {
		all = append(all, c.members...)
	}
	return all
}
