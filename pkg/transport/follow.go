package transport

import (
	"cmp"
	"slices"
	"time"
	"weak"
)

// A stream that follows a view has an entry only where its node differs from the view.

// lock takes the session's lock, and before it the one for reading the stream's view.
func (s *Stream) lock() (unlock func()) {
	s.session.mu.Lock()
	c := s.catalog
	if c == nil {
		return s.session.mu.Unlock
	}
	s.session.mu.Unlock()
	c.mu.RLock()
	s.session.mu.Lock()
	return func() {
		s.session.mu.Unlock()
		c.mu.RUnlock()
	}
}

// entry returns the state of a key. It needs lock.
func (s *Stream) entry(id ID) entry {
	if e, differs := s.entries[id]; differs || s.view == nil {
		return e
	}
	current, _ := s.view.lookup(id)
	return s.entryFor(current)
}

// entryFor returns the state of a key under which the node has what its view has.
func (s *Stream) entryFor(current cell) entry {
	o := current.object
	if o == nil || o.isHold {
		return entry{want: o}
	}
	exact := s.gotAll || current.since > s.joined
	if current.unsent {
		exact = s.gotAll && current.since <= s.joined
	}
	return entry{want: o, present: true, exact: exact}
}

// all yields the state of every key. It needs lock.
func (s *Stream) all(yield func(ID, entry) bool) {
	for id, e := range s.entries {
		if !yield(id, e) {
			return
		}
	}
	for id, current := range s.view.all {
		if _, differs := s.entries[id]; !differs && !yield(id, s.entryFor(current)) {
			return
		}
	}
}

// viewChanged queues a change of the view. It needs the catalog's lock.
func (s *Stream) viewChanged(id ID, old cell, o *Object, removedAt *uint64) {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	if s.phase == phaseEnded {
		return
	}
	e, differs := s.entries[id]
	if !differs {
		e = s.entryFor(old)
	}
	switch {
	case s.suspension != nil:
		s.suspension.note(id, e.want, removedAt)
		s.change(id, e, o)
	case removedAt != nil:
		s.remove(id, e, *removedAt)
	default:
		s.change(id, e, o)
	}
	s.touch()
}

// touch has the next Flush schedule the stream. It needs the catalog's lock and the session's.
func (s *Stream) touch() {
	if !s.touched {
		s.touched = true
		s.catalog.touched = append(s.catalog.touched, s)
	}
}

// Move has a stream follow another view of the same catalog, which has no stream yet.
// After the next Flush its node is sent the differences.
func (s *Stream) Move(to *View) {
	c := to.catalog
	c.mu.Lock()
	defer c.mu.Unlock()
	from := s.view
	if from == nil {
		return // it ended before Start
	}
	type difference struct {
		id  ID
		old cell
		now *Object
	}
	var differences []difference
	for _, id := range c.mayDiffer(from, to) {
		old, _ := from.lookup(id)
		if now, _ := to.lookup(id); !sameTag(old.object, now.object) {
			differences = append(differences, difference{id, old, now.object})
		}
	}
	slices.SortStableFunc(differences, func(a, b difference) int { return cmp.Compare(a.now.order(), b.now.order()) })
	for _, d := range differences {
		s.viewChanged(d.id, d.old, d.now, nil)
	}
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	from.stream, to.stream = nil, s
	s.view, s.joined, s.gotAll = to, c.clock, false
}

// rootDifference is the IDs under which two roots differed at a time of the clock.
type rootDifference struct {
	from, to weak.Pointer[View]
	at       uint64
	ids      []ID
}

// mayDiffer returns, in order, all the IDs under which two views can have different objects.
func (c *Catalog) mayDiffer(from, to *View) (ids []ID) {
	for _, v := range []*View{from, to} {
		for ; v.parent != nil; v = v.parent {
			for id := range v.cells {
				ids = append(ids, id)
			}
		}
	}
	if a, b := from.root(), to.root(); a != b {
		known := c.lastMove.from.Value() == a && c.lastMove.to.Value() == b && c.lastMove.at >= max(a.edited, b.edited)
		if !known {
			c.lastMove = rootDifference{weak.Make(a), weak.Make(b), c.clock, slices.Concat(a.notIn(b), b.notIn(a))}
		}
		ids = append(ids, c.lastMove.ids...)
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

func (v *View) notIn(other *View) (ids []ID) {
	for id, s := range v.cells {
		if !sameTag(s.object, other.cells[id].object) {
			ids = append(ids, id)
		}
	}
	return ids
}

// firstSync is the round that gives an empty node a view, as it was at a time of the clock.
type firstSync struct {
	at          uint64
	transitions []transition
}

// minSharedSync is how many objects make a first sync worth sharing.
const minSharedSync = 32

// beginFirstSync needs the catalog's lock, for writing.
func (s *Stream) beginFirstSync() {
	s.phase, s.removals, s.gotAll = phaseSyncing, nil, true
	if first := s.view.sharedFirstSync(); len(first.transitions) > 0 {
		s.round = round{transitions: first.transitions, since: time.Now(), reached: s.reached(), first: first}
	}
}

func (v *View) sharedFirstSync() *firstSync {
	for len(v.cells) == 0 && v.parent != nil {
		v = v.parent
	}
	first := v.firstSync.Value()
	for layer := v; layer != nil && first != nil; layer = layer.parent {
		if layer.edited > first.at {
			first = nil
		}
	}
	if first != nil {
		return first
	}
	first = &firstSync{at: v.catalog.clock, transitions: make([]transition, 0, v.digest().count)}
	for id, s := range v.all {
		if !s.object.isHold {
			first.transitions = append(first.transitions, transition{id: id, want: s.object})
		}
	}
	slices.SortFunc(first.transitions, func(a, b transition) int {
		return cmp.Or(cmp.Compare(a.want.version, b.want.version), cmp.Compare(a.id, b.id))
	})
	if len(first.transitions) >= minSharedSync {
		v.firstSync = weak.Make(first)
	}
	return first
}
