package cache

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// watchPatience is how long Select waits for the watch to bring an object that was
// changed or deleted before its body could be fetched.
const watchPatience = 5 * time.Second

// sparse says which objects of a sparse store are whole. The others are stubs.
//
// The watch carries every body, so a selected object stays whole at no cost. A fetched body
// replaces only the stub of the same write. Versions therefore change by the watch and by
// lists alone, as in any store.
type sparse struct {
	// replacing is held while a list is stored, and keeps new selections out: the
	// list has bodies only for those that it knew of.
	replacing sync.RWMutex

	mu         sync.Mutex
	selections map[Query]*selection
	labelled   int    // how many of them have a label
	next       *batch // what the fetcher has yet to begin, or nil

	wake    chan struct{} // tells the fetcher of next
	stopped chan struct{} // closed when the fetcher has ended
}

func newSparse() *sparse {
	return &sparse{selections: map[Query]*selection{}, wake: make(chan struct{}, 1), stopped: make(chan struct{})}
}

// selection outlives its last user by Options.Linger.
type selection struct {
	users int
	idle  *time.Timer
}

// Select asks for the bodies of the objects that match q. From its return until release
// is called, each of them is whole, in the store and in every Change. Gaining or losing
// a body is not reported as a Change. Call it after the store has synced. It returns at
// once for a store that is not sparse.
//
// Select must not be called by a listener or within Freeze, but release may.
func (s *Store) Select(ctx context.Context, q Query) (release func(), err error) {
	if s.sparse == nil {
		return func() {}, nil
	}
	// Selections are looked up by what an object has, so they leave out what a stub lacks.
	q.NodeName = ""
	if q.Label.Absent || q.Label.Key == "" {
		q.Label = LabelMatch{}
	}
	s.sparse.add(q)
	release = sync.OnceFunc(func() { s.unselect(q) })
	if err := s.fill(ctx, slices.DeleteFunc(s.matching(q), (*Object).Whole)); err != nil {
		release()
		if apierrors.IsForbidden(err) || apierrors.IsTooManyRequests(err) {
			return nil, err
		}
		// Any other code, such as a 404, could be taken for a word on the objects.
		return nil, apierrors.NewServiceUnavailable(fmt.Sprintf("cannot fetch %s: %v", s.resource.GroupResource(), err))
	}
	return release, nil
}

// matching is List, without the cost of an index for a query of one object.
func (s *Store) matching(q Query) []*Object {
	if q.Namespace == "" || q.Name == "" {
		return s.List(q)
	}
	if o := s.Get(Key{Namespace: q.Namespace, Name: q.Name}); q.Matches(o) {
		return []*Object{o}
	}
	return nil
}

// fill waits until the store has none of these selected stubs.
func (s *Store) fill(ctx context.Context, stubs []*Object) error {
	if len(stubs) == 0 {
		return nil
	}
	filled := func() bool {
		stubs = slices.DeleteFunc(stubs, func(o *Object) bool { return !s.lacksBody(o.key) })
		return len(stubs) == 0
	}
	if err := s.sparse.request(ctx, stubs); err != nil && !filled() {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, watchPatience)
	defer cancel()
	if err := s.progress.until(ctx, filled); err != nil {
		return fmt.Errorf("the watch has not brought a change to %s: %w", stubs[0].key, err)
	}
	return nil
}

// lacksBody reports whether the store has a stub of an object that is selected.
func (s *Store) lacksBody(key Key) bool {
	o := s.Get(key)
	return o != nil && !o.Whole() && s.wantsBody(o)
}

func (sp *sparse) add(q Query) {
	sp.replacing.RLock()
	defer sp.replacing.RUnlock()
	sp.mu.Lock()
	defer sp.mu.Unlock()
	sel := sp.selections[q]
	if sel == nil {
		sel = &selection{}
		sp.selections[q] = sel
		if q.Label.Key != "" {
			sp.labelled++
		}
	}
	if sel.idle != nil {
		sel.idle.Stop()
		sel.idle = nil
	}
	sel.users++
}

func (s *Store) unselect(q Query) {
	sp := s.sparse
	sp.mu.Lock()
	defer sp.mu.Unlock()
	sel := sp.selections[q]
	sel.users--
	if sel.users > 0 {
		return
	}
	sel.idle = time.AfterFunc(s.cache.opts.Linger, func() {
		if !sp.removeIfIdle(q) {
			return
		}
		for _, o := range s.matching(q) {
			s.adjustBody(o)
		}
	})
}

func (sp *sparse) removeIfIdle(q Query) bool {
	sp.mu.Lock()
	defer sp.mu.Unlock()
	if sel := sp.selections[q]; sel == nil || sel.users > 0 {
		return false
	}
	delete(sp.selections, q)
	if q.Label.Key != "" {
		sp.labelled--
	}
	return true
}

// wantsBody reports whether the store should hold o whole.
func (s *Store) wantsBody(o *Object) bool {
	sp := s.sparse
	if sp == nil {
		return true
	}
	sp.mu.Lock()
	defer sp.mu.Unlock()
	namespace, name := o.key.Namespace, o.key.Name
	for _, q := range [...]Query{{Namespace: namespace, Name: name}, {Namespace: namespace}, {Name: name}, {}} {
		if sp.selections[q] != nil {
			return true
		}
		if sp.labelled == 0 {
			continue
		}
		for key, value := range o.Labels() {
			q.Label = LabelMatch{Key: key, Value: value}
			if sp.selections[q] != nil {
				return true
			}
		}
	}
	return false
}

// adjustBody gives the stored object the body of o, or takes its body away, as the
// selections now demand. It does nothing if the store has another write than o.
func (s *Store) adjustBody(o *Object) {
	s.cache.Freeze(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		old := s.objects[o.key]
		if !old.sameWrite(o) {
			return
		}
		switch wanted := s.wantsBody(old); {
		case wanted && !old.Whole():
			s.set(o.key, old, o)
		case !wanted && old.Whole():
			s.set(o.key, old, old.stub())
			s.cache.decoded.remove(old)
		}
	})
}
