package view

import (
	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// Coverage is how one of a node's subscriptions stands to one object.
type Coverage struct {
	Query transport.Query
	// ByToken says that a pod, not the node, subscribed.
	ByToken bool
	transport.Delivery
}

// Coverage lists the node's subscriptions, in any version of the resource, whose
// namespace and name selectors admit an object.
func (v *Views) Coverage(name string, resource schema.GroupResource, key cache.Key) []Coverage {
	var found []Coverage
	v.Cache.Freeze(func() {
		n := v.nodes[name]
		if n == nil {
			return
		}
		for s := range n.subscriptions {
			q := s.selector.Query
			if s.store.Resource().GroupResource() == resource &&
				(q.Namespace == "" || q.Namespace == key.Namespace) && (q.Name == "" || q.Name == key.Name) {
				found = append(found, Coverage{s.stream.Query(), s.stream.Token() != "", s.stream.Delivery(transport.IDOf(key))})
			}
		}
	})
	return found
}
