package filter

import (
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"edgeproxy.io/edgeproxy/pkg/cache"
)

// Snapshot is the cache as it was at one moment. Its methods answer as those of
// a resource's cache.Store did then.
type Snapshot interface {
	Get(resource schema.GroupVersionResource, key cache.Key) *cache.Object
	List(resource schema.GroupVersionResource, q cache.Query) []*cache.Object
	Names(resource schema.GroupVersionResource, label cache.LabelMatch) sets.Set[string]
}

// liveStores reads the cache as it is now.
type liveStores struct{ cache *cache.Cache }

func (l liveStores) Get(resource schema.GroupVersionResource, key cache.Key) *cache.Object {
	return l.cache.Store(resource).Get(key)
}

func (l liveStores) List(resource schema.GroupVersionResource, q cache.Query) []*cache.Object {
	return l.cache.Store(resource).List(q)
}

func (l liveStores) Names(resource schema.GroupVersionResource, label cache.LabelMatch) sets.Set[string] {
	return l.cache.Store(resource).Names(label)
}
