package cache

import (
	"context"
	"fmt"
	"math"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"

	"edgeproxy.io/edgeproxy/internal/sleep"
)

// A caller of CatchUp may name any version, so a version that does not arrive is no
// reason to list again. All resources draw on one counter, and the watch of a quiet one
// never reaches most of its values. The store asks the API server instead:
//
//  1. A list of one object gives the cluster's present version. A claim beyond that is
//     false, or from before etcd was restored, and there is nothing to wait for.
//  2. For any other claim, a short second watch shows which changes lie before it.
//     The store is as new as the claim once it has those.
//
// It lists again if it is itself beyond the cluster, or if its own watch is stuck.

const (
	// catchUpPatience is how long a store may trail a version before it asks the API server.
	catchUpPatience = 250 * time.Millisecond
	// verifySpacing bounds how often callers can make it ask, and verifyTimeout each step.
	verifySpacing = 2 * time.Second
	verifyTimeout = 5 * time.Second
	// stuckAfter is how long a watch may bring nothing although a change is known to be due.
	stuckAfter = time.Second
	// relistSpacing is the least time from one list to the next.
	relistSpacing = 5 * time.Second
	// maxUnprovenSpacing ends the doubling of a listBudget.
	maxUnprovenSpacing = 2 * time.Minute
)

// claim is the version that a caller of CatchUp waits for.
type claim struct {
	version uint64
	made    time.Time
}

// observation is the cluster's version at some time after asked.
type observation struct {
	version uint64
	asked   time.Time
}

// settled needs the lock.
func (p *progress) settled(c *claim) bool {
	beyondCluster := p.latest.asked.After(c.made) && c.version > p.latest.version
	return p.seen >= c.version || p.listedAt.After(c.made) || beyondCluster
}

// CatchUp waits until the store is at least as new as another store was whose
// Version was version. It also returns once it is clear that the cluster has not
// reached that version, so one whose etcd was restored is no obstacle.
func (s *Store) CatchUp(ctx context.Context, version uint64) error {
	p := &s.progress
	if s.cache.client == nil || read(p, &p.seen) >= version {
		return nil
	}
	c := &claim{version, time.Now()}
	settled := func() bool { return p.settled(c) }
	patience, cancel := context.WithTimeout(ctx, catchUpPatience)
	defer cancel()
	if p.until(patience, settled) == nil {
		return nil
	}
	p.step(func() { p.claims[c] = true })
	defer p.step(func() { delete(p.claims, c) })
	select {
	case p.claimed <- struct{}{}:
	default:
	}
	return p.until(ctx, settled)
}

// highestClaim returns the highest version that is waited for and not above limit, or 0.
func (p *progress) highestClaim(limit uint64) (version uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for c := range p.claims {
		if c.version <= limit && !p.settled(c) {
			version = max(version, c.version)
		}
	}
	return version
}

// finding is the result of one verification.
type finding int

const (
	nothingWrong finding = iota // or the API server could not be asked
	outOfStep                   // the store is beyond the cluster, or stuck
	unproven                    // the API server does not say how far a watch has come
)

// verifyClaims settles claims while the attempt watches. It returns an error when
// the store must list again, and nil when ctx ends.
func (a *attempt) verifyClaims(ctx context.Context) error {
	p := &a.store.progress
	// What was observed vouches for the store only as long as its watch lasts.
	defer p.step(func() { p.latest = observation{} })
	for {
		if p.highestClaim(math.MaxUint64) == 0 {
			if !receive(ctx, p.claimed) {
				return nil
			}
			continue
		}
		spaced := time.After(verifySpacing)
		found := a.verify(ctx)
		if found == outOfStep || found == unproven && a.unproven.take() {
			sleep.For(ctx, time.Until(a.began.Add(relistSpacing)))
			return fmt.Errorf("%w: it does not reach a version that is waited for", errRelist)
		}
		if !receive(ctx, spaced) {
			return nil
		}
	}
}

// receive reports whether something arrived before ctx ended.
func receive[T any](ctx context.Context, from <-chan T) bool {
	select {
	case <-from:
		return true
	case <-ctx.Done():
		return false
	}
}

func (a *attempt) verify(ctx context.Context) finding {
	p := &a.store.progress
	seen, asked := read(p, &p.seen), time.Now()
	present, err := a.store.clusterVersion(ctx)
	if err != nil {
		return nothingWrong
	}
	switch {
	case present == 0:
		return unproven
	case present < seen:
		return outOfStep
	}
	p.step(func() { p.latest = observation{present, asked} })

	target := p.highestClaim(present)
	if target == 0 {
		return nothingWrong
	}
	var lastChange uint64
	reached := a.store.replay(ctx, read(p, &p.seen), target, func(_ watch.EventType, u *unstructured.Unstructured) {
		lastChange = max(lastChange, parseVersion(u.GetResourceVersion()))
	})
	stuck := !p.advancesTo(ctx, lastChange)
	switch {
	case ctx.Err() != nil:
		return nothingWrong
	case stuck:
		return outOfStep
	case reached >= target:
		p.bookmarked(reached)
		return nothingWrong
	case p.highestClaim(target) == 0:
		return nothingWrong
	default:
		return unproven
	}
}

// advancesTo waits for a version for as long as the store keeps moving.
func (p *progress) advancesTo(ctx context.Context, version uint64) bool {
	for seen := read(p, &p.seen); seen < version; seen = read(p, &p.seen) {
		patience, cancel := context.WithTimeout(ctx, stuckAfter)
		err := p.until(patience, func() bool { return p.seen > seen })
		cancel()
		if err != nil {
			return false
		}
	}
	return true
}

// listBudget spaces the lists that nothing but a claim calls for. Those are the last
// resort for a resource without bookmarks, so each doubles the time until the next.
type listBudget struct {
	last    time.Time
	spacing time.Duration
}

func (b *listBudget) take() bool {
	since := time.Since(b.last)
	switch {
	case since < b.spacing:
		return false
	case since > 2*maxUnprovenSpacing:
		b.spacing = relistSpacing
	default:
		b.spacing = min(2*b.spacing, maxUnprovenSpacing)
	}
	b.last = time.Now()
	return true
}
