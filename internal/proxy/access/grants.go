package access

import (
	"container/heap"
	"context"
	"slices"
	"time"

	"edgeproxy.io/edgeproxy/pkg/cache"
)

const (
	// The interval between rechecks grows with the number of grants, by a second for
	// every recheckRate of them, but not beyond maxRecheck.
	recheckRate = 50
	maxRecheck  = 5 * time.Minute
)

// grant is a permission that the API server gave. Denials are never cached: the
// right to a Secret, for one, arrives a moment after the pod that uses it.
type grant struct {
	action Action
	users  []*func(error) // the revoke function of each call of Monitor
	// reviewed is when the API server was last asked about this very grant. The grant is
	// due an interval after checked, which is later if another's review has stood for it.
	reviewed, checked time.Time

	followsPods bool // it looks like one that the node authoriser gave for a pod's sake
	vouched     bool // checked rests on the pod cache
	queued      bool // it is part of a round
	failing     bool // the last recheck brought no verdict
}

// grantee is a caller with its grants.
type grantee struct {
	caller Caller
	grants []*grant
	// oldest is no later than checked of any grant that is not queued.
	oldest time.Time
	index  int // in the schedule, or -1
	// departed are the pods that have left the node since its last plan.
	departed []*cache.Object
}

func (e *grantee) find(action Action) *grant {
	for _, g := range e.grants {
		if g.action.Name == action.Name && g.action == action {
			return g
		}
	}
	return nil
}

// schedule is a heap of grantees, with the one that is due first on top.
type schedule []*grantee

func (s schedule) Len() int           { return len(s) }
func (s schedule) Less(i, j int) bool { return s[i].oldest.Before(s[j].oldest) }

func (s schedule) Swap(i, j int) {
	s[i], s[j] = s[j], s[i]
	s[i].index, s[j].index = i, j
}

func (s *schedule) Push(item any) {
	e := item.(*grantee)
	e.index = len(*s)
	*s = append(*s, e)
}

func (s *schedule) Pop() any {
	last := len(*s) - 1
	e := (*s)[last]
	*s, e.index = slices.Delete(*s, last, last+1), -1
	return e
}

// include makes a grantee due an interval after checked, unless it is due sooner.
func (s *schedule) include(e *grantee, checked time.Time) {
	switch {
	case e.index < 0:
		e.oldest = checked
		heap.Push(s, e)
	case checked.Before(e.oldest):
		e.oldest = checked
		heap.Fix(s, e.index)
	}
}

// interval is how long a grant counts as fresh. It needs the lock.
func (c *Checker) interval() time.Duration {
	return max(c.recheck, min(time.Duration(c.grants)*time.Second/recheckRate, maxRecheck))
}

// Monitor checks an action, and keeps checking it until ctx ends. It calls revoke
// if the API server later denies it. While the API server gives no verdict, the
// last answer stands.
func (c *Checker) Monitor(ctx context.Context, caller Caller, action Action, revoke func(error)) error {
	c.mu.Lock()
	g := c.find(caller, action)
	if g == nil {
		c.mu.Unlock()
		asked := time.Now()
		reason, err := c.checkInSlot(ctx, caller, action)
		if err != nil {
			return err
		}
		c.mu.Lock()
		// Another subscription may have made the grant meanwhile.
		if g = c.find(caller, action); g == nil {
			g = &grant{action: action, reviewed: asked, checked: asked}
			c.add(caller, g)
			c.setFollowsPods(g, followsPods(caller, action, reason))
		}
	}
	defer c.mu.Unlock()
	user := &revoke
	g.users = append(g.users, user)
	context.AfterFunc(ctx, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		g.users = slices.DeleteFunc(g.users, func(u *func(error)) bool { return u == user })
	})
	return nil
}

// The rest needs the lock.

func (c *Checker) find(caller Caller, action Action) *grant {
	if e := c.grantees[caller]; e != nil {
		return e.find(action)
	}
	return nil
}

func (c *Checker) add(caller Caller, g *grant) {
	e := c.grantees[caller]
	if e == nil {
		e = &grantee{caller: caller, index: -1}
		c.grantees[caller] = e
	}
	e.grants = append(e.grants, g)
	c.grants++
	c.schedule.include(e, g.checked)
}

// remove forgets the grants that match, and returns their users.
func (c *Checker) remove(e *grantee, match func(*grant) bool) (users []*func(error)) {
	e.grants = slices.DeleteFunc(e.grants, func(g *grant) bool {
		if !match(g) {
			return false
		}
		users, g.users = append(users, g.users...), nil
		c.setFollowsPods(g, false)
		c.grants--
		return true
	})
	if len(e.grants) == 0 && c.grantees[e.caller] == e {
		delete(c.grantees, e.caller)
	}
	return users
}

func (c *Checker) setFollowsPods(g *grant, follows bool) {
	if g.followsPods {
		c.podGrants--
	}
	g.followsPods = follows
	if follows {
		c.podGrants++
	}
}
