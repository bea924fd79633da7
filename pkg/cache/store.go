package cache

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Store holds the objects of one resource.
type Store struct {
	cache    *Cache
	resource schema.GroupVersionResource
	progress progress
	sparse   *sparse // nil if every object is whole

	// Guarded by cache.mu.
	users int
	idle  *time.Timer
	stop  context.CancelFunc

	mu      sync.RWMutex
	objects map[Key]*Object
	indexes map[indexKey]*index
}

// Resource returns the resource that the store holds.
func (s *Store) Resource() schema.GroupVersionResource { return s.resource }

// Len counts the objects.
func (s *Store) Len() int {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return len(s.objects)
}

// Get returns an object, or nil.
func (s *Store) Get(key Key) *Object {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.objects[key]
}

// List returns the objects that match q, sorted by namespace and name.
func (s *Store) List(q Query) []*Object {
	var found []*Object
	search := func(candidates map[Key]*Object) {
		for _, o := range candidates {
			if q.Matches(o) {
				found = append(found, o)
			}
		}
	}
	if key, value, indexed := q.index(); indexed {
		s.withIndex(key, func(ix *index) { search(ix.buckets[value]) })
	} else {
		s.mu.RLock()
		search(s.objects)
		s.mu.RUnlock()
	}
	slices.SortFunc(found, func(a, b *Object) int {
		return cmp.Or(cmp.Compare(a.key.Namespace, b.key.Namespace), cmp.Compare(a.key.Name, b.key.Name))
	})
	return found
}

// all returns the objects in no order.
func (s *Store) all() []*Object {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.AppendSeq(make([]*Object, 0, len(s.objects)), maps.Values(s.objects))
}

// Names returns the names of the objects, in any namespace, that match a label.
// The set is shared and must not be changed.
func (s *Store) Names(label LabelMatch) (names sets.Set[string]) {
	key, value, _ := Query{Label: label}.index()
	s.withIndex(key, func(ix *index) { names = ix.namesOf(value) })
	return names
}

// withIndex builds an index at its first use; from then on apply maintains it.
func (s *Store) withIndex(key indexKey, f func(*index)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	ix := s.indexes[key]
	if ix == nil {
		ix = &index{key: key, buckets: map[string]map[Key]*Object{}, names: map[string]sets.Set[string]{}}
		for _, o := range s.objects {
			ix.update(nil, o)
		}
		s.indexes[key] = ix
	}
	f(ix)
}

// Put stores an object in a cache that has no cluster. The cache keeps u.
func (s *Store) Put(u *unstructured.Unstructured) error {
	o, err := NewObject(u)
	if err != nil {
		return err
	}
	s.put(o, u)
	return nil
}

// put stores o, of which u is the decoded form.
func (s *Store) put(o *Object, u *unstructured.Unstructured) {
	if s.wantsBody(o) {
		s.cache.decoded.add(o, u)
	}
	s.apply(o.key, o, o.version)
}

// Delete removes an object from a cache that has no cluster.
func (s *Store) Delete(key Key) { s.apply(key, nil, 0) }

// apply stores next, or deletes the object if next is nil, and tells the
// listeners. version is that of the event, or 0 within a list.
func (s *Store) apply(key Key, next *Object, version uint64) {
	s.cache.Freeze(func() {
		old, next, changed := s.exchange(key, next)
		if !changed {
			return
		}
		s.progress.changed(version)
		// A retired store may still be finishing an event beside its successor.
		if s.cache.Store(s.resource) == s {
			for _, listener := range s.cache.listeners {
				(*listener)(Change{Resource: s.resource, Old: old, New: next, Version: version})
			}
		}
		s.progress.reported(version)
		if old != nil {
			s.cache.decoded.remove(old)
		}
	})
}

// exchange stores next, or its stub if nobody wants its body. It returns what the store held
// and now holds, and whether they differ by more than having a body.
func (s *Store) exchange(key Key, next *Object) (old, stored *Object, changed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	old = s.objects[key]
	wanted := next == nil || s.wantsBody(next)
	if !wanted {
		next = next.stub()
	}
	onlyBody := old.sameWrite(next) && old.Whole() != next.Whole()
	if old.Equal(next) || onlyBody && wanted && old.Whole() {
		return old, old, false
	}
	s.set(key, old, next)
	return old, next, !onlyBody
}

// set needs the lock.
func (s *Store) set(key Key, old, next *Object) {
	if next == nil {
		delete(s.objects, key)
	} else {
		s.objects[key] = next
	}
	for _, ix := range s.indexes {
		ix.update(old, next)
	}
}

// replace makes the store hold exactly objects, which were listed at version.
func (s *Store) replace(objects []*Object, version uint64) {
	s.progress.listing(version)
	// In the order in which they were written, as a watch would have told.
	slices.SortFunc(objects, func(a, b *Object) int { return cmp.Compare(a.version, b.version) })
	listed := make(sets.Set[Key], len(objects))
	for _, o := range objects {
		listed.Insert(o.key)
		s.apply(o.key, o, 0)
	}
	for _, o := range s.List(Query{}) {
		if !listed.Has(o.key) {
			s.apply(o.key, nil, 0)
		}
	}
}
