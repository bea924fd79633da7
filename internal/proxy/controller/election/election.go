// Package election picks one replica by a Lease. It runs client-go's
// leaderelection for one term after another, and keeps terms from overlapping.
package election

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/util/retry"
)

const releaseTimeout = 5 * time.Second

// Candidate is one replica's part in an election.
type Candidate struct {
	// Lock needs an identity that no other candidate has or had, and a client that
	// gives up a request in less than a third of Duration. A renewal that was
	// answered later would let the term outlast the Lease.
	Lock     resourcelock.Interface
	Duration time.Duration
	Log      *slog.Logger

	otherHolderSeen time.Time
}

// Run calls lead for each term that the candidate wins, until ctx ends. The
// context of lead ends with the term, and lead must not return before that. The
// Lease is released only after lead has returned, which client-go's
// ReleaseOnCancel does not wait for.
func (c *Candidate) Run(ctx context.Context, lead func(context.Context)) error {
	for ctx.Err() == nil {
		if err := c.runTerm(ctx, lead); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
	defer cancel()
	// A renewal that the stop interrupted may still land, and cause a conflict.
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error { return c.release(ctx) })
	if err != nil && !apierrors.IsNotFound(err) {
		c.Log.Warn("cannot release the Lease; if this replica holds it, the next leader waits for it to run out", "error", err)
	}
	return nil
}

func (c *Candidate) runTerm(ctx context.Context, lead func(context.Context)) error {
	election, end := context.WithCancelCause(ctx)
	defer end(nil)
	won, ended := make(chan context.Context, 1), make(chan struct{})
	retryPeriod := c.Duration / 12
	lock := &exclusiveLock{Interface: c.Lock, candidate: c, endTerm: end}
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock:          lock,
		LeaseDuration: (c.Duration + time.Second - 1).Truncate(time.Second), // a Lease counts whole seconds
		RetryPeriod:   retryPeriod,
		RenewDeadline: c.Duration*2/3 - retryPeriod, // it starts one period after a renewal
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(term context.Context) { won <- term },
			OnStoppedLeading: func() { close(ended) },
		},
	})
	if err != nil {
		return fmt.Errorf("controllers.leaderElection: %w", err)
	}
	lock.isLeader = elector.IsLeader
	go elector.Run(election)
	select {
	case <-ended:
		return nil
	case term := <-won:
		c.Log.Info("leading", "identity", c.Lock.Identity())
		lead(term)
	}
	<-ended
	end(errors.New("the Lease was not renewed in time")) // an earlier cause stays
	if ctx.Err() == nil {
		c.Log.Warn("no longer leading; the controllers have stopped", "cause", context.Cause(election))
	}
	return nil
}

func (c *Candidate) release(ctx context.Context) error {
	record, _, err := c.Lock.Get(ctx)
	if err != nil || record.HolderIdentity != c.Lock.Identity() {
		return err
	}
	record.HolderIdentity = ""
	return c.Lock.Update(ctx, *record)
}

// exclusiveLock covers three cases in which client-go lets two replicas lead.
type exclusiveLock struct {
	resourcelock.Interface
	candidate *Candidate
	endTerm   context.CancelCauseFunc
	isLeader  func() bool
}

// Get ends the term as soon as another replica has the Lease, and not only at the
// deadline for renewal. It also tells apart renewals within one second, without
// which a short Lease seems to have run out while its holder still leads.
func (l *exclusiveLock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	record, version, err := l.Interface.Get(ctx)
	if err != nil {
		return nil, nil, err
	}
	if record.HolderIdentity != "" && record.HolderIdentity != l.Identity() {
		l.candidate.otherHolderSeen = time.Now()
		if l.isLeader() {
			l.endTerm(errors.New("another replica holds the Lease"))
		}
	}
	return record, record.RenewTime.AppendFormat(version, time.RFC3339Nano), nil
}

// Create waits for a deleted Lease to run out, since its holder still leads.
func (l *exclusiveLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	if time.Since(l.candidate.otherHolderSeen) < l.candidate.Duration {
		return errors.New("the Lease was deleted while another replica held it; waiting for that term to end")
	}
	return l.Interface.Create(ctx, record)
}
