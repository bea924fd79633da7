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
}

// transition takes the node from one version of an object to another. A nil want deletes it.
type transition struct {
	id         ID
	base, want *Object
	exact      bool
	// present says that the node has some copy before the transition.
	present bool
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
	if s.phase == phaseSyncing && s.source.Reached != nil {
		s.round.reached = max(s.round.reached, s.source.Reached())
	}
	for s.changes.Len() > 0 {
		c := s.changes.Remove(s.changes.Front()).(*change)
		if c.final != nil {
			s.round.transitions, s.round.repeats = append(s.round.transitions, *c.final), true
			continue
		}
		e := s.entries[c.id]
		e.change = nil
		if c.base.isVersion(e.want) {
			e.want = c.base // the view changed back while the object waited
		} else {
			s.round.transitions = append(s.round.transitions, transition{id: c.id, base: c.base, want: e.want, exact: e.exact, present: e.present})
			if e.want != nil && !e.want.isHold {
				e.present, e.exact = true, true
			}
		}
		s.store(c.id, e)
	}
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

// batch is a stream's next message, taken under the lock and encoded outside it.
type batch struct {
	stream      *Stream
	transitions []transition
	// partial says that its round goes on. Otherwise reached is the round's.
	partial bool
	reached uint64
	synced  bool
}

// takeBatch takes transitions until they have used up room, in bytes.
func (s *Stream) takeBatch(room *int) batch {
	if len(s.round.transitions) == 0 {
		s.beginRound()
	}
	left, n := s.round.transitions, 0
	taken := map[ID]bool{}
	for ; *room > 0 && n < len(left) && !taken[left[n].id]; n++ {
		if s.round.repeats {
			taken[left[n].id] = true
		}
		*room -= 16
		if want := left[n].want; want != nil && !want.isHold {
			*room -= len(want.data)
		}
	}
	b := batch{stream: s, transitions: left[:n], partial: n < len(left), reached: s.round.reached}
	s.round.transitions = left[n:]
	if !b.partial {
		s.round, b.synced, s.phase = round{}, s.phase == phaseSyncing, phaseLive
	}
	return b
}

// appendTo encodes the batch. Only the link's writer calls it.
func (b batch) appendTo(dst []byte, comp *compressor) []byte {
	if len(b.transitions) == 0 && !b.synced && b.reached == 0 {
		return dst
	}
	s, start := b.stream, len(dst)
	dst = slices.Grow(dst, 128) // room for a small delta, in one allocation
	dst = appendRecord(dst, recBegin, make(fields, 0, 16).uint(s.subscribe.stream))
	if len(b.transitions) == 1 {
		// The usual case, and the one in which all nodes need the same bytes.
		dst = b.transitions[0].appendTo(dst, comp)
	} else {
		var records []byte
		for _, t := range b.transitions {
			records = t.appendTo(records, nil)
		}
		dst = append(dst, comp.compress(records)...)
	}

	position := s.source.Position()
	if b.synced {
		dst = appendRecord(dst, recSynced, b.appendProgress(position.append(nil).string(s.source.Kind)))
	} else {
		moved := make(Position, 0, 8)
		for _, m := range position {
			if !slices.Contains(s.sentPosition, m) {
				moved = append(moved, m)
			}
		}
		dst = appendRecord(dst, recCommit, b.appendProgress(moved.append(make(fields, 0, 64))))
	}
	s.sentPosition = position
	if s.source.Sent != nil {
		s.source.Sent(len(b.transitions), len(dst)-start)
	}
	return dst
}

// appendProgress adds the last field of a Commit or Synced, which the usual batch leaves out.
func (b batch) appendProgress(f fields) fields {
	switch {
	case b.partial:
		return f.uint(0)
	case b.reached != 0:
		return f.uint(b.reached)
	default:
		return f
	}
}

func (t transition) appendTo(dst []byte, comp *compressor) []byte {
	if t.want != nil {
		return t.want.appendTo(dst, t.base, t.exact, comp)
	}
	body := fields{}.hash(uint64(t.id))
	if t.deleted != 0 {
		body = body.uint(t.deleted)
	}
	return appendRecord(dst, recDelete, body)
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
