// Package view keeps each node's view up to date. A view is the objects that one
// subscription selects, as the filter chain gives them to its node.
//
// The cache reports each change to onChange, which queues it for the workers that it
// concerns, one for each resource. A worker finds the selections that have the object,
// gets the filter results of their cohorts and sets them in transport.Views, which the
// subscriptions' streams follow.
package view

import (
	"context"
	"hash/maphash"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/dynamic"

	"edgeproxy.io/edgeproxy/internal/proxy/access"
	"edgeproxy.io/edgeproxy/internal/proxy/metrics"
	"edgeproxy.io/edgeproxy/internal/proxy/traffic"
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

// Options are what Views need. All but Linger are required.
type Options struct {
	Cache *cache.Cache
	// Cluster is asked whether a resource can be watched with certain fields.
	Cluster dynamic.Interface
	Access  Authoriser
	Events  Warner
	Ledger  *traffic.Ledger
	Metrics *metrics.Metrics
	// ConcurrentSyncs bounds the subscriptions that wait for one resource's worker to fill their views.
	ConcurrentSyncs int
	// Linger is how long the views of a node outlive its link.
	Linger time.Duration
	Log    *slog.Logger
}

// Views serves the subscriptions of all nodes.
type Views struct {
	Options
	prober        *prober
	stopListening func()
	seed          maphash.Seed               // for the hashes by which equal results are found
	current       atomic.Pointer[chainState] // nil until the first SetChain has finished
	fullScan      sync.Mutex                 // locked while SetChain or Collect visits every view

	ctx     context.Context // the workers' lifetime, which Close ends
	cancel  context.CancelFunc
	running sync.WaitGroup

	// Guarded by the cache's lock: use them only in Cache.Freeze or onChange.
	workers    []*worker
	nodes      map[string]*node
	tombstones tombstones
}

// node is a node that has subscriptions.
type node struct {
	subscriptions []*subscription
	group         atomic.Pointer[string] // labels the node's metrics; the link's writer reads it
}

func (n *node) setGroup(group string) {
	if old := n.group.Load(); old == nil || *old != group {
		n.group.Store(&group)
	}
}

// New returns Views that serve nothing before SetChain.
func New(opts Options) *Views {
	v := &Views{Options: opts, prober: newProber(opts.Cluster), seed: maphash.MakeSeed(), nodes: map[string]*node{}}
	v.ctx, v.cancel = context.WithCancel(context.Background())
	v.stopListening = opts.Cache.Listen(v.onChange)
	return v
}

// Close stops following the cache, and releases the chain's stores.
func (v *Views) Close() {
	v.stopListening()
	v.eachWorker(func(w *worker) { w.do(w.endAbsences) })
	v.cancel()
	v.running.Wait()
	if cs := v.current.Load(); cs != nil {
		cs.release()
	}
}

// onChange runs under the cache's lock, and so runs no filter.
func (v *Views) onChange(change cache.Change) {
	v.tombstones.note(change)
	if name := change.Key().Name; change.Resource == filter.Nodes() && v.nodes[name] != nil {
		v.nodes[name].setGroup(v.Ledger.Group(name))
	}
	for _, w := range v.workers {
		w.enqueue(change)
	}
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

func (v *Views) subscriptions() (all []*subscription) {
	v.Cache.Freeze(func() {
		for _, n := range v.nodes {
			all = append(all, n.subscriptions...)
		}
	})
	return all
}

// subscriptionsOf returns those of a node's subscriptions that pass a test.
func (v *Views) subscriptionsOf(name string, keep func(*subscription) bool) (found []*subscription) {
	v.Cache.Freeze(func() {
		if n := v.nodes[name]; n != nil {
			found = slices.Clone(n.subscriptions)
		}
	})
	return slices.DeleteFunc(found, func(s *subscription) bool { return !keep(s) })
}
