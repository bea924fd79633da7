package view

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// audienceTest says whether a node's result may have changed. Nil stands for all nodes.
type audienceTest func(*filter.Target) bool

// apply brings the views up to date with the changes that led to the snapshot.
func (w *worker) apply(changes []*queued) {
	// All that is outdated goes before anything is computed, so nothing is computed twice.
	concerns, stale := make([]audienceTest, len(changes)), make([]filter.Stale, len(changes))
	for i, change := range changes {
		stale[i], concerns[i] = w.shared.Advance(change.Change)
		if w.nextShared != nil {
			w.nextShared.Advance(change.Change)
		}
	}
	// A result for a node's former labels, or for its new ones before the change, belongs
	// to no moment of the cluster. It may lack the node's own endpoints, say.
	moving := w.retarget(changes)
	for _, s := range moving {
		defer s.stream.Suspend()()
	}
	for i, change := range changes {
		if change.Resource == w.resource() {
			w.objectChanged(change, concerns[i])
			w.catalog.Flush()
		}
	}
	for _, s := range moving {
		w.rejoin(s)
	}
	for i := range stale {
		for _, outdated := range stale[i].Objects {
			o := w.snapshot.Get(w.resource(), outdated.Object.Key())
			w.forEachSelection(o, func(sel *selection) { w.evaluate(sel, o, nil, stale[i].Affects) })
		}
	}
}

func (w *worker) objectChanged(change *queued, concerns audienceTest) {
	w.forEachSelection(change.Old, func(sel *selection) {
		size := unfilteredSize(sel.selector, change.Old)
		sel.objects, sel.plainSize = sel.objects-1, sel.plainSize-size
		if !sel.selector.Query.Matches(change.New) {
			sel.setForAll(change.Key(), update{id: transport.IDOf(change.Key()), version: &change.Version})
			sel.unfiltered.Add(size)
		}
	})
	w.forEachSelection(change.New, func(sel *selection) {
		w.evaluate(sel, change.New, &change.Version, concerns)
		size := unfilteredSize(sel.selector, change.New)
		sel.objects, sel.plainSize = sel.objects+1, sel.plainSize+size
		if size > 0 {
			sel.unfiltered.Add(size + int64(change.mergedBytes))
		}
	})
	if change.New == nil {
		w.shared.Forget(change.Old) // its last state may have been looked up just now
	}
}

// retarget follows the changes to Node objects, and returns the subscriptions that must
// find their cohorts again. A heartbeat changes nothing that the chain reads, and moves none.
func (w *worker) retarget(changes []*queued) (moving []*subscription) {
	for _, change := range changes {
		name := change.Key().Name
		t := w.nodes[name]
		if change.Resource != filter.Nodes() || t == nil {
			continue
		}
		old := t.Target
		t.Target = w.readTarget(name)
		if w.chain.chain.Distinguishes(old, t.Target) {
			moving = append(moving, t.subscriptions...)
		}
	}
	return moving
}

// update is what a view is to have under an ID. version is set if the object's own change is the cause.
type update struct {
	id      transport.ID
	object  *transport.Object
	version *uint64
}

func (u update) applyTo(view *transport.View) {
	if u.object == nil && u.version != nil {
		view.Remove(u.id, *u.version)
	} else {
		view.Set(u.id, u.object)
	}
}

// evaluate gives a selection's views their results for an object. An object that moves
// between layers is set in the new before it leaves the old, so no node sees another's.
func (w *worker) evaluate(sel *selection, o *cache.Object, version *uint64, concerns audienceTest) {
	key, wasDependent := o.Key(), sel.dependent.Has(o.Key())
	for _, c := range sel.cohorts {
		if wasDependent && concerns != nil && !c.concerned(key, concerns) {
			continue
		}
		r, audience := w.shared.Lookup(w.resource(), o, c.target, len(c.members))
		if audience == filter.EveryNode {
			if others := sel.members - len(c.members); others > 0 {
				w.shared.Lookup(w.resource(), o, c.target, others) // counts their reuse
			}
			sel.setForAll(key, update{r.id, r.selectedBy(sel.selector), version})
			return
		}
		w.setForCohort(c, o, r, audience, version)
	}
	if !wasDependent {
		sel.dependent = with(sel.dependent, key)
		sel.view.Set(transport.IDOf(key), nil)
	}
}

func with(keys sets.Set[cache.Key], key cache.Key) sets.Set[cache.Key] {
	if keys == nil {
		return sets.New(key)
	}
	return keys.Insert(key)
}

func (c *cohort) concerned(key cache.Key, concerns audienceTest) bool {
	return concerns(c.target) ||
		c.personal.Has(key) && slices.ContainsFunc(c.members, func(s *subscription) bool { return concerns(s.target.Target) })
}

func (sel *selection) setForAll(key cache.Key, u update) {
	u.applyTo(sel.view)
	if !sel.dependent.Has(key) {
		return
	}
	for _, c := range sel.cohorts {
		c.setForAll(key, u)
		c.view.Inherit(u.id)
	}
	sel.dependent.Delete(key)
}

func (c *cohort) setForAll(key cache.Key, u update) {
	u.applyTo(c.view)
	if !c.personal.Has(key) {
		return
	}
	for _, s := range c.members {
		u.applyTo(s.view)
		s.view.Inherit(u.id)
	}
	c.personal.Delete(key)
}

// setForCohort takes the result for the cohort's own target.
func (w *worker) setForCohort(c *cohort, o *cache.Object, r *result, audience filter.Audience, version *uint64) {
	if audience != filter.OneNode {
		c.setForAll(o.Key(), update{r.id, r.selectedBy(c.selection.selector), version})
		return
	}
	for _, s := range c.members {
		w.evaluatePersonal(s, o, version)
	}
	c.personal = with(c.personal, o.Key())
	c.view.Set(r.id, nil)
}

func (w *worker) evaluatePersonal(s *subscription, o *cache.Object, version *uint64) {
	r, _ := w.shared.Lookup(w.resource(), o, s.target.Target, 1)
	update{r.id, r.selectedBy(s.selector), version}.applyTo(s.view)
}
