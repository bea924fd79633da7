package filter

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/pkg/cache"
)

// Shared runs a chain once for each object and distinct set of answers about
// the node, and keeps the results until something that they read changes. T is
// the form in which the caller keeps a result.
//
// Call its methods only while the cache is frozen, and pass it every change.
type Shared[T any] struct {
	chain  *Chain
	cache  *cache.Cache
	finish Finish[T]

	entries map[*cache.Object]*entry[T]
	results int
	// watched holds the facts that results have read, and labelKeys counts the
	// keys in its subjects' label matches.
	watched   map[subject][]*watchedFact[T]
	labelKeys map[schema.GroupVersionResource]map[string]int

	memos  memos
	reuses []int // by step, since the last Report
	epoch  uint32
}

// Finish turns a new outcome into what Shared.Get returns. Of one object's values
// with equal sums only the first is kept: many groups get the same copy of a
// slice in which they have no endpoint, or of an object that a rule leaves alone.
type Finish[T any] func(resource schema.GroupVersionResource, source *cache.Object, outcome Outcome) (value T, sum uint64)

// entry holds the results for one version of one object.
type entry[T any] struct {
	resource schema.GroupVersionResource
	source   *cache.Object
	results  tree[result[T]]
	memo     memo
	// values holds the results' values by sum, where results differ between nodes.
	values map[uint64]T
}

type result[T any] struct {
	value   T
	facts   []*watchedFact[T]
	applied []*step
	// general says that it holds for every node of the same signature.
	general bool
	epoch   uint32 // of its last use
}

type watchedFact[T any] struct {
	fact
	readers map[*entry[T]]int // how many of the entry's results read it
	altered bool
}

// NewShared shares the results of chain over c.
func NewShared[T any](chain *Chain, c *cache.Cache, finish Finish[T]) *Shared[T] {
	return &Shared[T]{
		chain: chain, cache: c, finish: finish,
		entries:   map[*cache.Object]*entry[T]{},
		watched:   map[subject][]*watchedFact[T]{},
		labelKeys: map[schema.GroupVersionResource]map[string]int{},
		reuses:    make([]int, len(chain.steps)),
	}
}

// Len counts the results that are kept.
func (s *Shared[T]) Len() int { return s.results }

// Get returns a node's result for an object that is in the cache.
func (s *Shared[T]) Get(resource schema.GroupVersionResource, source *cache.Object, target *Target) T {
	value, _ := s.GetAll(resource, source, target, 1)
	return value
}

// General returns a result that is already known, and that holds for every node
// with the target's Chain.Signature.
func (s *Shared[T]) General(source *cache.Object, target *Target) (value T, ok bool) {
	if e := s.entries[source]; e != nil {
		if r := e.results.find(target); r != nil && r.general {
			return r.value, true
		}
	}
	return value, false
}

// GetAll is Get for a number of nodes with the target's Chain.Signature. If the
// result is not general it is the target's alone, and each of the others needs a Get.
func (s *Shared[T]) GetAll(resource schema.GroupVersionResource, source *cache.Object, target *Target, nodes int) (value T, general bool) {
	e := s.entries[source]
	if e == nil {
		e = &entry[T]{resource: resource, source: source}
		s.entries[source] = e
	}
	r, reused := e.results.find(target), 1
	if r == nil {
		r, reused = s.compute(e, target), 0
	}
	if r.general {
		reused += nodes - 1
	}
	for _, step := range r.applied {
		s.reuses[step.index] += reused
	}
	r.epoch = s.epoch
	return r.value, r.general
}

func (s *Shared[T]) compute(e *entry[T], target *Target) *result[T] {
	run := chainRun{Outcome: Outcome{Unchanged: true}}
	if s.chain.AppliesTo(e.resource.GroupResource()) {
		if e.memo.object == nil {
			e.memo.object = s.cache.Decode(e.source)
		}
		req := Request{Cache: s.cache, Resource: e.resource, Object: e.memo.object, Target: target}
		if run = s.chain.run(req, &e.memo); run.watchOnly && run.Object != nil {
			req.Direct = true
			direct := s.chain.run(req, &e.memo)
			run.Direct = direct.Object
			run.merge(direct.reads)
		}
		if len(run.path) > 0 {
			s.memos.keep(&e.memo, len(e.source.JSON()))
		} else {
			s.memos.empty(&e.memo) // every node has this one result
		}
	}
	value, sum := s.finish(e.resource, e.source, run.Outcome)
	if len(run.path) > 0 {
		value = e.intern(value, sum)
	}
	r := &result[T]{value: value, applied: run.applied}
	for _, f := range run.facts {
		if w := s.watch(f); !slices.Contains(r.facts, w) {
			w.readers[e]++
			r.facts = append(r.facts, w)
		}
	}
	r.general = s.chain.signatureAnswers(e.resource.GroupResource(), e.results.insert(target, run.path, r))
	s.results++
	return r
}

