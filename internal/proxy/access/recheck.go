package access

import (
	"context"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
)

// Rechecks have shares of their own, so they never delay a new subscription.
const (
	recheckWorkers  = 8
	rechecksPerNode = 2
	// These are for grants whose last recheck failed, which may be slow to fail again.
	retryWorkers   = 4
	retriesPerNode = 2
)

// Run rechecks the grants that are in use and forgets the others, until ctx ends.
func (c *Checker) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	tick := min(c.recheck, time.Second)
	if c.Cache != nil {
		defer c.Cache.Listen(c.observe)()
		running.Go(func() { wait.UntilWithContext(ctx, c.renewProof, tick) })
	}
	wait.NonSlidingUntilWithContext(ctx, func(context.Context) {
		now := time.Now()
		c.mu.Lock()
		c.expireProof(now)
		c.rechecks.paused, c.retries.paused = false, false
		stale := now.Add(-c.interval())
		due := c.takeDue(stale)
		c.mu.Unlock()
		c.dispatch(ctx, &running)
		for _, e := range due {
			c.plan(e, stale)
			c.dispatch(ctx, &running)
		}
	}, tick)
}

// dispatch starts the rechecks for which there is room. Each calls it again at its end.
func (c *Checker) dispatch(ctx context.Context, running *sync.WaitGroup) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, q := range []*queue{c.rechecks, c.retries} {
		for ctx.Err() == nil {
			r, next := q.take()
			if r == nil {
				break
			}
			if len(next.grant.users) == 0 { // they left while it waited
				q.done(r)
				c.dequeue(r.grantee, next.grant)
				c.dequeue(r.grantee, next.standsFor...)
				continue
			}
			running.Go(func() {
				result := c.runRecheck(ctx, r, next.grant.action)
				for _, revoke := range c.record(q, r, next, result) {
					(*revoke)(result.err)
				}
				c.dispatch(ctx, running)
			})
		}
	}
}

// dequeue puts grants back on the schedule. It needs the lock.
func (c *Checker) dequeue(e *grantee, grants ...*grant) {
	for _, g := range grants {
		g.queued = false
		c.schedule.include(e, g.checked)
	}
}

// outcome is the API server's answer as of asked.
type outcome struct {
	asked  time.Time
	reason string
	err    error
}

func (c *Checker) runRecheck(ctx context.Context, r *round, action Action) outcome {
	ctx, cancel := context.WithTimeout(ctx, reviewTimeout)
	defer cancel()
	caller, result := r.grantee.caller, outcome{asked: time.Now()}
	if caller.Token == "" {
		result.reason, result.err = c.review(ctx, caller, action)
	} else if result.err = c.identifyOnce(ctx, r); result.err == nil {
		result.asked = r.identified
		result.reason, result.err = c.reviewUser(ctx, *r.user, action)
	}
	if Denied(result.err) {
		result.reason, result.err = c.confirmDenial(ctx, caller, action)
	}
	if result.err != nil && !Denied(result.err) {
		c.log.Debug("cannot recheck access; the earlier answer stands", "node", caller.Node, "error", result.err)
	}
	return result
}

func (c *Checker) identifyOnce(ctx context.Context, r *round) error {
	if r.user != nil {
		return nil
	}
	r.identified = time.Now()
	user, err := c.identify(ctx, r.grantee.caller)
	if err == nil {
		r.user = &user
	}
	return err
}

// record ends a recheck, and returns the users to revoke.
func (c *Checker) record(q *queue, r *round, done task, result outcome) (revoked []*func(error)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	q.done(r)
	e, g := r.grantee, done.grant
	if !slices.Contains(e.grants, g) { // it went with its token
		return nil
	}
	g.failing = result.err != nil
	switch {
	case apierrors.IsUnauthorized(result.err):
		return c.remove(e, func(*grant) bool { return true })
	case Denied(result.err):
		revoked = c.remove(e, func(other *grant) bool { return other == g })
	case result.err == nil:
		c.setFollowsPods(g, followsPods(e.caller, g.action, result.reason))
		fallthrough
	case isUndecided(result.err): // a failing authoriser may concern this grant alone
		g.reviewed, g.checked, g.vouched = result.asked, result.asked, false
		c.dequeue(e, g)
	default:
		q.paused = true
		c.dequeue(e, g)
	}

	if result.err == nil && g.followsPods {
		for _, other := range done.standsFor {
			if other.vouched {
				other.checked = result.asked
			}
		}
		c.dequeue(e, done.standsFor...)
		return nil
	}
	each := make([]task, len(done.standsFor))
	for i, other := range done.standsFor {
		each[i].grant = other
	}
	q.add(e, each)
	return revoked
}
