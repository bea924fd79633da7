package tunnel

import (
	"bytes"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"

	"edgeproxy.io/edgeproxy/internal/proxy/access"
	"edgeproxy.io/edgeproxy/internal/proxy/controller/retry"
	"edgeproxy.io/edgeproxy/internal/proxy/tunnel/route"
	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter"
)

const (
	workers            = 16
	minRetry, maxRetry = 100 * time.Millisecond, time.Minute
	withdrawTimeout    = 10 * time.Second
)

// router keeps each Node's status leading to the replica that holds its link. This file
// has its state and its queue; reconcile.go decides, and orphans.go looks after the
// Nodes whose replica has gone.
type router struct {
	Options
	selector   labels.Selector
	transports access.Transports
	ports      *ports
	patches    *prometheus.CounterVec
	queue      workqueue.TypedRateLimitingInterface[string]
	nodes      *cache.Store // set by run
	stopping   atomic.Bool

	mu       sync.Mutex // guards the rest, and each nodeState; the cache's lock comes first
	states   map[string]*nodeState
	portless sets.Set[string] // the connected nodes for which no port was left
	suspects sets.Set[string] // the Nodes that may be orphans
}

// nodeState is what a replica knows of a node beyond its Node object.
type nodeState struct {
	link *link // nil unless it is connected here
	// entitled lets this replica take the Node over once. A link that is new entitles
	// it. An older one must answer a ping first, as it may have died unnoticed while
	// the node moved, and two replicas would take the Node from each other.
	entitled, confirming bool
	// orphanedAt is the version of the Node at which it was found to be an orphan.
	orphanedAt uint64
	// adopted says that this replica has taken the Node over in its present outage.
	adopted bool
	// patchedAt is the version of the Node that the last patch replaced.
	patchedAt uint64
	// writes slows down a fight with anything else that writes the Node's addresses.
	writes *rate.Limiter
}

func newRouter(opts Options, selector labels.Selector, transports access.Transports, ports *ports) *router {
	return &router{
		Options: opts, selector: selector, transports: transports, ports: ports,
		queue:  workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](minRetry, maxRetry)),
		states: map[string]*nodeState{}, portless: sets.New[string](), suspects: sets.New[string](),
	}
}

// update calls f with a node's state, under the lock.
func (r *router) update(node string, f func(*nodeState)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.states[node] == nil {
		r.states[node] = &nodeState{writes: rate.NewLimiter(rate.Every(5*time.Second), 10)}
	}
	f(r.states[node])
}

// state returns a copy of a node's state.
func (r *router) state(node string) nodeState {
	r.mu.Lock()
	defer r.mu.Unlock()
	if s := r.states[node]; s != nil {
		return *s
	}
	return nodeState{}
}

func (r *router) connected(l *link) {
	node := l.session.Node()
	r.update(node, func(s *nodeState) {
		// Of two connections that race, the loser may get here last.
		if l.session.Err() == nil {
			s.link, s.entitled, s.confirming, s.adopted = l, true, false, false
		}
	})
	r.queue.Add(node)
	context.AfterFunc(l.session.Context(), func() {
		r.update(node, func(s *nodeState) {
			if s.link == l {
				s.link = nil
			}
		})
		r.queue.Add(node)
	})
}

// confirm has a node reconciled again once it has answered on its link.
func (r *router) confirm(l *link) {
	node := l.session.Node()
	r.update(node, func(s *nodeState) {
		if s.link != l || s.confirming {
			return
		}
		s.confirming = true
		go func() {
			if l.session.Confirm(l.session.Context()) != nil {
				return
			}
			r.update(node, func(s *nodeState) { s.entitled, s.confirming = true, false })
			r.queue.Add(node)
		}()
	})
}

func (r *router) run(ctx context.Context) {
	defer r.ports.closeAll()
	defer r.queue.ShutDown()
	defer r.Cache.Listen(func(change cache.Change) {
		if change.Resource == filter.Nodes() {
			r.observe(change.Key().Name, change.New)
		}
	})()
	r.nodes = r.Cache.Acquire(filter.Nodes())
	defer r.nodes.Release()
	if r.nodes.WaitSynced(ctx) != nil {
		return
	}
	// No port is opened before every claim is known.
	r.Cache.Freeze(func() {
		for _, node := range r.nodes.List(cache.Query{}) {
			r.observe(node.Key().Name, node)
		}
	})

	var running sync.WaitGroup
	for range workers {
		running.Go(func() { r.work(ctx) })
	}
	wait.JitterUntilWithContext(ctx, r.sweep, sweepEvery, 0.5, true)
	r.queue.ShutDown()
	running.Wait()
}

// observe takes a Node, or nil for one that was deleted. It runs under the cache's lock.
func (r *router) observe(name string, node *cache.Object) {
	var record *route.Record
	if node != nil && bytes.Contains(node.JSON(), []byte(route.Annotation)) { // far quicker than parsing
		record = route.RecordOf(node.JSON())
	}
	var claim int32
	if r.leadsHere(record) {
		claim = record.Port
	}
	r.ports.claim(name, claim)
	suspect := node != nil && r.mayBeOrphan(node, record)

	r.mu.Lock()
	defer r.mu.Unlock()
	state := r.states[name]
	if suspect {
		r.suspects.Insert(name)
	} else if r.suspects.Delete(name); state != nil {
		state.adopted = false
	}
	// With the tunnel off, a Node without a Record has nothing to give back.
	settled := !r.Config.Enabled && node != nil && record == nil
	if !settled && (state != nil || claim != 0) {
		r.queue.Add(name)
	}
}

func (r *router) leadsHere(record *route.Record) bool {
	return r.Config.Enabled && record != nil && record.Address == r.ports.address
}

func (r *router) work(ctx context.Context) {
	retry.Work(ctx, r.queue, r.reconcile, func(node string, err error) {
		r.Log.Warn("cannot write the address by which the API server reaches a node; retrying", "node", node, "error", err)
	})
}

func (r *router) withdraw(ctx context.Context) {
	r.stopping.Store(true)
	for _, node := range r.ports.nodes() {
		r.queue.Add(node)
	}
	done := func(context.Context) (bool, error) { return len(r.ports.nodes()) == 0, nil }
	if wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, withdrawTimeout, true, done) != nil {
		r.Log.Warn("some Nodes still lead to this replica; another replica, or `edgeproxy tunnel-reset`, gives them their addresses back",
			"nodes", len(r.ports.nodes()))
	}
}

func (r *router) countPortless() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.portless.Len()
}
