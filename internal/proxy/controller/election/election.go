// Package election picks one replica by a Lease, following the protocol of
// client-go's leaderelection. That package is not used because it links the
// whole clientset and every informer into the binary, which is also the agent's.
//
// Clocks are never compared. A candidate takes a Lease that it has seen
// unchanged for the Lease's duration, and a leader stops two thirds of that
// duration after it began its last successful write.
package election

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	coordinationv1client "k8s.io/client-go/kubernetes/typed/coordination/v1"
)

const (
	attemptsPerDuration = 8
	releaseTimeout      = 5 * time.Second
)

var (
	errTaken   = errors.New("another replica holds the Lease")
	errExpired = errors.New("the Lease was not renewed in time")
)

// Candidate is one replica's part in an election.
type Candidate struct {
	Leases   coordinationv1client.LeaseInterface
	Name     string
	Identity string // unique among all candidates, past and present
	Duration time.Duration
	Log      *slog.Logger

	seen     *coordinationv1.Lease // the latest version, even if it was deleted since
	seenAt   time.Time             // when that version was first seen
	mayHold  bool                  // a claim was sent, perhaps without an answer, and no other holder seen since
	reported string                // the last failure in the log
}

// Run calls lead for each term that the candidate wins, until ctx ends. The
// context of lead ends with the term, and lead must not return before that. The
// Lease is released only after lead has returned.
func (c *Candidate) Run(ctx context.Context, lead func(context.Context)) {
	for ctx.Err() == nil {
		if until, err := c.claim(ctx); err == nil {
			c.hold(ctx, until, lead)
		}
		c.pause(ctx)
	}
	c.release(ctx)
}

// hold runs one term, which is safe up to until.
func (c *Candidate) hold(ctx context.Context, until time.Time, lead func(context.Context)) {
	term, end := context.WithCancelCause(ctx)
	defer end(nil)
	expiry := time.AfterFunc(time.Until(until), func() { end(errExpired) })
	defer expiry.Stop()

	c.Log.Info("leading", "identity", c.Identity)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		lead(term)
	}()
	for c.pause(term) {
		switch until, err := c.claim(term); {
		case err == nil:
			expiry.Reset(time.Until(until))
		case errors.Is(err, errTaken):
			end(err)
		}
	}
	<-stopped
	if ctx.Err() == nil {
		c.Log.Warn("no longer leading; the controllers have stopped", "cause", context.Cause(term))
	}
}

func (c *Candidate) pause(ctx context.Context) bool {
	select {
	case <-ctx.Done():
	case <-time.After(wait.Jitter(c.Duration/attemptsPerDuration, 0.2)):
	}
	return ctx.Err() == nil
}

// claim takes or renews the Lease, and says how long it is safe to lead.
func (c *Candidate) claim(ctx context.Context) (until time.Time, err error) {
	until = time.Now().Add(c.Duration * 2 / 3)
	attempt, cancel := context.WithTimeout(ctx, c.Duration/2)
	defer cancel()
	switch err = c.write(attempt); {
	case err == nil, errors.Is(err, errTaken):
		c.reported = ""
	case ctx.Err() != nil, apierrors.IsConflict(err), apierrors.IsAlreadyExists(err):
		// The next attempt sees who won the race.
	case err.Error() != c.reported:
		c.reported = err.Error()
		c.Log.Warn("cannot claim the Lease, without which no controller runs; retrying", "error", err)
	}
	return until, err
}

func (c *Candidate) write(ctx context.Context) error {
	lease, err := c.Leases.Get(ctx, c.Name, metav1.GetOptions{})
	missing := apierrors.IsNotFound(err)
	switch {
	case missing:
		lease = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: c.Name}}
	case err != nil:
		return err
	default:
		c.see(lease)
		lease = lease.DeepCopy()
	}
	// Deleting a Lease does not stop its holder, so what was last seen still counts.
	if other := holder(c.seen); other != "" && other != c.Identity &&
		time.Since(c.seenAt) < time.Duration(valueOf(c.seen.Spec.LeaseDurationSeconds))*time.Second {
		c.mayHold = false
		return fmt.Errorf("%w: %s", errTaken, other)
	}
	c.mayHold = true

	now := metav1.NowMicro()
	if holder(lease) != c.Identity {
		lease.Spec.HolderIdentity, lease.Spec.AcquireTime = &c.Identity, &now
		if !missing {
			lease.Spec.LeaseTransitions = new(valueOf(lease.Spec.LeaseTransitions) + 1)
		}
	}
	lease.Spec.RenewTime = &now
	lease.Spec.LeaseDurationSeconds = new(int32(math.Ceil(c.Duration.Seconds())))
	if missing {
		lease, err = c.Leases.Create(ctx, lease, metav1.CreateOptions{})
	} else {
		lease, err = c.Leases.Update(ctx, lease, metav1.UpdateOptions{})
	}
	if err == nil {
		c.see(lease)
	}
	return err
}

func (c *Candidate) see(lease *coordinationv1.Lease) {
	if c.seen == nil || c.seen.ResourceVersion != lease.ResourceVersion {
		c.seen, c.seenAt = lease, time.Now()
	}
}

// release spares the next leader the wait for the Lease to run out.
func (c *Candidate) release(ctx context.Context) {
	if !c.mayHold {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
	defer cancel()
	if err := c.vacate(ctx); err != nil && !apierrors.IsNotFound(err) {
		c.Log.Warn("cannot release the Lease; the next leader waits for it to run out", "error", err)
	}
}

func (c *Candidate) vacate(ctx context.Context) error {
	for {
		lease, err := c.Leases.Get(ctx, c.Name, metav1.GetOptions{})
		if err != nil || holder(lease) != c.Identity {
			return err
		}
		lease.Spec.HolderIdentity = nil
		// A renewal that the stop interrupted may still land in between.
		if _, err = c.Leases.Update(ctx, lease, metav1.UpdateOptions{}); !apierrors.IsConflict(err) {
			return err
		}
	}
}

func holder(lease *coordinationv1.Lease) string {
	if lease == nil {
		return ""
	}
	return valueOf(lease.Spec.HolderIdentity)
}

func valueOf[T any](p *T) (value T) {
	if p != nil {
		return *p
	}
	return value
}
