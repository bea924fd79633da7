package view

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"edgeproxy.io/edgeproxy/pkg/cache"
)

// snapshot is the cache as it was when a worker last took its queue: the present one, with
// the queued changes undone. So filters see one moment however long they run, and the cache
// goes on meanwhile. It is a filter.Snapshot.
//
// Each method reads the store first. Whatever change it has seen there is in the queue by
// the time it gets the cache's lock.
type snapshot struct {
	cache *cache.Cache
	own   *cache.Store
	queue *queue
	// names has the sets that had to be corrected, until the snapshot moves on.
	names map[namesKey]sets.Set[string]
}

type namesKey struct {
	resource schema.GroupVersionResource
	label    cache.LabelMatch
}

func (s *snapshot) store(resource schema.GroupVersionResource) *cache.Store {
	if resource == s.own.Resource() {
		return s.own
	}
	return s.cache.Store(resource)
}

func (s *snapshot) Get(resource schema.GroupVersionResource, key cache.Key) *cache.Object {
	o := s.store(resource).Get(key)
	s.cache.Freeze(func() {
		if changed := s.queue.objects[resource][key]; changed != nil {
			o = changed.before
		}
	})
	return o
}

func (s *snapshot) List(resource schema.GroupVersionResource, q cache.Query) []*cache.Object {
	objects, restored := s.store(resource).List(q), false
	s.cache.Freeze(func() {
		changed := s.queue.objects[resource]
		if len(changed) == 0 {
			return
		}
		objects = slices.DeleteFunc(objects, func(o *cache.Object) bool { return changed[o.Key()] != nil })
		for _, o := range changed {
			if q.Matches(o.before) {
				objects, restored = append(objects, o.before), true
			}
		}
	})
	if restored {
		slices.SortFunc(objects, func(a, b *cache.Object) int {
			return cmp.Or(cmp.Compare(a.Key().Namespace, b.Key().Namespace), cmp.Compare(a.Key().Name, b.Key().Name))
		})
	}
	return objects
}

func (s *snapshot) Names(resource schema.GroupVersionResource, label cache.LabelMatch) sets.Set[string] {
	key := namesKey{resource, label}
	if names, known := s.names[key]; known {
		return names
	}
	names, current := s.store(resource).Names(label), false
	s.cache.Freeze(func() { current = len(s.queue.objects[resource]) == 0 })
	if current {
		return names
	}
	names = sets.New[string]()
	for _, o := range s.List(resource, cache.Query{Label: label}) {
		names.Insert(o.Key().Name)
	}
	if s.names == nil {
		s.names = map[namesKey]sets.Set[string]{}
	}
	s.names[key] = names
	return names
}
