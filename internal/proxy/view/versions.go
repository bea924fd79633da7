package view

import (
	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

func (v *Views) subscriptionsTo(node string, query transport.Query) []*subscription {
	return v.subscriptionsOf(node, func(s *subscription) bool { return s.stream.Query() == query })
}

// Subscribed reports whether a node has a subscription for a query.
func (v *Views) Subscribed(node string, query transport.Query) bool {
	return len(v.subscriptionsTo(node, query)) > 0
}

// Announce tells a node's subscriptions for a query that they have every change up to a
// version. The cache must have those changes.
func (v *Views) Announce(node string, query transport.Query, version uint64) {
	for _, s := range v.subscriptionsTo(node, query) {
		s.worker.do(func() { s.stream.Announce(version) })
	}
}

// Refresh sends a node the present version of an object, where only what the filters
// remove has changed since its copy.
func (v *Views) Refresh(node string, resource schema.GroupResource, key cache.Key) {
	selects := func(s *subscription) bool {
		return s.store.Resource().GroupResource() == resource && s.selector.Query.Matches(s.store.Get(key))
	}
	for _, s := range v.subscriptionsOf(node, selects) {
		w := s.worker
		w.do(func() {
			o := w.snapshot.Get(w.resource(), key)
			if !s.selector.Query.Matches(o) || !o.Whole() {
				return
			}
			r, _ := w.shared.Lookup(w.resource(), o, s.target.Target, 1)
			s.stream.Refresh(r.id, r.selectedBy(s.selector))
		})
	}
}
