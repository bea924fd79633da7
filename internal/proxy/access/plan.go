package access

import (
	"container/heap"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"edgeproxy.io/edgeproxy/pkg/cache"
)

// takeDue returns the grantees that have a grant which was last checked at stale or before. It needs the lock.
func (c *Checker) takeDue(stale time.Time) (due []*grantee) {
	for len(c.schedule) > 0 && !c.schedule[0].oldest.After(stale) {
		due = append(due, heap.Pop(&c.schedule).(*grantee))
	}
	return due
}

// plan queues a grantee's rechecks, forgets its unused grants, and puts it back on the schedule.
func (c *Checker) plan(e *grantee, stale time.Time) {
	c.mu.Lock()
	departed, proven := e.departed, c.proof.store
	e.departed = nil
	podGrantDue := slices.ContainsFunc(e.grants, func(g *grant) bool { return g.followsPods && g.idle() && !g.checked.After(stale) })
	c.mu.Unlock()

	// The cache's listener waits for the lock, so pods are read without it.
	var used, released, vouchedFor sets.Set[reference]
	if podGrantDue && proven != nil || len(departed) > 0 {
		if pods := c.followingPods(); pods != nil {
			used = referencesOf(pods.List(cache.Query{NodeName: e.caller.Node}))
			if pods == proven {
				vouchedFor = used
			}
		}
		released = referencesOf(departed).Difference(used)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	for _, g := range e.grants {
		if g.followsPods && released.Has(g.reference()) {
			g.checked, g.vouched = time.Time{}, false
		}
	}
	c.remove(e, func(g *grant) bool { return len(g.users) == 0 && !g.queued && !g.checked.After(stale) })
	c.enqueue(e, stale, vouchedFor)
	for _, g := range e.grants {
		if !g.queued {
			c.schedule.include(e, g.checked)
		}
	}
}

// idle reports whether a grant is in use, and not yet part of a round.
func (g *grant) idle() bool { return len(g.users) > 0 && !g.queued }

// enqueue makes a round of the grants that are due. It needs the lock.
func (c *Checker) enqueue(e *grantee, stale time.Time, vouchedFor sets.Set[reference]) {
	due := func(g *grant) bool { return !g.checked.After(stale) }
	var rechecks, retries []task
	var fresh []*grant
	var byResource [2][]*grant // those that pods vouch for: of Secrets, and of ConfigMaps
	for _, g := range e.grants {
		switch {
		case !g.idle():
		case g.failing:
			if due(g) {
				retries = append(retries, task{grant: g})
			}
		case g.followsPods && vouchedFor.Has(g.reference()):
			kind := g.reference().kind
			byResource[kind] = append(byResource[kind], g)
		case due(g):
			rechecks = append(rechecks, task{grant: g})
		default:
			fresh = append(fresh, g)
		}
	}
	// A token's grants are kept in step, so that they share one TokenReview.
	if e.caller.Token != "" && len(rechecks) > 0 {
		for _, g := range fresh {
			rechecks = append(rechecks, task{grant: g})
		}
	}
	for _, alike := range byResource {
		if slices.ContainsFunc(alike, due) {
			slices.SortStableFunc(alike, func(a, b *grant) int { return a.reviewed.Compare(b.reviewed) })
			rechecks = append(rechecks, task{grant: alike[0], standsFor: alike[1:]})
		}
	}
	c.rechecks.add(e, rechecks)
	c.retries.add(e, retries)
}
