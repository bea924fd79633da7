// Package view keeps each subscription of each node equal to what the filter
// chain makes of the cache. It joins pkg/cache, pkg/filter and pkg/transport.
package view

import (
	"context"
	"hash/maphash"
	"log/slog"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"edgeproxy.io/edgeproxy/internal/proxy/access"
	"edgeproxy.io/edgeproxy/internal/proxy/metrics"
	"edgeproxy.io/edgeproxy/internal/proxy/traffic"
	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter"
)

// Authoriser checks a subscription for as long as it lives; see access.Checker.
type Authoriser interface {
	Hold(ctx context.Context, caller access.Caller, action access.Action, revoke func(error)) error
}

// Warner reports a problem with an object once; see events.Recorder.
type Warner interface {
	Warn(object corev1.ObjectReference, reason, message string) (first bool)
}

// Options are what Views need. All are required.
type Options struct {
	Cache *cache.Cache
	// Cluster is asked whether a resource can be watched with certain fields.
	Cluster         dynamic.Interface
	Access          Authoriser
	Events          Warner
	Ledger          *traffic.Ledger
	Metrics         *metrics.Metrics
	ConcurrentSyncs int
	Log             *slog.Logger
}

// Views serves subscriptions.
type Views struct {
	Options
	prober        *prober
	syncTurns     chan struct{}
	stopListening func()
	seed          maphash.Seed // of the results' sums
	// current is nil until the first SetChain has finished.
	current atomic.Pointer[generation]
	// maintenance orders SetChain and Collect, which visit every subscription.
	maintenance sync.Mutex

	// Touched only while the cache is frozen.
	nodes   map[string]*node
	cohorts map[cohortKey]*cohort
	index   map[indexKey][]*cohort
	// garbage says that results may have lost their last user since Collect.
	garbage bool
}

// generation is one chain with its results and the stores that it reads.
type generation struct {
	chain  *filter.Chain
	shared *filter.Shared[*result]
	stores map[schema.GroupVersionResource]*cache.Store
}

func (g *generation) release() {
	for _, s := range g.stores {
		s.Release()
	}
}

// node is a node that has subscriptions.
type node struct {
	target        *filter.Target
	subscriptions map[*subscription]bool
	// group labels the node's metrics. The link's writer reads it.
	group atomic.Pointer[string]
}

func (n *node) setGroup(group string) {
	if old := n.group.Load(); old == nil || *old != group {
		n.group.Store(&group)
	}
}

// New returns Views that serve nothing before SetChain.
func New(opts Options) *Views {
	v := &Views{
		Options: opts, prober: newProber(opts.Cluster), syncTurns: make(chan struct{}, opts.ConcurrentSyncs), seed: maphash.MakeSeed(),
		nodes: map[string]*node{}, cohorts: map[cohortKey]*cohort{}, index: map[indexKey][]*cohort{},
	}
	v.stopListening = opts.Cache.Listen(v.changed)
	return v
}

// Close lets go of the cache.
func (v *Views) Close() {
	v.stopListening()
	if g := v.current.Load(); g != nil {
		g.release()
	}
}

// Chain returns the running chain, or nil while there is none.
func (v *Views) Chain() *filter.Chain {
	if g := v.current.Load(); g != nil {
		return g.chain
	}
	return nil
}

// SetChain waits until all that steps read is synced, and then puts them in
// place of the running chain. Each object that a node is sent has been through
// one whole chain, the old or the new. On an error the old one stays.
func (v *Views) SetChain(ctx context.Context, steps []filter.Step) error {
	chain, err := filter.NewChain(steps, v.Metrics.Observer(steps))
	if err != nil {
		return err
	}
	next := &generation{chain: chain, shared: filter.NewShared(chain, v.Cache, v.finish), stores: map[schema.GroupVersionResource]*cache.Store{}}
	for _, resource := range chain.Reads() {
		next.stores[resource] = v.Cache.Acquire(resource)
	}
	for _, store := range next.stores {
		if err := store.WaitSynced(ctx); err != nil {
			next.release()
			return err
		}
	}

	v.maintenance.Lock()
	defer v.maintenance.Unlock()
	var old *generation
	v.Cache.Freeze(func() {
		old = v.current.Swap(next)
		for _, n := range v.nodes {
			for s := range n.subscriptions {
				v.regroup(chain, s)
			}
		}
	})
	v.refreshAll()
	if old != nil {
		old.release()
	}
	return nil
}

// EndUninstalled ends the subscriptions to resources that the cluster no longer has.
func (v *Views) EndUninstalled() {
	for _, store := range v.Cache.Stores() {
		if !store.Synced() || store.Installed() || !v.prober.forget(store.Resource()) {
			continue
		}
		for _, s := range v.subscriptions() {
			if s.store == store {
				s.stream.End(notInstalled(store.Resource().GroupResource()))
			}
		}
	}
}

// Collect frees the shared results that no subscription uses any more.
func (v *Views) Collect() {
	v.maintenance.Lock()
	defer v.maintenance.Unlock()
	g, garbage := v.current.Load(), false
	v.Cache.Freeze(func() {
		if garbage, v.garbage = v.garbage && g != nil, false; garbage {
			g.shared.Mark()
		}
	})
	if garbage {
		v.refreshAll()
		v.Cache.Freeze(g.shared.Sweep)
	}
}

// Results counts the shared results.
func (v *Views) Results() (n int) {
	if g := v.current.Load(); g != nil {
		v.Cache.Freeze(func() { n = g.shared.Len() })
	}
	return n
}

func (v *Views) subscriptions() (all []*subscription) {
	v.Cache.Freeze(func() {
		for _, n := range v.nodes {
			for s := range n.subscriptions {
				all = append(all, s)
			}
		}
	})
	return all
}

func (v *Views) refreshAll() {
	for _, s := range v.subscriptions() {
		v.refresh(s, false)
	}
}

// refreshChunk is how many objects are looked at in one freeze of the cache.
const refreshChunk = 64

// refresh evaluates all of a subscription's objects, a few at a time so that
// changes keep flowing. Those that appear or go meanwhile are left to changed.
func (v *Views) refresh(s *subscription, count bool) {
	objects := s.store.List(s.selector.Query)
	for len(objects) > 0 {
		chunk := objects[:min(refreshChunk, len(objects))]
		objects = objects[len(chunk):]
		v.Cache.Freeze(func() {
			if s.node == nil {
				objects = nil
				return
			}
			shared := v.current.Load().shared
			for _, o := range chunk {
				// changed skips a cohort whose result stayed the same, so it may not have
				// given this subscription a newer version.
				if o = s.store.Get(o.Key()); s.selector.Query.Matches(o) {
					s.evaluate(shared, o)
					if count {
						s.account.Unfiltered.Add(unfilteredSize(s.selector, o))
					}
				}
			}
			shared.Report()
		})
	}
}
