package transport

import (
	"cmp"
	"container/list"
	"math"
	"slices"
	"time"
)

// maxShortLivedBytes bounds, for each round, the objects that are sent although they
// came and went while they waited. A client may have been told of them in a response.
const maxShortLivedBytes = batchSize

// removal is an object's end.
type removal struct {
	last    *Object
	version uint64
}

// Remove is Set with nil for an object that left the view through its own change, which
// has a version. The node gets the object's last state, and then the deletion.
func (s *Stream) Remove(id ID, version uint64) {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	s.remove(id, s.entries[id], version)
	s.schedule()
}

func (s *Stream) remove(id ID, e entry, version uint64) {
	switch {
	case e.want == nil:
	case s.phase == phaseFilling:
		s.noteRemoval(id, removal{e.want, version})
		delete(s.entries, id)
	case s.phase < phaseSyncing:
		s.noteRemoval(id, removal{e.want, version})
		s.change(id, e, nil)
	default:
		s.finish(id, e, version)
	}
}

// Removed tells a stream, before Start, of an object that went after the node's position: its
// last state, and the version of its deletion.
func (s *Stream) Removed(last *Object, version uint64) {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	if s.phase == phaseFilling {
		s.noteRemoval(last.id, removal{last, version})
	}
}

// noteRemoval keeps a removal for reconcile, which learns whether the node needs it. The
// bound is for a node that sends no inventory.
func (s *Stream) noteRemoval(id ID, r removal) {
	const maxRemovals = 4096
	if !s.Resumed() || len(s.removals) == maxRemovals || r.version <= s.removals[id].version {
		return
	}
	if s.removals == nil {
		s.removals = map[ID]removal{}
	}
	s.removals[id] = r
}

// finish replaces an entry by the transitions that end its object. Nothing merges with
// those, so a successor under the same name follows the deletion.
func (s *Stream) finish(id ID, e entry, version uint64) {
	delete(s.entries, id)
	if e.change != nil {
		c := e.change.Value.(*change)
		crowded := !e.present && s.shortLivedBytes >= maxShortLivedBytes
		if e.want.isHold || c.base.isVersion(e.want) || crowded {
			s.dequeue(&e)
		} else {
			c.final = &transition{id: id, base: c.base, want: e.want, exact: e.exact, present: e.present}
			if !e.present {
				s.shortLivedBytes += len(e.want.data)
			}
			e.present = true
		}
	}
	if e.present {
		s.changes.PushBack(&change{id: id, since: time.Now(), final: &transition{id: id, present: true, deleted: version}})
	}
}

// finishMissed queues the end of an object that the node has under a tag, if that end is
// known and the view has no object under the name but a later one. It reports whether it did.
func (s *Stream) finishMissed(id ID, e entry, tag uint64, base *Object) bool {
	r, known := s.removals[id]
	if !known || e.want != nil && (e.want.version <= r.version || e.want.tag() == tag) {
		return false
	}
	s.dequeue(&e)
	old := entry{want: r.last, present: true}
	if r.last.tag() != tag {
		s.enqueue(id, &old, base)
	}
	s.finish(id, old, r.version)
	if e.want != nil {
		successor := entry{want: e.want}
		s.enqueue(id, &successor, nil)
		s.store(id, successor)
	}
	return true
}

// sortQueue puts the changes in the cluster's order. Deletions without a version come last.
func (s *Stream) sortQueue() {
	type place struct {
		element *list.Element
		version uint64
	}
	places := make([]place, 0, s.changes.Len())
	for element := s.changes.Front(); element != nil; element = element.Next() {
		c := element.Value.(*change)
		t := transition{want: s.entries[c.id].want}
		if c.final != nil {
			t = *c.final
		}
		version := cmp.Or(t.deleted, math.MaxUint64)
		if t.want != nil {
			version = t.want.version
		}
		places = append(places, place{element, version})
	}
	slices.SortStableFunc(places, func(a, b place) int { return cmp.Compare(a.version, b.version) })
	for _, p := range places {
		s.changes.MoveToBack(p.element)
	}
}
