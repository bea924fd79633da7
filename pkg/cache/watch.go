package cache

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"
)

const (
	// A watch lasts between minWatch and twice that. The API server checks its right only at the start.
	minWatch = 5 * time.Minute
	// witnessPatience is how long a resumed watch may take to bring the witness.
	witnessPatience = 3 * time.Second
	// replaySeconds is the shortest watch that gets a bookmark, which comes 2 s before the end.
	replaySeconds = 3
)

func (s *Store) watch(ctx context.Context, from string, seconds int64) (watch.Interface, error) {
	return s.client("").Watch(ctx, metav1.ListOptions{ResourceVersion: from, AllowWatchBookmarks: true, TimeoutSeconds: &seconds})
}

func watchSeconds() int64 { return int64((minWatch + rand.N(minWatch)).Seconds()) }

// next returns the next event, or no object once the watch or ctx has ended.
func next(ctx context.Context, w watch.Interface) (watch.EventType, *unstructured.Unstructured, error) {
	select {
	case <-ctx.Done():
		return "", nil, nil
	case event, open := <-w.ResultChan():
		if !open {
			return "", nil, nil
		}
		if u, ok := event.Object.(*unstructured.Unstructured); ok && event.Type != watch.Error {
			return event.Type, u, nil
		}
		return "", nil, apierrors.FromObject(event.Object)
	}
}

// replay reports the changes after from, until target if a short watch gets that far.
// It returns the version that it reached.
func (s *Store) replay(ctx context.Context, from, target uint64, changed func(watch.EventType, *unstructured.Unstructured)) (reached uint64) {
	ctx, cancel := context.WithTimeout(ctx, verifyTimeout)
	defer cancel()
	w, err := s.watch(ctx, strconv.FormatUint(from, 10), replaySeconds)
	if err != nil {
		return from
	}
	defer w.Stop()
	for reached = from; reached < target; {
		event, u, _ := next(ctx, w) // the caller sees that target was not reached
		if u == nil {
			break
		}
		reached = max(reached, parseVersion(u.GetResourceVersion()))
		if event != watch.Bookmark {
			changed(event, u)
		}
	}
	return reached
}

// expect reads the first change of a watch, which must be want. It reports whether that came.
func expect(ctx context.Context, w watch.Interface, want witness) (bool, error) {
	patience, cancel := context.WithTimeout(ctx, witnessPatience)
	defer cancel()
	for {
		event, u, err := next(patience, w)
		switch {
		case u == nil && patience.Err() != nil && ctx.Err() == nil:
			return false, errNoWitness
		case u == nil:
			return false, err
		case event == watch.Bookmark && parseVersion(u.GetResourceVersion()) < want.version:
			continue
		}
		o, err := NewObject(u)
		if err != nil {
			return false, err
		}
		if witnessOf(event, o) != want {
			return false, fmt.Errorf("%w: version %d is now another change", errRelist, want.version)
		}
		return true, nil
	}
}

// follow stores what a watch brings, until it ends. A change that is not after
// floor is one that the store should have had, and so from another history.
func (a *attempt) follow(ctx context.Context, w watch.Interface, floor uint64) error {
	s := a.store
	for {
		event, u, err := next(ctx, w)
		if u == nil {
			return err
		}
		if event == watch.Bookmark {
			s.progress.bookmarked(parseVersion(u.GetResourceVersion()))
			continue
		}
		o, err := NewObject(u)
		if err != nil {
			return fmt.Errorf("%w: %w", errRelist, err)
		}
		if floor > 0 && o.version <= floor {
			return fmt.Errorf("%w: the store never had version %d of %s", errRelist, o.version, o.key)
		}
		if event == watch.Deleted {
			s.apply(o.key, nil, o.version)
		} else {
			s.put(o, u)
		}
		a.history.witness.Store(new(witnessOf(event, o)))
		a.advanced = true
	}
}
