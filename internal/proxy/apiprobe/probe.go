// Package apiprobe finds out whether this replica reaches the API server, over the
// connections that its other requests use. It also closes those when they are dead.
package apiprobe

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"k8s.io/client-go/rest"
)

// A round starts one request, and is missed if no answer arrives during it. A late
// answer counts for the round in which it arrives, so a slow server misses few.
// Rounds are counted and not timed, so a process that was paused misses at most one.
const (
	interval = 2 * time.Second
	timeout  = 5 * time.Second
	// After suspectAfter missed rounds in a row a new connection is tried too, and
	// after cutOffAfter the replica is cut off.
	suspectAfter = 2
	cutOffAfter  = 3
	// settleRounds follow a missed round before Confirm passes. When the API server
	// returns, every replica notices within them, so nodes have no cause to move.
	settleRounds = 2
	// headStart is how long an answer on a new connection may precede that on the
	// usual one, before the usual one counts as dead.
	headStart = time.Second
	// confirmedFor is how long callers of Confirm share one request.
	confirmedFor = 500 * time.Millisecond
)

var (
	errSilent    = errors.New("it does not answer")
	errUnsettled = errors.New("this replica has had no steady answers from the API server in the last seconds")
)

// Probe watches the way to the API server.
type Probe struct {
	route   route
	log     *slog.Logger
	changed chan struct{}

	mu        sync.Mutex
	answered  bool  // in this round
	failure   error // the latest since the last answer
	missed    int   // rounds in a row
	unsettled int   // rounds to go
	cutOff    error

	confirming  sync.Mutex // guards the rest, also during the request
	confirmed   error
	confirmedAt time.Time
}

// New returns a probe of a cluster, and the config from which all other clients of
// that cluster must be made.
func New(cluster *rest.Config, log *slog.Logger) (*Probe, *rest.Config, error) {
	r, shared, err := newRoute(cluster)
	if err != nil {
		return nil, nil, err
	}
	return newProbe(r, log), shared, nil
}

func newProbe(r route, log *slog.Logger) *Probe {
	return &Probe{route: r, log: log, changed: make(chan struct{}, 1)}
}

// Err says why the replica is cut off, or is nil.
func (p *Probe) Err() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.cutOff
}

// Changed has an element after Err has changed. It is for one receiver.
func (p *Probe) Changed() <-chan struct{} { return p.changed }

// Confirm returns nil if the API server answers at this moment, and has lately.
func (p *Probe) Confirm(ctx context.Context) error {
	p.mu.Lock()
	cutOff, unsettled := p.cutOff, p.unsettled > 0
	p.mu.Unlock()
	switch {
	case cutOff != nil:
		return cutOff
	case unsettled:
		return errUnsettled
	}

	p.confirming.Lock()
	defer p.confirming.Unlock()
	if time.Since(p.confirmedAt) > confirmedFor {
		// Others share the result, so this caller's leaving must not spoil it.
		ctx, cancel := context.WithTimeoutCause(context.WithoutCancel(ctx), timeout, errSilent)
		defer cancel()
		p.confirmed = unreachable(p.route.ask(ctx))
		p.confirmedAt = time.Now()
	}
	return p.confirmed
}

func unreachable(cause error) error {
	if cause == nil {
		return nil
	}
	return fmt.Errorf("the replica cannot reach the API server: %w", cause)
}

// Run probes until ctx ends.
func (p *Probe) Run(ctx context.Context) {
	var requests sync.WaitGroup
	defer requests.Wait()
	for missed := 0; ; missed = p.endRound() {
		returned := make(chan struct{})
		requests.Go(func() {
			defer close(returned)
			p.ask(ctx)
		})
		if missed >= suspectAfter {
			requests.Go(func() { p.closeIfDead(ctx, returned) })
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(interval):
		}
	}
}

func (p *Probe) ask(ctx context.Context) {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, errSilent)
	defer cancel()
	err := p.route.ask(ctx)

	p.mu.Lock()
	defer p.mu.Unlock()
	p.failure = err
	if err != nil {
		return
	}
	p.answered, p.missed = true, 0
	if p.cutOff != nil {
		p.log.Info("the replica reaches the API server again")
		p.setCutOff(nil)
	}
}

// closeIfDead closes the open connections if a new one gets an answer while the
// request on the usual one has not returned. HTTP/2 would take 45 s to give them up.
func (p *Probe) closeIfDead(ctx context.Context, returned <-chan struct{}) {
	attempt, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if p.route.askAnew(attempt) != nil {
		return
	}
	select {
	case <-returned:
		return
	case <-time.After(headStart):
	}
	p.mu.Lock()
	stillSilent := p.missed >= suspectAfter
	p.mu.Unlock()
	if stillSilent {
		p.log.Warn("closing the connections to the API server, which answers only on a new one")
		p.route.closeAll()
		p.ask(ctx)
	}
}

// endRound returns how many rounds in a row have been missed.
func (p *Probe) endRound() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.answered {
		p.answered = false
		p.unsettled = max(p.unsettled-1, 0)
		return 0
	}
	p.missed++
	p.unsettled = settleRounds + 1 // the round of the first answer is not a whole one
	if p.missed == cutOffAfter {
		cause := p.failure
		if cause == nil {
			cause = errSilent
		}
		p.log.Error("the replica cannot reach the API server; its nodes will move to one that can", "cause", cause)
		p.setCutOff(unreachable(cause))
	}
	return p.missed
}

func (p *Probe) setCutOff(err error) {
	p.cutOff = err
	select {
	case p.changed <- struct{}{}:
	default:
	}
}
