package cache

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// catchUpPatience is how long a store may trail a version before it lists again.
	catchUpPatience = time.Second
	// relistSpacing bounds how often callers can make a store list again.
	relistSpacing = 5 * time.Second
)

// progress says how far a store has come.
type progress struct {
	mu        sync.Mutex
	wake      chan struct{} // closed at the next step; nil while nobody waits
	synced    bool
	installed bool
	kind      string
	err       error
	version   atomic.Uint64 // of the last change or list; every send reads it, without the lock
	seen      uint64        // version, or a later bookmark
	listedAt  time.Time     // when the last complete list began
	begunAt   time.Time     // when the running attempt began
	restart   func()        // ends the running attempt
}

func (p *progress) step(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f()
	if p.wake != nil {
		close(p.wake)
		p.wake = nil
	}
}

func (p *progress) began(at time.Time, restart func()) {
	p.step(func() { p.begunAt, p.restart = at, restart })
}

// listing marks that objects as new as version are about to appear, while the
// store as a whole is not there yet.
func (p *progress) listing(version uint64) {
	p.step(func() {
		p.version.Store(version)
		p.seen = min(p.seen, version)
	})
}

func (p *progress) listed(began time.Time, version uint64, kind string, installed bool) {
	p.step(func() {
		p.synced, p.installed, p.kind, p.err = true, installed, kind, nil
		p.version.Store(version)
		p.seen, p.listedAt = version, began
	})
}

func (p *progress) changed(version uint64) {
	p.step(func() {
		p.version.Store(max(p.version.Load(), version))
		p.seen = max(p.seen, version)
	})
}

func (p *progress) bookmarked(version uint64) { p.step(func() { p.seen = max(p.seen, version) }) }

func (p *progress) uninstalled() { p.step(func() { p.installed = false }) }

func (p *progress) failed(err error) { p.step(func() { p.err = err }) }

// until waits for done, which runs under the lock after each step and tick.
func (p *progress) until(ctx context.Context, tick <-chan time.Time, done func() bool) error {
	for {
		p.mu.Lock()
		if done() {
			p.mu.Unlock()
			return nil
		}
		if p.wake == nil {
			p.wake = make(chan struct{})
		}
		wake := p.wake
		p.mu.Unlock()
		select {
		case <-wake:
		case <-tick:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func read[T any](p *progress, field *T) T {
	p.mu.Lock()
	defer p.mu.Unlock()
	return *field
}

// Synced reports whether the store has been filled once. A resource that is not
// installed counts as synced and empty until it appears.
func (s *Store) Synced() bool { return read(&s.progress, &s.progress.synced) }

// Installed reports whether the cluster served the resource when last asked.
func (s *Store) Installed() bool { return read(&s.progress, &s.progress.installed) }

// Kind returns the kind of the objects, once the cluster has named it.
func (s *Store) Kind() string { return read(&s.progress, &s.progress.kind) }

// Version returns a resourceVersion that nothing in the store is newer than.
func (s *Store) Version() uint64 { return s.progress.version.Load() }

// Err returns why the store is not following the cluster, or nil if it is.
func (s *Store) Err() error { return read(&s.progress, &s.progress.err) }

// WaitSynced waits until the store is synced, through any failures.
func (s *Store) WaitSynced(ctx context.Context) error {
	p := &s.progress
	if err := p.until(ctx, nil, func() bool { return p.synced }); err != nil {
		return fmt.Errorf("%s has not synced: %w", s.resource.GroupResource(), cmp.Or(s.Err(), err))
	}
	return nil
}

// Probe waits until the store is synced or an attempt to list has failed, and
// returns the API server's error in that case.
func (s *Store) Probe(ctx context.Context) error {
	p := &s.progress
	var failure error
	err := p.until(ctx, nil, func() bool {
		if !p.synced {
			failure = p.err
		}
		return p.synced || failure != nil
	})
	return cmp.Or(err, failure)
}

// CatchUp waits until the store is at least as new as another store was whose
// Version was version. If the version does not arrive, the store lists again.
// That settles it whatever the numbers say, so a cluster whose etcd was
// restored, and whose versions went back, is no obstacle.
func (s *Store) CatchUp(ctx context.Context, version uint64) error {
	p := &s.progress
	if s.cache.client == nil || read(p, &p.seen) >= version {
		return nil
	}
	asked := time.Now()
	tick := time.NewTicker(catchUpPatience)
	defer tick.Stop()
	return p.until(ctx, tick.C, func() bool {
		if p.seen >= version || p.listedAt.After(asked) {
			return true
		}
		watching := p.restart != nil && p.listedAt.Equal(p.begunAt)
		if watching && time.Since(asked) >= catchUpPatience && time.Since(p.begunAt) >= relistSpacing {
			p.restart()
		}
		return false
	})
}
