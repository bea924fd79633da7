// Package view keeps each node's view up to date. A view is the objects that one
// subscription selects, as the filter chain gives them to its node.
//
// Subscribe fills a transport.Stream from the cache. From then on the cache reports
// each change to onChange, which finds the cohorts of subscriptions that select the
// object, gets their filter results and passes those that differ to the streams.
package view

import (
	"context"
	"hash/maphash"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"edgeproxy.io/edgeproxy/internal/proxy/access"
	"edgeproxy.io/edgeproxy/internal/proxy/metrics"
	"edgeproxy.io/edgeproxy/internal/proxy/traffic"
	"edgeproxy.io/edgeproxy/internal/proxy/tunnel/route"
	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter"
)

// Authoriser checks a subscription's access rights for as long as it lives; see access.Checker.
type Authoriser interface {
	Monitor(ctx context.Context, caller access.Caller, action access.Action, revoke func(error)) error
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

// Views serves the subscriptions of all nodes.
type Views struct {
	Options
	prober        *prober
	syncSlots     chan struct{} // a semaphore of ConcurrentSyncs
	stopListening func()
	seed          maphash.Seed               // for the hashes by which equal results are found
	current       atomic.Pointer[chainState] // nil until the first SetChain has finished
	fullScan      sync.Mutex                 // locked while SetChain or Collect visits every subscription
	needsCollect  atomic.Bool                // a result may have lost its last user since Collect

	// Guarded by the cache's lock: use them only in Cache.Freeze or onChange.
	nodes      map[string]*node
	cohorts    map[cohortKey]*cohort
	index      map[indexKey][]*cohort
	tombstones tombstones
}

// chainState is a chain with its results and the stores that it reads. A reload replaces it whole.
type chainState struct {
	steps  []filter.Step
	chain  *filter.Chain
	shared *filter.Shared[*result]
	stores map[schema.GroupVersionResource]*cache.Store
}

func (cs *chainState) release() {
	for _, s := range cs.stores {
		s.Release()
	}
}

// node is a node that has subscriptions.
type node struct {
	target        *filter.Target // what filters may read of the Node object
	subscriptions map[*subscription]bool
	group         atomic.Pointer[string] // labels the node's metrics; the link's writer reads it
}

func (n *node) setGroup(group string) {
	if old := n.group.Load(); old == nil || *old != group {
		n.group.Store(&group)
	}
}

// New returns Views that serve nothing before SetChain.
func New(opts Options) *Views {
	v := &Views{
		Options: opts, prober: newProber(opts.Cluster), syncSlots: make(chan struct{}, opts.ConcurrentSyncs), seed: maphash.MakeSeed(),
		nodes: map[string]*node{}, cohorts: map[cohortKey]*cohort{}, index: map[indexKey][]*cohort{},
	}
	v.stopListening = opts.Cache.Listen(v.onChange)
	return v
}

// Close stops following the cache, and releases the chain's stores.
func (v *Views) Close() {
	v.stopListening()
	if cs := v.current.Load(); cs != nil {
		cs.release()
	}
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
	next := &chainState{steps: steps, chain: chain, shared: filter.NewShared(chain, v.Cache, v.newResult), stores: map[schema.GroupVersionResource]*cache.Store{}}
	for _, resource := range chain.Reads() {
		next.stores[resource] = v.Cache.Acquire(resource)
	}
	for _, store := range next.stores {
		if err := store.WaitSynced(ctx); err != nil {
			next.release()
			return err
		}
	}

	v.fullScan.Lock()
	defer v.fullScan.Unlock()
	var old *chainState
	v.Cache.Freeze(func() {
		old = v.current.Swap(next)
		for _, n := range v.nodes {
			for s := range n.subscriptions {
				v.joinCohort(chain, s)
				next.sendSettings(s)
			}
		}
	})
	v.evaluateAll()
	if old != nil {
		old.release()
	}
	return nil
}

// EndUnservable ends the subscriptions to resources that the cluster no longer has, or
// no longer lets the proxy follow.
func (v *Views) EndUnservable() {
	v.endRefused()
	for _, store := range v.Cache.Stores() {
		// Each subscription has passed a probe, so without one there is none to end.
		gone := store.Synced() && !store.Installed() && v.prober.forget(store.Resource())
		if !gone {
			continue
		}
		for _, s := range v.subscriptions() {
			if s.store == store {
				s.stream.End(notInstalled(store.Resource().GroupResource()))
			}
		}
	}
}

// Collect frees the shared results that no subscription uses any more. It evaluates
// every subscription, which marks the results in use, and sweeps the rest.
func (v *Views) Collect() {
	v.fullScan.Lock()
	defer v.fullScan.Unlock()
	needed := v.needsCollect.Swap(false)
	if cs := v.current.Load(); needed && cs != nil {
		v.Cache.Freeze(cs.shared.Mark)
		v.evaluateAll()
		v.Cache.Freeze(cs.shared.Sweep)
	}
}

// Results counts the shared results.
func (v *Views) Results() (n int) {
	if cs := v.current.Load(); cs != nil {
		v.Cache.Freeze(func() { n = cs.shared.Len() })
	}
	return n
}

func (v *Views) subscriptions() (all []*subscription) {
	v.Cache.Freeze(func() {
		for _, n := range v.nodes {
			all = slices.AppendSeq(all, maps.Keys(n.subscriptions))
		}
	})
	return all
}

func (v *Views) evaluateAll() {
	for _, s := range v.subscriptions() {
		v.evaluateSubscription(s, false)
	}
}

// evaluateChunk is how many objects are evaluated each time the cache's lock is taken.
const evaluateChunk = 64

// evaluateSubscription gives a stream all of its objects, a few at a time so that
// changes keep flowing. Those that appear or go meanwhile are left to onChange.
func (v *Views) evaluateSubscription(s *subscription, countUnfiltered bool) {
	for chunk := range slices.Chunk(s.store.List(s.selector.Query), evaluateChunk) {
		v.Cache.Freeze(func() {
			if s.node == nil { // the subscription has ended
				return
			}
			shared := v.current.Load().shared
			for _, listed := range chunk {
				// Read the latest version: onChange skips a cohort whose result stayed
				// the same, so it may not have given that version to this stream.
				latest := s.store.Get(listed.Key())
				if !s.selector.Query.Matches(latest) {
					continue
				}
				s.evaluate(shared, latest)
				if countUnfiltered {
					s.account.Unfiltered.Add(unfilteredSize(s.selector, latest))
				}
			}
			shared.Report()
		})
	}
}
