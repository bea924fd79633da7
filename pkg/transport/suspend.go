package transport

import (
	"cmp"
	"maps"
	"slices"
)

// suspension is what a suspended stream's view has done to each key.
type suspension map[ID]interim

type interim struct {
	// before is what the node was to have when the suspension began.
	before *Object
	// removedAt is the version of the last Remove, or 0.
	removedAt uint64
}

// Suspend keeps a stream that follows a view from sending, until end and the next Flush.
// Its node is then sent only the outcome of the edits and moves in between, so those
// may pass through states that the node must not see.
func (s *Stream) Suspend() (end func()) {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	if s.view == nil { // it ended before Start
		return func() {}
	}
	s.suspension = suspension{}
	return s.endSuspension
}

func (s suspension) note(id ID, want *Object, removedAt *uint64) {
	i, known := s[id]
	if !known {
		i.before = want
	}
	if removedAt != nil {
		i.removedAt = *removedAt
	}
	s[id] = i
}

// endSuspension gives the removals that have stood their versions.
func (s *Stream) endSuspension() {
	s.catalog.mu.Lock()
	defer s.catalog.mu.Unlock()
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	removed := s.suspension
	s.suspension = nil
	if s.phase == phaseEnded {
		return
	}
	maps.DeleteFunc(removed, func(id ID, i interim) bool { return i.removedAt == 0 || s.entry(id).want != nil })
	byVersion := func(a, b ID) int { return cmp.Compare(removed[a].removedAt, removed[b].removedAt) }
	for _, id := range slices.SortedFunc(maps.Keys(removed), byVersion) {
		e := s.entries[id]
		e.want = removed[id].before
		s.remove(id, e, removed[id].removedAt)
	}
	s.touch()
}
