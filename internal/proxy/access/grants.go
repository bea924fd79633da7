package access

import (
	"context"
	"sync"
	"time"
)

const (
	// The interval between rechecks grows with the number of grants so that they
	// take about recheckRate reviews a second, but not beyond maxRecheck.
	recheckRate = 50
	maxRecheck  = 5 * time.Minute
	// recheckWorkers leaves most turns to new subscriptions.
	recheckWorkers = concurrentReviews / 4
)

type grantKey struct {
	caller Caller
	action Action
}

// grant is a permission that the API server gave. Denials are never kept: the
// right to a Secret, for one, arrives a moment after the pod that uses it.
type grant struct {
	checked time.Time
	holders map[*func(error)]bool
}

// interval is how long a grant counts as fresh.
func (c *Checker) interval() time.Duration {
	return max(c.recheck, min(time.Duration(len(c.grants))*time.Second/recheckRate, maxRecheck))
}

// Hold checks an action, and keeps checking it until ctx ends. It calls revoke
// if the API server later denies it. While the API server cannot be asked, the
// last answer stands.
func (c *Checker) Hold(ctx context.Context, caller Caller, action Action, revoke func(error)) error {
	key := grantKey{caller, action}
	if c.hold(ctx, key, &revoke, time.Time{}) {
		return nil
	}
	asked := time.Now()
	err := c.Check(ctx, caller, action)
	if err == nil {
		c.hold(ctx, key, &revoke, asked)
	}
	return err
}

// hold joins a grant that is still kept, or makes one if it was just checked.
func (c *Checker) hold(ctx context.Context, key grantKey, revoke *func(error), checked time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	g := c.grants[key]
	if g == nil {
		if checked.IsZero() {
			return false
		}
		g = &grant{checked: checked, holders: map[*func(error)]bool{}}
		c.grants[key] = g
	}
	g.holders[revoke] = true
	context.AfterFunc(ctx, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(g.holders, revoke)
	})
	return true
}

// Run rechecks the grants that are held and forgets the others, until ctx ends.
func (c *Checker) Run(ctx context.Context) {
	tick := time.NewTicker(min(c.recheck, time.Second))
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
			c.recheckAll(ctx, c.due())
		}
	}
}

func (c *Checker) due() []grantKey {
	c.mu.Lock()
	defer c.mu.Unlock()
	var due []grantKey
	stale := time.Now().Add(-c.interval())
	for key, g := range c.grants {
		switch {
		case g.checked.After(stale):
		case len(g.holders) == 0:
			delete(c.grants, key)
		default:
			due = append(due, key)
		}
	}
	return due
}

func (c *Checker) recheckAll(ctx context.Context, keys []grantKey) {
	// One failure ends the round: the next would fail too, and the grants stay due.
	ctx, fail := context.WithCancel(ctx)
	defer fail()
	next := make(chan grantKey)
	var workers sync.WaitGroup
	for range min(recheckWorkers, len(keys)) {
		workers.Go(func() {
			for key := range next {
				if err := c.recheckOne(ctx, key); err != nil {
					c.log.Debug("cannot recheck access; earlier answers stand", "error", err)
					fail()
				}
			}
		})
	}
	for _, key := range keys {
		if ctx.Err() == nil {
			next <- key
		}
	}
	close(next)
	workers.Wait()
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
		for revoke := range g.holders {
			revoked = append(revoked, revoke)
		}
	}
	c.mu.Unlock()
	for _, revoke := range revoked {
		(*revoke)(err)
	}
	return nil
}
