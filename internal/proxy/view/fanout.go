package view

import (
	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// changed is the cache's listener.
func (v *Views) changed(change cache.Change) {
	g := v.current.Load()
	if g == nil {
		return
	}
	defer g.shared.Report()

	v.selecting(change.Resource, change.Old, func(c *cohort) {
		if c.selector.Query.Matches(change.New) {
			c.before, _ = g.shared.General(change.Old, c.target())
			return
		}
		id := transport.IDOf(change.Key())
		for _, s := range c.members {
			s.stream.Set(id, nil)
		}
		c.unfiltered.Add(unfilteredSize(c.selector, change.Old))
	})
	stale := g.shared.Invalidate(change)
	if change.Resource == filter.Nodes() {
		v.retarget(g, change)
	}
	v.selecting(change.Resource, change.New, func(c *cohort) {
		c.update(g.shared, change.New)
		c.unfiltered.Add(unfilteredSize(c.selector, change.New))
	})
	v.reevaluate(g, &stale)
}

// update tells the members' streams about an object, unless it is clear that
// they would all keep what they have.
func (c *cohort) update(shared *filter.Shared[*result], o *cache.Object) {
	before := c.before
	c.before = nil
	r, general := shared.GetAll(c.key.query.Resource, o, c.target(), len(c.members))
	if !general {
		for _, s := range c.members {
			s.evaluate(shared, o)
		}
		return
	}
	wire := r.selectedBy(c.selector)
	if before != nil && before.selectedBy(c.selector).Serves(wire) {
		return
	}
	for _, s := range c.members {
		s.stream.Set(r.id, wire)
	}
}

// retarget follows a change to a Node object. A heartbeat changes nothing that
// the chain reads, and recomputes nothing.
func (v *Views) retarget(g *generation, change cache.Change) {
	n := v.nodes[change.Key().Name]
	if n == nil {
		return
	}
	old := n.target
	n.target = filter.NewTarget(old.Name(), change.New)
	n.setGroup(v.Ledger.Group(old.Name()))
	if !g.chain.Distinguishes(old, n.target) {
		return
	}
	v.garbage = true
	for s := range n.subscriptions {
		if !g.chain.AppliesTo(s.store.Resource().GroupResource()) {
			continue
		}
		v.regroup(g.chain, s)
		for _, o := range s.store.List(s.selector.Query) {
			s.evaluate(g.shared, o)
		}
	}
}

// reevaluate recomputes the results that read something which has changed.
func (v *Views) reevaluate(g *generation, stale *filter.Stale) {
	// A node that joins a group outdates every slice, but for that group alone, so
	// each cohort is searched once and not for each object.
	affected := map[*cohort][]*subscription{}
	for _, o := range stale.Objects {
		v.selecting(o.Resource, o.Object, func(c *cohort) {
			members, searched := affected[c]
			if !searched {
				for _, s := range c.members {
					if stale.Affects(s.node.target) {
						members = append(members, s)
					}
				}
				affected[c] = members
			}
			for _, s := range members {
				s.evaluate(g.shared, o.Object)
			}
		})
	}
}
