package view

import (
	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// onChange brings every stream up to date with one change. The cache calls it under its lock.
func (v *Views) onChange(change cache.Change) {
	cs := v.current.Load()
	if cs == nil {
		return
	}
	defer cs.shared.Report()
	v.tombstones.note(change)

	// Before the old results are dropped, each cohort notes its own, or loses the object.
	v.forEachCohort(change.Resource, change.Old, func(c *cohort) {
		if c.selector.Query.Matches(change.New) {
			c.previous, _ = cs.shared.General(change.Old, c.anyTarget())
			return
		}
		id := transport.IDOf(change.Key())
		for _, s := range c.members {
			s.stream.Remove(id, change.Version)
		}
		c.unfiltered.Add(unfilteredSize(c.selector, change.Old))
	})
	stale := cs.shared.Invalidate(change)
	if change.Resource == filter.Nodes() {
		v.nodeChanged(cs, change)
	}
	v.forEachCohort(change.Resource, change.New, func(c *cohort) {
		c.update(cs.shared, change.New)
		c.unfiltered.Add(unfilteredSize(c.selector, change.New))
	})
	v.evaluateStale(cs, &stale)
}

// update tells the members' streams about an object, unless it is clear that
// they would all keep what they have.
func (c *cohort) update(shared *filter.Shared[*result], o *cache.Object) {
	previous := c.previous
	c.previous = nil
	r, general := shared.GetAll(c.key.query.Resource, o, c.anyTarget(), len(c.members))
	if !general { // a filter read something of the node on which the members may differ
		for _, s := range c.members {
			own := shared.Get(c.key.query.Resource, o, s.node.target)
			s.deliver(own.id, own.selectedBy(c.selector), o.Version())
		}
		return
	}
	object := r.selectedBy(c.selector)
	if previous != nil && previous.selectedBy(c.selector).Serves(object) {
		return // the change was filtered out
	}
	for _, s := range c.members {
		s.deliver(r.id, object, o.Version())
	}
}

// deliver tells the stream what an object's own change, at a version, has made of it.
func (s *subscription) deliver(id transport.ID, object *transport.Object, version uint64) {
	if object == nil {
		s.stream.Remove(id, version)
	} else {
		s.stream.Set(id, object)
	}
}

// nodeChanged follows a change to a Node object. A heartbeat changes nothing that
// the chain reads, and recomputes nothing.
func (v *Views) nodeChanged(cs *chainState, change cache.Change) {
	n := v.nodes[change.Key().Name]
	if n == nil {
		return
	}
	old := n.target
	n.target = filter.NewTarget(old.Name(), change.New)
	n.setGroup(v.Ledger.Group(old.Name()))
	if !cs.chain.Distinguishes(old, n.target) {
		return
	}
	v.needsCollect.Store(true)
	for s := range n.subscriptions {
		if !cs.chain.AppliesTo(s.store.Resource().GroupResource()) {
			continue
		}
		v.joinCohort(cs.chain, s)
		cs.sendSettings(s)
		for _, o := range s.store.List(s.selector.Query) {
			s.evaluate(cs.shared, o)
		}
	}
}

// evaluateStale recomputes the results of other objects, whose filters read the one that changed.
func (v *Views) evaluateStale(cs *chainState, stale *filter.Stale) {
	// A node that joins a group outdates every EndpointSlice, but for that group alone, so
	// each cohort is searched once and not for each object.
	affected := map[*cohort][]*subscription{}
	for _, o := range stale.Objects {
		v.forEachCohort(o.Resource, o.Object, func(c *cohort) {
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
				s.evaluate(cs.shared, o.Object)
			}
		})
	}
}
