package store

import (
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/pkg/transport"
)

// upToDate reports whether the collection hears of the cluster's changes as they happen.
func (c *Collection) upToDate() bool {
	return c.store.link == online && c.syncedSinceStart && c.failure == nil
}

// QueryUpToDate reports whether an owner's collection for a query follows the cluster.
func (s *Store) QueryUpToDate(owner string, query transport.Query) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.collections[collectionKey{owner, query}]
	return c != nil && c.upToDate()
}

// ObjectUpToDate reports whether a collection that follows the cluster has an
// object, or shows that it does not exist.
func (s *Store) ObjectUpToDate(owner string, resource schema.GroupVersionResource, key types.NamespacedName) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.collections {
		if c.key.Owner == owner && c.key.Query.Resource == resource && c.upToDate() && (c.items.Contains(key) || c.covers(key)) {
			return true
		}
	}
	return false
}
