package access

import (
	"cmp"
	"context"
	"time"
)

const (
	// The interval between rechecks grows with the number of grants so that they
	// take about recheckRate reviews a second, but not beyond maxRecheck.
	recheckRate = 50
	maxRecheck  = 5 * time.Minute
)

type grantKey struct {
	caller Caller
	action Action
}

// grant is a permission that the API server gave. Denials are never cached: the
// right to a Secret, for one, arrives a moment after the pod that uses it.
type grant struct {
	checked time.Time
	users   map[*func(error)]bool // the revoke function of each call of Monitor
	queued  bool                  // a recheck waits or is under way
	failing bool                  // the last recheck brought no verdict
}

// interval is how long a grant counts as fresh.
func (c *Checker) interval() time.Duration {
	return max(c.recheck, min(time.Duration(len(c.grants))*time.Second/recheckRate, maxRecheck))
}

// Monitor checks an action, and keeps checking it until ctx ends. It calls revoke
// if the API server later denies it. While the API server gives no verdict, the
// last answer stands.
func (c *Checker) Monitor(ctx context.Context, caller Caller, action Action, revoke func(error)) error {
	key := grantKey{caller, action}
	c.mu.Lock()
	if c.grants[key] == nil {
		c.mu.Unlock()
		asked := time.Now()
		if err := c.Check(ctx, caller, action); err != nil {
			return err
		}
		c.mu.Lock()
		// Another subscription may have made the grant meanwhile.
		c.grants[key] = cmp.Or(c.grants[key], &grant{checked: asked, users: map[*func(error)]bool{}})
	}
	defer c.mu.Unlock()
	g := c.grants[key]
	g.users[&revoke] = true
	context.AfterFunc(ctx, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(g.users, &revoke)
	})
	return nil
}
