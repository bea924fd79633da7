package view

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// worker keeps the views of one resource. Workers run side by side, outside the cache's
// lock, so a slow filter delays only the resources that it applies to.
type worker struct {
	views     *Views
	store     *cache.Store
	catalog   transport.Catalog
	syncSlots chan struct{} // a semaphore of ConcurrentSyncs
	wake      chan struct{}
	stop      context.CancelFunc

	position atomic.Pointer[transport.Position] // nothing in the views is newer
	reached  atomic.Uint64                      // the views have every change of the resource up to it
	results  atomic.Int64

	// Guarded by the cache's lock.
	users  int
	inputs []schema.GroupVersionResource // the resources whose changes are queued
	queue  queue

	mu           sync.Mutex // guards the rest; see do
	snapshot     snapshot
	chain        *chainState
	dependencies []dependency
	shared       *filter.Shared[*result]
	nextShared   *filter.Shared[*result] // of the chain that a reload is preparing
	selections   map[transport.Query]*selection
	index        map[cache.Query][]*selection
	nodes        map[string]*target
	absent       map[string]*absence
	// garbage counts the lookups whose results may have lost their last user.
	garbage int
}

// acquireWorker returns the worker of a store, which it starts if need be. Each call needs a release.
func (v *Views) acquireWorker(store *cache.Store) (w *worker) {
	v.Cache.Freeze(func() {
		if i := slices.IndexFunc(v.workers, func(w *worker) bool { return w.store == store }); i >= 0 {
			w = v.workers[i]
		} else {
			w = v.startWorker(store)
			v.workers = append(v.workers, w)
		}
		w.users++
	})
	return w
}

func (v *Views) startWorker(store *cache.Store) *worker {
	w := &worker{
		views: v, store: store, syncSlots: make(chan struct{}, v.ConcurrentSyncs), wake: make(chan struct{}, 1), chain: v.current.Load(),
		selections: map[transport.Query]*selection{}, index: map[cache.Query][]*selection{}, nodes: map[string]*target{}, absent: map[string]*absence{},
	}
	w.snapshot = snapshot{cache: v.Cache, own: store, queue: &w.queue}
	w.dependencies, w.shared = w.chain.dependencies(store), w.newShared(w.chain)
	w.follow(w.dependencies)
	ctx, stop := context.WithCancel(v.ctx)
	w.stop = stop
	v.running.Go(func() {
		for {
			select {
			case <-w.wake:
				w.do(func() {})
			case <-ctx.Done():
				return
			}
		}
	})
	return w
}

func (w *worker) release() {
	v := w.views
	v.Cache.Freeze(func() {
		w.users--
		if w.users == 0 {
			v.workers = slices.DeleteFunc(v.workers, func(other *worker) bool { return other == w })
			w.inputs = nil
			w.stop()
		}
	})
}

// eachWorker calls f for all workers at once, and waits.
func (v *Views) eachWorker(f func(*worker)) {
	var calls sync.WaitGroup
	v.Cache.Freeze(func() {
		for _, w := range v.workers {
			w.users++
			calls.Go(func() {
				defer w.release()
				f(w)
			})
		}
	})
	calls.Wait()
}

func (w *worker) resource() schema.GroupVersionResource { return w.store.Resource() }

func (w *worker) newShared(cs *chainState) *filter.Shared[*result] {
	shared := filter.NewShared(cs.chain, w.views.Cache, w.views.newResult)
	shared.ReadFrom(&w.snapshot)
	return shared
}

// follow has the changes of these stores queued. Like enqueue, it needs the cache's lock.
func (w *worker) follow(dependencies []dependency) {
	w.inputs = nil
	for _, d := range dependencies {
		w.inputs = append(w.inputs, d.store.Resource())
	}
}

func (w *worker) enqueue(change cache.Change) {
	if !slices.Contains(w.inputs, change.Resource) {
		return
	}
	w.queue.add(change)
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// do brings the views up to date with the cache, and then runs f under the worker's lock.
func (w *worker) do(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.catchUp()
	f()
	w.catalog.Flush()
	w.shared.Report()
	w.results.Store(int64(w.shared.Len()))
}

func (w *worker) catchUp() {
	var changes []*queued
	var reached uint64
	w.views.Cache.Freeze(func() {
		changes, reached = w.queue.take(), w.store.Reached()
		w.notePosition()
	})
	w.snapshot.names = nil
	w.apply(changes)
	w.reached.Store(reached)
}

func (w *worker) notePosition() {
	position := make(transport.Position, len(w.dependencies))
	for i, d := range w.dependencies {
		position[i] = transport.Mark{Source: d.source, Version: d.store.Version()}
	}
	w.position.Store(&position)
}

// timeSlice is how long a long job keeps a worker from the changes.
const timeSlice = 5 * time.Millisecond

// inSlices calls f for each item as do would, and lets changes pass between them. It stops if ctx ends.
func inSlices[T any](ctx context.Context, w *worker, items []T, f func(T)) {
	for len(items) > 0 && ctx.Err() == nil {
		w.do(func() {
			for began := time.Now(); len(items) > 0 && time.Since(began) < timeSlice; items = items[1:] {
				f(items[0])
			}
		})
	}
}

// prepare computes the results of objects for nodes, so that a view can then be filled in one go.
func (w *worker) prepare(ctx context.Context, shared func() *filter.Shared[*result], keys []cache.Key, targets []*filter.Target) {
	inSlices(ctx, w, keys, func(key cache.Key) {
		o := w.snapshot.Get(w.resource(), key)
		if o == nil || !o.Whole() {
			return
		}
		for _, t := range targets {
			if _, audience := shared().Lookup(w.resource(), o, t, 1); audience == filter.EveryNode {
				return
			}
		}
	})
}

func (w *worker) keys(q cache.Query) []cache.Key {
	objects := w.snapshot.List(w.resource(), q)
	keys := make([]cache.Key, len(objects))
	for i, o := range objects {
		keys[i] = o.Key()
	}
	return keys
}
