package view

import (
	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// indexKey files a subscription under the narrowest thing that it selects, so
// that a pod's change meets only the subscriptions of the pod's node.
type indexKey struct {
	resource schema.GroupVersionResource
	query    cache.Query // with one field at most
}

func indexKeyOf(resource schema.GroupVersionResource, q cache.Query) indexKey {
	switch {
	case q.NodeName != "":
		return indexKey{resource, cache.Query{NodeName: q.NodeName}}
	case q.Name != "":
		return indexKey{resource, cache.Query{Name: q.Name}}
	default:
		return indexKey{resource, cache.Query{Namespace: q.Namespace}}
	}
}

// subscribers calls f for each subscription whose indexed selectors match o.
func (v *Views) subscribers(resource schema.GroupVersionResource, o *cache.Object, f func(*subscription)) {
	key := o.Key()
	for i, q := range []cache.Query{{}, {Namespace: key.Namespace}, {Name: key.Name}, {NodeName: o.NodeName()}} {
		if i > 0 && q == (cache.Query{}) {
			continue
		}
		for s := range v.index[indexKey{resource, q}] {
			if s.selector.Query.Matches(o) {
				f(s)
			}
		}
	}
}

// changed is the cache's listener.
func (v *Views) changed(c cache.Change) {
	g := v.current.Load()
	if g == nil {
		return
	}
	defer g.shared.Report()
	stale := g.shared.Invalidate(c)
	if c.Resource == filter.Nodes() {
		v.retarget(g, c)
	}

	if c.Old != nil && (c.New == nil || c.New.NodeName() != c.Old.NodeName()) {
		id := transport.IDOf(c.Key())
		v.subscribers(c.Resource, c.Old, func(s *subscription) {
			if !s.selector.Query.Matches(c.New) {
				s.stream.Set(id, nil)
				s.countUnfiltered(c.Old)
			}
		})
	}
	if c.New != nil {
		v.subscribers(c.Resource, c.New, func(s *subscription) {
			s.evaluate(g.shared, c.New)
			s.countUnfiltered(c.New)
		})
	}
	v.reevaluate(g, &stale)
}

// retarget follows a change to a Node object. A heartbeat changes nothing that
// the chain reads, and ends here.
func (v *Views) retarget(g *generation, c cache.Change) {
	n := v.nodes[c.Key().Name]
	if n == nil {
		return
	}
	old := n.target
	n.target = filter.NewTarget(old.Name(), c.New)
	if !g.chain.Distinguishes(old, n.target) {
		return
	}
	v.garbage = true
	for s := range n.subscriptions {
		if g.chain.AppliesTo(s.store.Resource().GroupResource()) {
			for _, o := range s.store.List(s.selector.Query) {
				s.evaluate(g.shared, o)
			}
		}
	}
}

// reevaluate recomputes the results that read something which has changed.
func (v *Views) reevaluate(g *generation, stale *filter.Stale) {
	// A node that joins a group outdates every slice, but for that group alone.
	// Finding its members once beats asking all nodes about each slice.
	const manyObjects = 8
	var few []*subscription
	narrowed := false
	if len(stale.Objects) >= manyObjects {
		few, narrowed = v.affected(stale)
	}
	for _, o := range stale.Objects {
		if !narrowed {
			v.subscribers(o.Resource, o.Object, func(s *subscription) {
				if stale.Affects(s.node.target) {
					s.evaluate(g.shared, o.Object)
				}
			})
			continue
		}
		for _, s := range few {
			if s.store.Resource() == o.Resource && s.selector.Query.Matches(o.Object) {
				s.evaluate(g.shared, o.Object)
			}
		}
	}
}

// affected returns the subscriptions that stale may concern, if they are few.
func (v *Views) affected(stale *filter.Stale) (few []*subscription, ok bool) {
	const limit = 512
	resources := map[schema.GroupVersionResource]bool{}
	for _, o := range stale.Objects {
		resources[o.Resource] = true
	}
	for _, n := range v.nodes {
		if !stale.Affects(n.target) {
			continue
		}
		for s := range n.subscriptions {
			if resources[s.store.Resource()] {
				few = append(few, s)
			}
		}
		if len(few) > limit {
			return nil, false
		}
	}
	return few, true
}
