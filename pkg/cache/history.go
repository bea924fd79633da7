package cache

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"
)

// A watch that has ended is resumed. But etcd may have been restored meanwhile, and may
// since have passed the store's version, which then stands for other changes. The API server
// would not object. So each resumption needs evidence that the history is the store's own:
//
//   - The new watch begins just before the last change that the store had, its witness, and
//     must bring that change first. A history that has the same bytes written at the same
//     version is taken to be the same up to there, and the watch brings all that follows.
//   - If the API server's watch cache began after the last change, there is no witness.
//     The watch resumes at once, and an audit compares the store with a list of metadata.

var (
	// errRelist marks the errors after which the store must list again.
	errRelist = errors.New("the watch cannot resume")
	// errNoWitness ends an attempt that can be repeated without the witness.
	errNoWitness = errors.New("the API server does not repeat the last change")
)

// witness identifies one event.
type witness struct {
	event   watch.EventType
	version uint64
	hash    uint64
}

func witnessOf(event watch.EventType, o *Object) witness {
	return witness{event, o.version, xxhash.Sum64(o.JSON())}
}

// history is what a store's attempts know of how it came to its state.
type history struct {
	// resumable is set from a list until something calls for another.
	resumable bool
	// proven is set unless an audit is owed. Until then a witness says nothing of earlier changes.
	proven  atomic.Bool
	witness atomic.Pointer[witness]
}

// newer returns the object that was written later. a may be nil.
func newer(a, b *Object) *Object {
	if a == nil || b.version > a.version {
		return b
	}
	return a
}

// findWitness looks for the last change before version, when the store held objects. That is
// the write of the newest object, unless another object was deleted after it.
func (a *attempt) findWitness(ctx context.Context, objects []*Object, version uint64) {
	var newest *Object
	for _, o := range objects {
		newest = newer(newest, o)
	}
	if newest == nil || newest.version < 2 { // a watch from 0 is no replay
		return
	}
	var last *witness
	passedNewest := false
	reached := a.store.replay(ctx, newest.version-1, version, func(event watch.EventType, u *unstructured.Unstructured) {
		if o, err := NewObject(u); err == nil && o.version <= version {
			last = new(witnessOf(event, o))
			passedNewest = passedNewest || o.sameWrite(newest)
		}
	})
	if passedNewest && reached >= version {
		a.history.witness.CompareAndSwap(nil, last)
	}
}

// audit returns nil if the cluster's history led to the objects that the store held at version.
func (s *Store) audit(ctx context.Context, objects []*Object, version uint64) error {
	unlisted := make(map[Key]*Object, len(objects))
	for _, o := range objects {
		unlisted[o.key] = o
	}
	var unknown, newest *Object
	last, err := s.listStubs(ctx, func(o *Object) {
		held := unlisted[o.key]
		delete(unlisted, o.key)
		switch {
		case o.version > version: // the watch brings it
		case !held.sameWrite(o), !held.Whole() && !held.Equal(o):
			unknown = o
		case held.Whole():
			newest = newer(newest, held)
		}
	})
	if err != nil {
		return err
	}
	if unknown != nil {
		return fmt.Errorf("%w: the store never had version %d of %s", errRelist, unknown.version, unknown.key)
	}
	same, err := s.clusterHas(ctx, newest, last.version)
	if err != nil {
		return err
	}
	if !same {
		return fmt.Errorf("%w: version %d of %s has other content", errRelist, newest.version, newest.key)
	}

	// What was not listed must have been deleted since, so the watch has to bring that.
	objects = slices.DeleteFunc(slices.Clone(objects), func(o *Object) bool { return unlisted[o.key] == nil })
	patience, cancel := context.WithTimeout(ctx, watchPatience)
	defer cancel()
	err = s.progress.until(patience, func() bool {
		objects = slices.DeleteFunc(objects, func(o *Object) bool { return !s.Get(o.key).sameWrite(o) })
		return len(objects) == 0
	})
	if err != nil && ctx.Err() == nil {
		return fmt.Errorf("%w: %s is gone, and no deletion came", errRelist, objects[0].key)
	}
	return err
}

// clusterHas reports whether the cluster had exactly o at a version. After a restore, a UID
// and a resourceVersion can stand for other content. If the newest of the objects that seem
// unchanged has the same content, the history is the same up to it, and so are the others.
func (s *Store) clusterHas(ctx context.Context, o *Object, at string) (same bool, err error) {
	if o == nil {
		return true, nil
	}
	err = s.fetch(ctx, []*Object{o}, at, func(fetched *Object) { same = same || fetched.Equal(o) })
	return same, err
}
