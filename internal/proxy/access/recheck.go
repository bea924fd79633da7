package access

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// Rechecks have slots of their own, so they never delay a new subscription.
const (
	recheckWorkers  = 8
	rechecksPerNode = 2
	// These are for grants whose last recheck failed, which may be slow to fail again.
	retryWorkers   = 4
	retriesPerNode = 2
)

// recheckQueue is a set of slots, and the round of rechecks that wait for them.
type recheckQueue struct {
	slots *slots
	round round
}

// round ends when the API server fails a recheck. The next would fail too, so those
// that wait give up, and their grants stay due.
type round struct {
	waiting context.Context
	end     context.CancelFunc
}

func (q *recheckQueue) currentRound(ctx context.Context) round {
	if q.round.waiting == nil || q.round.waiting.Err() != nil {
		q.round.waiting, q.round.end = context.WithCancel(ctx)
	}
	return q.round
}

// Run rechecks the grants that are in use and forgets the others, until ctx ends.
func (c *Checker) Run(ctx context.Context) {
	var rechecks sync.WaitGroup
	defer rechecks.Wait()
	healthy := &recheckQueue{slots: newSlots(recheckWorkers, rechecksPerNode)}
	failing := &recheckQueue{slots: newSlots(retryWorkers, retriesPerNode)}
	start := func(q *recheckQueue, grants map[grantKey]*grant) {
		round := q.currentRound(ctx)
		for key, g := range grants {
			rechecks.Go(func() { c.recheckGrant(ctx, q.slots, round, key, g) })
		}
	}
	wait.NonSlidingUntilWithContext(ctx, func(context.Context) {
		dueHealthy, dueFailing := c.takeDue()
		start(healthy, dueHealthy)
		start(failing, dueFailing)
	}, min(c.recheck, time.Second))
}

// takeDue returns the grants that need a recheck, and marks them as queued.
func (c *Checker) takeDue() (healthy, failing map[grantKey]*grant) {
	c.mu.Lock()
	defer c.mu.Unlock()
	healthy, failing = map[grantKey]*grant{}, map[grantKey]*grant{}
	stale := time.Now().Add(-c.interval())
	for key, g := range c.grants {
		switch {
		case g.checked.After(stale):
		case len(g.users) == 0:
			delete(c.grants, key)
		case g.queued:
		case g.failing:
			g.queued, failing[key] = true, g
		default:
			g.queued, healthy[key] = true, g
		}
	}
	return healthy, failing
}

func (c *Checker) recheckGrant(ctx context.Context, slots *slots, round round, key grantKey, g *grant) {
	release, err := slots.acquire(round.waiting, key.caller)
	if err != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		g.queued = false
		return
	}
	asked := time.Now()
	err = c.check(ctx, key.caller, key.action)
	failed := err != nil && !Denied(err)
	if failed {
		c.log.Debug("cannot recheck access; the earlier answer stands", "node", key.caller.Node, "error", err)
	}
	// A failing authoriser may concern this grant alone.
	serverFailed := failed && !isUndecided(err)
	if serverFailed {
		round.end()
	}
	release()

	var revoked []*func(error)
	c.mu.Lock()
	g.queued, g.failing = false, failed
	if !serverFailed {
		g.checked = asked
	}
	if Denied(err) && c.grants[key] == g {
		delete(c.grants, key)
		revoked = slices.Collect(maps.Keys(g.users))
	}
	c.mu.Unlock()
	for _, revoke := range revoked {
		(*revoke)(err)
	}
}