func (e *entry[T]) intern(value T, sum uint64) T {
	if kept, ok := e.values[sum]; ok {
		return kept
	}
	if e.values == nil {
		e.values = map[uint64]T{}
	}
	e.values[sum] = value
	return value
}

func (s *Shared[T]) watch(f fact) *watchedFact[T] {
	facts := s.watched[f.subject]
	for _, w := range facts {
		if w.kind == f.kind && w.key == f.key {
			return w
		}
	}
	if facts == nil {
		s.countLabelKey(f.subject, 1)
	}
	w := &watchedFact[T]{fact: f, readers: map[*entry[T]]int{}}
	s.watched[f.subject] = append(facts, w)
	return w
}

func (s *Shared[T]) countLabelKey(sub subject, delta int) {
	key := sub.query.Label.Key
	if key == "" {
		return
	}
	if s.labelKeys[sub.resource] == nil {
		s.labelKeys[sub.resource] = map[string]int{}
	}
	keys := s.labelKeys[sub.resource]
	if keys[key] += delta; keys[key] == 0 {
		delete(keys, key)
	}
}

// drop forgets the results of an entry that pick chooses.
func (s *Shared[T]) drop(e *entry[T], pick func([]exchange, *result[T]) bool) {
	empty := e.results.prune(make([]exchange, 0, 8), func(path []exchange, r *result[T]) bool {
		if !pick(path, r) {
			return false
		}
		// The steps' runs are valid only while a result watches their facts, and the
		// values must not outlive their results.
		s.memos.empty(&e.memo)
		e.values = nil
		s.results--
		for _, w := range r.facts {
			s.unwatch(w, e)
		}
		return true
	})
	if empty {
		delete(s.entries, e.source)
	}
}

func (s *Shared[T]) unwatch(w *watchedFact[T], e *entry[T]) {
	if w.readers[e]--; w.readers[e] == 0 {
		delete(w.readers, e)
	}
	if len(w.readers) > 0 {
		return
	}
	if rest := slices.DeleteFunc(s.watched[w.subject], func(other *watchedFact[T]) bool { return other == w }); len(rest) > 0 {
		s.watched[w.subject] = rest
		return
	}
	delete(s.watched, w.subject)
	s.countLabelKey(w.subject, -1)
}

// Invalidate forgets the results that a change outdates. Those of the changed
// object itself are forgotten too, but not listed in the answer.
func (s *Shared[T]) Invalidate(c cache.Change) Stale {
	if e := s.entries[c.Old]; e != nil {
		s.drop(e, func([]exchange, *result[T]) bool { return true })
	}

	var readers map[*entry[T]]bool
	keys := s.labelKeys[c.Resource]
	for _, sub := range append(subjectsOf(c.Resource, c.Old, keys), subjectsOf(c.Resource, c.New, keys)...) {
		for _, w := range s.watched[sub] {
			if w.altered || !w.alteredBy(c) {
				continue
			}
			// It loses every reader below, and is forgotten with the last.
			w.altered = true
			if readers == nil {
				readers = map[*entry[T]]bool{}
			}
			for e := range w.readers {
				readers[e] = true
			}
		}
	}

	var stale Stale
	for e := range readers {
		stale.Objects = append(stale.Objects, StaleObject{e.resource, e.source})
		s.drop(e, func(path []exchange, r *result[T]) bool {
			outdated := slices.ContainsFunc(r.facts, func(w *watchedFact[T]) bool { return w.altered })
			if outdated {
				stale.addPath(path)
			}
			return outdated
		})
	}
	return stale
}

// Mark starts a collection. Get every result that is still in use, then Sweep.
func (s *Shared[T]) Mark() { s.epoch++ }

// Sweep forgets the results that were not asked for since Mark.
func (s *Shared[T]) Sweep() {
	s.memos.emptyAll()
	for _, e := range s.entries {
		s.drop(e, func(_ []exchange, r *result[T]) bool { return r.epoch != s.epoch })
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
