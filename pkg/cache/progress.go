package cache

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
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
	reached   atomic.Uint64 // see Store.Reached
	seen      uint64        // version, or a later bookmark
	listedAt  time.Time     // when the last complete list began
	refusal   error         // see Store.Refusal

	// Of CatchUp.
	claims  map[*claim]bool // those that the watch has not reached in good time
	claimed chan struct{}   // wakes the running attempt's verifier
	latest  observation     // made by that verifier, or zero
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

// listing marks that objects as new as version are about to appear, while the
// store as a whole is not there yet.
func (p *progress) listing(version uint64) {
	p.step(func() {
		p.version.Store(version)
		p.reached.Store(min(p.reached.Load(), version))
		p.seen = min(p.seen, version)
	})
}

func (p *progress) listed(began time.Time, version uint64, kind string, installed bool) {
	p.step(func() {
		p.synced, p.installed, p.kind, p.err = true, installed, kind, nil
		p.version.Store(version)
		p.reached.Store(version)
		p.seen, p.listedAt = version, began
	})
}

func (p *progress) changed(version uint64) {
	p.step(func() {
		p.version.Store(max(p.version.Load(), version))
		p.seen = max(p.seen, version)
	})
}

// reported follows changed, once the listeners have been told.
func (p *progress) reported(version uint64) {
	p.step(func() { p.reached.Store(max(p.reached.Load(), version)) })
}

func (p *progress) bookmarked(version uint64) { p.step(func() { p.seen = max(p.seen, version) }) }

func (p *progress) uninstalled() { p.step(func() { p.installed = false }) }

func (p *progress) failed(err error) { p.step(func() { p.err = err }) }

func (p *progress) setRefusal(err error) { p.step(func() { p.refusal = err }) }

// until waits for done, which runs under the lock after each step.
func (p *progress) until(ctx context.Context, done func() bool) error {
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

// Reached returns a resourceVersion up to which the listeners have been told of every change.
func (s *Store) Reached() uint64 { return s.progress.reached.Load() }

// WaitReached waits until Reached is at least version. Unlike CatchUp it asks the API
// server nothing, so the version must be that of a change to this resource.
func (s *Store) WaitReached(ctx context.Context, version uint64) error {
	return s.progress.until(ctx, func() bool { return s.Reached() >= version })
}

// Err returns why the store is not following the cluster, or nil if it is.
func (s *Store) Err() error { return read(&s.progress, &s.progress.err) }

// Refusal returns the API server's 401 or 403 if that keeps the store from following
// the cluster. Unlike Err it disregards outages, and it lasts until a watch runs again.
func (s *Store) Refusal() error { return read(&s.progress, &s.progress.refusal) }

// WaitSynced waits until the store is synced, through any failures.
func (s *Store) WaitSynced(ctx context.Context) error {
	p := &s.progress
	if err := p.until(ctx, func() bool { return p.synced }); err != nil {
		return fmt.Errorf("%s has not synced: %w", s.resource.GroupResource(), cmp.Or(s.Err(), err))
	}
	return nil
}

// Probe waits until the store is synced or an attempt to list has failed, and
// returns the API server's error in that case.
func (s *Store) Probe(ctx context.Context) error {
	p := &s.progress
	var failure error
	err := p.until(ctx, func() bool {
		if !p.synced {
			failure = p.err
		}
		return p.synced || failure != nil
	})
	return cmp.Or(err, failure)
}
