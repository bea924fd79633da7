package access

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	// The interval between rechecks grows with the number of grants so that they
	// take about recheckRate reviews a second, but not beyond maxRecheck.
	recheckRate = 50
	maxRecheck  = 5 * time.Minute
	// recheckWorkers leaves most slots to new subscriptions.
	recheckWorkers = concurrentReviews / 4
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
}

// interval is how long a grant counts as fresh.
func (c *Checker) interval() time.Duration {
	return max(c.recheck, min(time.Duration(len(c.grants))*time.Second/recheckRate, maxRecheck))
}

// Monitor checks an action, and keeps checking it until ctx ends. It calls revoke
// if the API server later denies it. While the API server cannot be asked, the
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

// Run rechecks the grants that are in use and forgets the others, until ctx ends.
func (c *Checker) Run(ctx context.Context) {
	wait.NonSlidingUntilWithContext(ctx, func(ctx context.Context) { c.recheckAll(ctx, c.due()) }, min(c.recheck, time.Second))
}

func (c *Checker) due() []grantKey {
	c.mu.Lock()
	defer c.mu.Unlock()
	var due []grantKey
	stale := time.Now().Add(-c.interval())
	for key, g := range c.grants {
		switch {
		case g.checked.After(stale):
		case len(g.users) == 0:
			delete(c.grants, key)
		default:
			due = append(due, key)
		}
	}
	return due
}

// recheckAll stops at the first failure: the next would fail too, and the grants stay due.
func (c *Checker) recheckAll(ctx context.Context, keys []grantKey) {
	workers, ctx := errgroup.WithContext(ctx)
	workers.SetLimit(recheckWorkers)
	for _, key := range keys {
		if ctx.Err() == nil {
			workers.Go(func() error { return c.recheckOne(ctx, key) })
		}
	}
	if err := workers.Wait(); err != nil {
		c.log.Debug("cannot recheck access; earlier answers stand", "error", err)
	}
}

func (c *Checker) recheckOne(ctx context.Context, key grantKey) error {
	asked := time.Now()
	err := c.Check(ctx, key.caller, key.action)
	if err != nil && !Denied(err) {
		return err
	}
	var revoked []*func(error)
	c.mu.Lock()
	if g := c.grants[key]; g != nil && err == nil {
		g.checked = asked
	} else if g != nil {
		delete(c.grants, key)
		revoked = slices.Collect(maps.Keys(g.users))
	}
	c.mu.Unlock()
	for _, revoke := range revoked {
		(*revoke)(err)
	}
	return nil
}
