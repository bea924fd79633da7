package transport

import (
	"slices"
	"time"
)

// A stream sends in rounds. A round is all that waited when it began, in the order of
// each object's last change, so the node gets the cluster's versions in rising order.
// What changes meanwhile waits for the next round, and so no object waits for ever.
// At the end of a round the node has the view as it was when the round began.

// round is what is left of the round under way.
type round struct {
	transitions []transition
	// since is when its oldest change was made.
	since time.Time
	// reached is the version to announce at its end, or 0.
	reached uint64
	// repeats says that an object may have several transitions.
	repeats bool
	// first is set if transitions are part of it, and so shared with other streams.
	first *firstSync
}

// transition takes the node from one version of an object to another. A nil want deletes it.
type transition struct {
	id         ID
	base, want *Object
	exact      bool
	// present says that the node has some copy before the transition.
	present bool
	// refreshes says that the node needs the very bytes of want.
	refreshes bool
	// deleted is the version of a deletion, if that is known.
	deleted uint64
}

// Announce tells the node, after all that has been set so far, that its copy has every
// change up to a version of the stream's resource.
func (s *Stream) Announce(version uint64) {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	s.announced = max(s.announced, version)
	s.schedule()
}

// beginRound empties the queue. The entries then describe the node as it will be.
func (s *Stream) beginRound() {
	s.round = round{transitions: make([]transition, 0, s.changes.Len()), since: s.oldestChange(), reached: s.announced}
	s.announced, s.shortLivedBytes = 0, 0
	if s.phase == phaseSyncing {
		s.round.reached = max(s.round.reached, s.reached())
	}
	const smallMap = 8
	grown := len(s.entries) > smallMap
	for s.changes.Len() > 0 {
		c := s.changes.Remove(s.changes.Front()).(*change)
		if c.final != nil {
			s.round.transitions, s.round.repeats = append(s.round.transitions, *c.final), true
			continue
		}
		e := s.entries[c.id]
		e.change = nil
		if c.base.isVersion(e.want) {
			e.want, e.pinned = c.base, !e.exact && !c.base.verbatim() // the view changed back while the object waited
		} else {
			s.round.transitions = append(s.round.transitions, transition{
				id: c.id, base: c.base, want: e.want, exact: e.exact, present: e.present, refreshes: e.pinned,
			})
			if e.want != nil && !e.want.isHold {
				e.present, e.exact = true, true
			}
		}
		s.store(c.id, e)
	}
	if grown && len(s.entries) == 0 {
		s.entries = nil // a map never shrinks
	}
}

func (s *Stream) reached() uint64 {
	if s.source.Reached == nil {
		return 0
	}
	return s.source.Reached()
}

// oldestChange returns when the longest wait in the queue began, or the zero time.
func (s *Stream) oldestChange() (oldest time.Time) {
	for c := s.changes.Front(); c != nil; c = c.Next() {
		if since := c.Value.(*change).since; oldest.IsZero() || since.Before(oldest) {
			oldest = since
		}
	}
	return oldest
}

// backlog counts the changes that have yet to be sent, and says since when the oldest waits.
func (s *Stream) backlog() (changes int, since time.Time) {
	if len(s.round.transitions) > 0 {
		return len(s.round.transitions) + s.changes.Len(), s.round.since
	}
	return s.changes.Len(), s.oldestChange()
}

// unsent returns the next transition of an object that its entry does not show.
func (s *Stream) unsent(id ID) (transition, bool) {
	if i := slices.IndexFunc(s.round.transitions, func(t transition) bool { return t.id == id }); i >= 0 {
		return s.round.transitions[i], true
	}
	for c := s.changes.Front(); c != nil; c = c.Next() {
		if final := c.Value.(*change).final; final != nil && final.id == id {
			return *final, true
		}
	}
	return transition{}, false
}
