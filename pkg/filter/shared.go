package filter

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/pkg/cache"
)

// Shared runs a chain once for each object and distinct set of answers about
// the node, and caches the results until something that they read changes. T is
// the form in which the caller wants a result.
//
// It is not safe for concurrent use. Pass each of the cache's changes to Advance
// or Invalidate, and unless it reads from a Snapshot, call its methods only while
// the cache is frozen.
type Shared[T any] struct {
	chain    *Chain
	cache    *cache.Cache
	snapshot Snapshot
	finish   Finish[T]

	entries map[*cache.Object]*entry[T]
	results int
	graph   *graph

	stepCaches stepCaches
	reuses     []int  // by step, since the last Report
	generation uint32 // counts the calls of Mark
}

// Finish turns a new outcome into the value that Shared.Get returns, and its hash.
// One object's values with equal hashes are stored once.
type Finish[T any] func(resource schema.GroupVersionResource, source *cache.Object, outcome Outcome) (value T, sum uint64)

// entry has the results for one version of one object.
type entry[T any] struct {
	resource schema.GroupVersionResource
	source   *cache.Object
	results  decisionTree[result[T]]
	steps    stepCache
	// values has the distinct values by hash, if the results depend on the node.
	values map[uint64]T
	// splitter is the last step, if it has given a local result.
	splitter *step
}

func (*entry[T]) isDependent() {}

type result[T any] struct {
	value        T
	dependencies []*dependency
	applied      []*step
	audience     Audience
	local        bool   // as for chainRun
	carried      bool   // from an earlier version of the object, without its value
	generation   uint32 // of its last use
}

// Audience says which nodes are known to share a result.
type Audience uint8

const (
	// OneNode means that every other node needs a lookup of its own.
	OneNode Audience = iota
	// SameSignature is every node with the same Chain.Signature. Such a result is called general.
	SameSignature
	// EveryNode means that no question about the node lies on the way to the result.
	EveryNode
)

// NewShared shares the results of chain over c.
func NewShared[T any](chain *Chain, c *cache.Cache, finish Finish[T]) *Shared[T] {
	return &Shared[T]{
		chain: chain, cache: c, snapshot: liveStores{c}, finish: finish,
		entries: map[*cache.Object]*entry[T]{},
		graph:   newGraph(),
		reuses:  make([]int, len(chain.steps)),
	}
}

// ReadFrom makes filters read a snapshot in place of the cache's stores, in Advance
// as well as in lookups. It must include each change by the time that is passed to
// Advance, and every change that it includes must be passed before the next lookup.
func (s *Shared[T]) ReadFrom(snapshot Snapshot) { s.snapshot = snapshot }

// Len counts the cached results.
func (s *Shared[T]) Len() int { return s.results }

// Get returns a node's result for an object that is in the cache.
func (s *Shared[T]) Get(resource schema.GroupVersionResource, source *cache.Object, target *Target) T {
	value, _ := s.GetAll(resource, source, target, 1)
	return value
}

// General returns the target's result if it is cached, and valid for every node
// with the target's Chain.Signature. It runs no filter.
func (s *Shared[T]) General(source *cache.Object, target *Target) (value T, ok bool) {
	if e := s.entries[source]; e != nil {
		if r := e.results.find(target); r != nil && !r.carried && r.audience != OneNode {
			return r.value, true
		}
	}
	return value, false
}

// GetAll is Get for a number of nodes with the target's Chain.Signature. If the
// result is not general it is the target's alone, and each of the others needs a Get.
func (s *Shared[T]) GetAll(resource schema.GroupVersionResource, source *cache.Object, target *Target, nodes int) (value T, general bool) {
	value, audience := s.Lookup(resource, source, target, nodes)
	return value, audience != OneNode
}

// Lookup returns a node's result for an object, and which other nodes share it.
// nodes is how many get it from this call unless it is for OneNode.
func (s *Shared[T]) Lookup(resource schema.GroupVersionResource, source *cache.Object, target *Target, nodes int) (T, Audience) {
	e := s.entries[source]
	if e == nil {
		e = &entry[T]{resource: resource, source: source}
		s.entries[source] = e
	}
	r, reused := e.results.find(target), 1
	if r == nil || r.carried {
		r, reused = s.compute(e, target, r), 0
	}
	if r.audience != OneNode {
		reused += nodes - 1
	}
	for _, step := range r.applied {
		s.reuses[step.index] += reused
	}
	r.generation = s.generation
	return r.value, r.audience
}

