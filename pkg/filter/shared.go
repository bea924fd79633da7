package filter

import (
	"slices"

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
	// dependencies are the facts that the cached results have read.
	dependencies map[resourceQuery][]*dependency[T]
	// labelKeys counts the queries in dependencies that select by each label key.
	labelKeys map[schema.GroupVersionResource]map[string]int

	stepCaches stepCaches
	reuses     []int  // by step, since the last Report
	generation uint32 // counts the calls of Mark
}

// Finish turns a new outcome into the value that Shared.Get returns, and its hash.
// One object's values with equal hashes are stored once. That is common: all
// groups with no endpoint in an EndpointSlice get the same copy of it.
type Finish[T any] func(resource schema.GroupVersionResource, source *cache.Object, outcome Outcome) (value T, sum uint64)

// entry has the results for one version of one object.
type entry[T any] struct {
	resource schema.GroupVersionResource
	source   *cache.Object
	results  decisionTree[result[T]]
	steps    stepCache
	// values has the distinct values by hash, if the results depend on the node.
	values map[uint64]T
}

type result[T any] struct {
	value        T
	dependencies []*dependency[T]
	applied      []*step
	audience     Audience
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

// dependency is a fact with the entries whose results have read it.
type dependency[T any] struct {
	fact
	dependents map[*entry[T]]int // how many of the entry's results read it
	changed    bool              // set by Invalidate, just before it drops those results
}

// NewShared shares the results of chain over c.
func NewShared[T any](chain *Chain, c *cache.Cache, finish Finish[T]) *Shared[T] {
	return &Shared[T]{
		chain: chain, cache: c, finish: finish,
		entries:      map[*cache.Object]*entry[T]{},
		dependencies: map[resourceQuery][]*dependency[T]{},
		labelKeys:    map[schema.GroupVersionResource]map[string]int{},
		reuses:       make([]int, len(chain.steps)),
	}
}

// ReadFrom makes filters read a snapshot in place of the cache's stores. It must
// include every change that has been passed to Advance, and by the next lookup
// every change that it includes must have been passed.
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
		if r := e.results.find(target); r != nil && r.audience != OneNode {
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
	if r == nil {
		r, reused = s.compute(e, target), 0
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

// compute runs the chain, and caches the result with its dependencies.
func (s *Shared[T]) compute(e *entry[T], target *Target) *result[T] {
	run := chainRun{Outcome: Outcome{Unchanged: true}}
	if s.chain.AppliesTo(e.resource.GroupResource()) {
		if e.steps.object == nil {
			e.steps.object = s.cache.Decode(e.source)
		}
		req := Request{Cache: s.cache, Resource: e.resource, Object: e.steps.object, Target: target, snapshot: s.snapshot}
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
	r := &result[T]{value: value, applied: run.applied}
	for _, f := range run.facts {
		d := s.dependencyOn(f)
		if !slices.Contains(r.dependencies, d) {
			d.dependents[e]++
			r.dependencies = append(r.dependencies, d)
		}
	}
	asked := e.results.insert(target, run.nodeReads, r)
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

// dependencyOn finds or adds the dependency on a fact.
func (s *Shared[T]) dependencyOn(f fact) *dependency[T] {
	facts := s.dependencies[f.resourceQuery]
	for _, d := range facts {
		if d.kind == f.kind && d.key == f.key {
			return d
		}
	}
	if facts == nil {
		s.countLabelKey(f.resourceQuery, 1)
	}
	d := &dependency[T]{fact: f, dependents: map[*entry[T]]int{}}
	s.dependencies[f.resourceQuery] = append(facts, d)
	return d
}

func (s *Shared[T]) countLabelKey(q resourceQuery, delta int) {
	key := q.query.Label.Key
	if key == "" {
		return
	}
	if s.labelKeys[q.resource] == nil {
		s.labelKeys[q.resource] = map[string]int{}
	}
	keys := s.labelKeys[q.resource]
	keys[key] += delta
	if keys[key] == 0 {
		delete(keys, key)
	}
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
		for _, d := range r.dependencies {
			s.removeDependent(d, e)
		}
		return true
	})
	if empty {
		delete(s.entries, e.source)
	}
}

func (s *Shared[T]) removeDependent(d *dependency[T], e *entry[T]) {
	d.dependents[e]--
	if d.dependents[e] == 0 {
		delete(d.dependents, e)
	}
	if len(d.dependents) > 0 {
		return
	}
	rest := slices.DeleteFunc(s.dependencies[d.resourceQuery], func(other *dependency[T]) bool { return other == d })
	if len(rest) > 0 {
		s.dependencies[d.resourceQuery] = rest
		return
	}
	delete(s.dependencies, d.resourceQuery)
	s.countLabelKey(d.resourceQuery, -1)
}

// Forget drops an object's results.
func (s *Shared[T]) Forget(source *cache.Object) {
	if e := s.entries[source]; e != nil {
		s.drop(e, func([]nodeRead, *result[T]) bool { return true })
	}
}

// Advance is Invalidate, but results of c.Old that the change cannot alter, apart
// from bookkeeping, may be carried over to c.New. If concerns is nil, every node
// must look c.New up, and otherwise only those for which it is true.
func (s *Shared[T]) Advance(c cache.Change) (stale Stale, concerns func(*Target) bool) {
	return s.Invalidate(c), nil
}

// Invalidate drops the results that read something which the change alters, and
// returns them. It drops those of the changed object too, but does not list them.
func (s *Shared[T]) Invalidate(c cache.Change) Stale {
	s.Forget(c.Old)

	var dependents map[*entry[T]]bool
	keys := s.labelKeys[c.Resource]
	for _, q := range append(queriesMatching(c.Resource, c.Old, keys), queriesMatching(c.Resource, c.New, keys)...) {
		for _, d := range s.dependencies[q] {
			if d.changed || !d.changedBy(c) {
				continue
			}
			// The flag needs no reset: d goes when its last result is dropped below.
			d.changed = true
			if dependents == nil {
				dependents = map[*entry[T]]bool{}
			}
			for e := range d.dependents {
				dependents[e] = true
			}
		}
	}

	var stale Stale
	for e := range dependents {
		stale.Objects = append(stale.Objects, StaleObject{e.resource, e.source})
		s.drop(e, func(path []nodeRead, r *result[T]) bool {
			outdated := slices.ContainsFunc(r.dependencies, func(d *dependency[T]) bool { return d.changed })
			if outdated {
				stale.add(path)
			}
			return outdated
		})
	}
	return stale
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
