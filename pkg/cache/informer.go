package cache

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"edgeproxy.io/edgeproxy/internal/sleep"
)

const (
	minRetry = 250 * time.Millisecond
	maxRetry = 4 * time.Second
	// refusedRetry follows a list whose watch was forbidden.
	refusedRetry = 30 * time.Second
	// missingAfter is how many 404s in a row show that a resource has gone.
	missingAfter = 3
	// refusedAfter is how many refusals in a row show that the right to a resource has
	// gone. An API server that is starting refuses for a moment.
	refusedAfter = 3
)

// inform keeps the store filled until ctx ends.
func (s *Store) inform(ctx context.Context) {
	log := s.cache.opts.Log.With("resource", s.resource.GroupResource().String())
	initial := wait.Backoff{Duration: minRetry, Cap: maxRetry, Factor: 2, Jitter: 0.5, Steps: math.MaxInt}
	backoff, reported, missing := initial, "", 0
	refusals, unproven, past := 0, &listBudget{}, &history{}
	for ctx.Err() == nil {
		a := &attempt{store: s, history: past, began: time.Now(), unproven: unproven}
		err := a.run(ctx)
		if errors.Is(err, errNoWitness) {
			past.witness.Store(nil)
			continue
		}
		if errors.Is(err, errRelist) {
			past.resumable = false
		}
		cannotWatch := a.listed && !a.watched
		refusals++
		if !apierrors.IsForbidden(err) && !apierrors.IsUnauthorized(err) {
			refusals = 0
		} else if cannotWatch || refusals >= refusedAfter {
			s.progress.setRefusal(err)
		}
		switch {
		case ctx.Err() != nil:
			return
		case !a.listed && apierrors.IsNotFound(err):
			// Emptying a store deletes its objects on every node, so one 404 from an
			// API server that is starting must not be enough.
			missing++
			past.resumable = false
			if missing >= missingAfter || s.Len() == 0 {
				s.progress.uninstalled()
				s.progress.setRefusal(nil)
				s.replace(nil, 0)
				s.progress.listed(a.began, 0, "", false)
			}
		case err == nil || errors.Is(err, errRelist):
			log.Debug("the watch has ended", "resuming", past.resumable, "cause", err)
			missing, reported = 0, ""
			if time.Since(a.began) > maxRetry {
				backoff = initial
			}
			if time.Since(a.began) >= minWatch {
				continue
			}
		case err != nil:
			s.progress.failed(err)
			if apierrors.IsForbidden(err) && cannotWatch {
				// After this one step, Cap applies.
				backoff.Duration, backoff.Steps = refusedRetry, 1
			}
			missing = 0
			if err.Error() != reported {
				reported = err.Error()
				log.Warn("cannot list and watch; retrying", "error", err)
			}
		}
		sleep.For(ctx, backoff.Step())
	}
}

// attempt is one watch, and the list or the checks that it begins with.
type attempt struct {
	store *Store
	began time.Time
	// These are shared by a store's attempts.
	history  *history
	unproven *listBudget

	listed   bool // the API server has answered a list, if only of one object
	watched  bool
	advanced bool // the watch has brought a change
}

// start is where a watch begins.
type start struct {
	from    string
	version uint64   // that the store has reached
	witness *witness // that the watch must bring first, or nil
	resumed bool
}

// run returns nil if the watch has merely ended.
func (a *attempt) run(ctx context.Context) error {
	s := a.store
	begin := a.list
	if a.history.resumable {
		begin = a.resume
	}
	at, err := begin(ctx)
	if err != nil {
		return err
	}
	a.listed = true

	w, err := s.watch(ctx, at.from, watchSeconds())
	if expired(err) {
		return a.ended(at, err)
	}
	if err != nil {
		return err
	}
	defer w.Stop()
	a.watched = true
	s.progress.setRefusal(nil)

	var floor uint64
	if at.witness != nil {
		if came, err := expect(ctx, w, *at.witness); !came {
			return a.ended(at, err)
		}
		floor = at.version
	}
	s.progress.failed(nil)

	// A check that fails ends the watch.
	ctx, end := context.WithCancel(ctx)
	var checks sync.WaitGroup
	var claimsErr, auditErr error
	checks.Go(func() {
		claimsErr = a.verifyClaims(ctx)
		end()
	})
	if at.witness == nil {
		objects := s.all()
		checks.Go(func() {
			if auditErr = a.prove(ctx, at, objects); auditErr != nil {
				end()
			}
		})
	}
	err = a.ended(at, a.follow(ctx, w, floor))
	end()
	checks.Wait()
	if errors.Is(auditErr, context.Canceled) {
		auditErr = nil // it is still owed
	}
	return errors.Join(err, claimsErr, auditErr)
}

func (a *attempt) list(ctx context.Context) (start, error) {
	last, err := a.store.list(ctx)
	if err != nil {
		return start{}, err
	}
	version := parseVersion(last.version)
	a.history.resumable = version > 0
	a.history.proven.Store(true)
	a.history.witness.Store(nil)
	a.store.progress.listed(a.began, version, last.kind, true)
	return start{from: last.version, version: version}, nil
}

func (a *attempt) resume(ctx context.Context) (start, error) {
	p := &a.store.progress
	at := start{version: read(p, &p.seen), resumed: true}
	present, err := a.store.clusterVersion(ctx)
	if err != nil {
		return at, err
	}
	if present < at.version {
		a.history.resumable = false
		return a.list(ctx)
	}
	from := at.version
	if w := a.history.witness.Load(); w != nil && w.version > 1 && a.history.proven.Load() {
		at.witness, from = w, w.version-1
	} else {
		a.history.proven.Store(false)
	}
	at.from = strconv.FormatUint(from, 10)
	return at, nil
}

// prove follows a start without a witness, at which the store held objects.
func (a *attempt) prove(ctx context.Context, at start, objects []*Object) error {
	if at.resumed {
		err := a.store.audit(ctx, objects, at.version)
		if apierrors.ReasonForError(err) != metav1.StatusReasonUnknown && !apierrors.IsTooManyRequests(err) {
			// Not every API server can list metadata, or at an exact version.
			err = fmt.Errorf("%w: %w", errRelist, err)
		}
		if err != nil {
			return err
		}
		a.history.proven.Store(true)
	}
	a.findWitness(ctx, objects, at.version)
	return nil
}

// ended says what follows from the error with which a watch ended.
func (a *attempt) ended(at start, err error) error {
	// An error that comes back at once, such as an event that does not decode, would do so for ever.
	recurs := at.resumed && !a.advanced && time.Since(a.began) < maxRetry
	switch {
	case err == nil || errors.Is(err, errRelist) || errors.Is(err, errNoWitness):
		return err
	case expired(err) && at.witness != nil:
		return errNoWitness // a later version may still be in the watch cache
	case expired(err) || recurs:
		return fmt.Errorf("%w: %w", errRelist, err)
	default:
		return nil
	}
}

func expired(err error) bool { return apierrors.IsResourceExpired(err) || apierrors.IsGone(err) }