func (s *Shared[T]) request(e *entry[T], obj *unstructured.Unstructured, target *Target) Request {
	return Request{Cache: s.cache, Resource: e.resource, Object: obj, Target: target, snapshot: s.snapshot, graph: s.graph}
}

func (s *Shared[T]) environment() environment {
	return environment{cache: s.cache, snapshot: s.snapshot, graph: s.graph, protected: &s.chain.protectedKeys}
}

// compute runs the chain, and caches the result with its dependencies. It takes
// the place of carried, which may be nil.
func (s *Shared[T]) compute(e *entry[T], target *Target, carried *result[T]) *result[T] {
	run := chainRun{Outcome: Outcome{Unchanged: true}}
	if s.chain.AppliesTo(e.resource.GroupResource()) {
		if e.steps.object == nil {
			e.steps.object = s.cache.Decode(e.source)
		}
		req := s.request(e, e.steps.object, target)
		run = s.chain.run(req, &e.steps)
		if run.watchOnly && run.Object != nil {
			req.Direct = true
			direct := s.chain.run(req, &e.steps)
			run.Direct = direct.Object
			run.merge(direct.reads)
		}
		if len(run.nodeReads) > 0 {
			s.stepCaches.count(&e.steps, len(e.source.JSON()))
		} else {
			s.stepCaches.evict(&e.steps) // every node has this one result
		}
	}
	value, sum := s.finish(e.resource, e.source, run.Outcome)
	if len(run.nodeReads) > 0 {
		value = e.intern(value, sum)
	}
	r := &result[T]{value: value, applied: run.applied, local: run.local}
	if run.local {
		e.splitter = run.applied[len(run.applied)-1]
	}
	asked := e.results.insert(target, run.nodeReads, r)
	r.dependencies = s.graph.dependenciesOf(run.reads)
	for _, q := range asked {
		// Even a row that the run did not read decides which nodes reach its result.
		if q.table != nil {
			r.dependencies = appendNew(r.dependencies, &q.table.byRow)
		}
	}
	s.graph.link(e, r.dependencies)
	if carried != nil {
		s.graph.unlink(e, carried.dependencies)
		s.results--
	}
	if len(asked) == 0 {
		r.audience = EveryNode
	} else if s.chain.signatureCovers(e.resource.GroupResource(), asked) {
		r.audience = SameSignature
	}
	s.results++
	return r
}

// intern returns the entry's first value with this hash.
func (e *entry[T]) intern(value T, sum uint64) T {
	if first, ok := e.values[sum]; ok {
		return first
	}
	if e.values == nil {
		e.values = map[uint64]T{}
	}
	e.values[sum] = value
	return value
}

// drop removes those of an entry's results for which shouldDrop returns true.
func (s *Shared[T]) drop(e *entry[T], shouldDrop func([]nodeRead, *result[T]) bool) {
	empty := e.results.prune(make([]nodeRead, 0, 8), func(path []nodeRead, r *result[T]) bool {
		if !shouldDrop(path, r) {
			return false
		}
		// Without this result, nothing would notice a change to what its cached
		// step runs read, and its interned value would never be freed.
		s.stepCaches.evict(&e.steps)
		e.values = nil
		s.results--
		s.graph.unlink(e, r.dependencies)
		return true
	})
	if empty {
		delete(s.entries, e.source)
	}
}

// Forget drops an object's results.
func (s *Shared[T]) Forget(source *cache.Object) {
	if e := s.entries[source]; e != nil {
		s.drop(e, func([]nodeRead, *result[T]) bool { return true })
	}
}

// Mark starts a mark-and-sweep. Get every result that is still in use, then Sweep.
func (s *Shared[T]) Mark() { s.generation++ }

// Sweep drops the results that were not asked for since Mark.
func (s *Shared[T]) Sweep() {
	s.stepCaches.evictAll()
	for _, e := range s.entries {
		s.drop(e, func(_ []nodeRead, r *result[T]) bool { return r.generation != s.generation })
	}
}

// Report tells the chain's observer how often results were reused since the
// last call. Counting them one by one would cost more than reusing them.
func (s *Shared[T]) Report() {
	for i, n := range s.reuses {
		if n > 0 {
			s.chain.observe(Observation{Step: s.chain.steps[i].Name, Reused: n})
		}
	}
	clear(s.reuses)
}
