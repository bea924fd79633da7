package transport

import (
	"math"
	"slices"
	"time"
)

// Several callers on a node watch the same objects, each in a stream of its own. Streams
// of one session and one catalog are siblings, and an object crosses the link for only one:
//
//   - A sibling whose whole round equals a batch rides on it, with an Again record.
//   - Any other borrows: it names objects that a sibling's copy on the node has already.
//   - So that there is something to borrow, a stream waits a little for an older sibling
//     that is about to send the same. The node's own streams never wait for a pod's.

const (
	// maxSiblings bounds the work for each object. Further streams send all by themselves.
	maxSiblings = 8
	// borrowedSize is what a borrowed object counts towards the size of a batch.
	borrowedSize = 128
	// How long a stream waits for a sibling's next batch.
	liveWait = 500 * time.Millisecond
	syncWait = 10 * time.Second
	// maxDueToWait is how many streams a sibling may take turns with, and still be waited for.
	maxDueToWait = 8
)

// siblingState is a stream's part in that. session.mu guards it.
type siblingState struct {
	family *family // nil if it shares nothing
	// inFlight says that its last batch may not have left the lane carrier yet. No object
	// in that batch is older than inFlightFrom.
	inFlight     bool
	carrier      caller
	inFlightFrom uint64
	// waiting says that it has output but is not due.
	waiting      bool
	waitingSince time.Time
	patience     *time.Timer
}

// family is siblings, in the order in which they lead: the node's, then the others by age.
type family struct{ streams []*Stream }

func (s *Stream) joinFamily() {
	session := s.session
	if !session.lends || s.subscribe.alone {
		return
	}
	f := session.families[s.catalog]
	if f == nil {
		f = &family{}
		if session.families == nil {
			session.families = map[*Catalog]*family{}
		}
		session.families[s.catalog] = f
	}
	if len(f.streams) == maxSiblings {
		return
	}
	at := slices.IndexFunc(f.streams, func(other *Stream) bool { return s.caller == nodeCaller && other.caller != nodeCaller })
	if at < 0 {
		at = len(f.streams)
	}
	s.family, f.streams = f, slices.Insert(f.streams, at, s)
}

func (s *Stream) leaveFamily() {
	f := s.family
	if f == nil {
		return
	}
	if s.patience != nil {
		s.patience.Stop()
	}
	s.family, f.streams = nil, slices.DeleteFunc(f.streams, func(other *Stream) bool { return other == s })
	if len(f.streams) == 0 {
		delete(s.session.families, s.catalog)
	}
	f.stopWaiting()
}

func (s *Stream) hasSiblings() bool { return s.family != nil && len(s.family.streams) > 1 }

func (f *family) stopWaiting() {
	for _, s := range f.streams {
		if s.waiting {
			s.waiting = false
			s.schedule()
		}
	}
}

// landed notes that all that was pulled for a caller has left.
func (s *Session) landed(who caller) {
	s.inFlight = slices.DeleteFunc(s.inFlight, func(stream *Stream) bool {
		if stream.carrier != who {
			return false
		}
		stream.inFlight = false
		if stream.family == nil {
			return true
		}
		for _, sibling := range stream.family.streams {
			if sibling.phase == phaseSyncing && stream.phase == phaseSyncing {
				sibling.waitingSince = time.Time{} // the wait is paying off
			}
		}
		stream.family.stopWaiting()
		return true
	})
}

func (s *Stream) takeOff(carrier caller, transitions []transition) {
	if s.family == nil {
		return
	}
	if !s.inFlight {
		s.session.inFlight = append(s.session.inFlight, s)
		s.inFlight, s.carrier, s.inFlightFrom = true, carrier, math.MaxUint64
	}
	s.inFlightFrom, s.waitingSince = min(s.inFlightFrom, oldestVersion(transitions)), time.Time{}
}

func oldestVersion(transitions []transition) uint64 {
	oldest := uint64(math.MaxUint64)
	for _, t := range transitions {
		if t.want != nil {
			oldest = min(oldest, t.want.version)
		}
	}
	return oldest
}

// lender is a sibling, as the stream that takes a batch sees it.
type lender struct {
	*Stream
	// unsentFrom is the oldest version that its round has yet to bring to the node.
	unsentFrom uint64
	// awaited says that what it is about to send is worth a wait.
	awaited bool
}

// lenders needs the lock of the view, as do their methods.
func (s *Stream) lenders() []lender {
	if !s.hasSiblings() {
		return nil
	}
	patient := s.waitingSince.IsZero() || time.Since(s.waitingSince) < s.longestWait()
	lenders, leads := make([]lender, 0, len(s.family.streams)-1), true
	for _, sibling := range s.family.streams {
		if sibling == s {
			leads = false
			continue
		}
		unsent := sibling.round.transitions
		if sibling.round.first != nil { // it is sorted
			unsent = unsent[:1]
		}
		l := lender{Stream: sibling, unsentFrom: oldestVersion(unsent)}
		if sibling.inFlight && sibling.carrier != s.caller {
			l.unsentFrom = min(l.unsentFrom, sibling.inFlightFrom)
		}
		const slack = 16
		soon := sibling.pending() <= 2*s.pending()+slack && len(s.session.due.of(sibling.caller)) <= maxDueToWait
		l.awaited = leads && patient && soon && (s.phase == phaseSyncing || sibling.phase == phaseLive)
		lenders = append(lenders, l)
	}
	return lenders
}

func (s *Stream) pending() int { return len(s.round.transitions) + s.changes.Len() }

func (s *Stream) longestWait() time.Duration {
	if s.phase == phaseSyncing {
		return syncWait
	}
	return liveWait
}

// followsSync reports whether a sibling that is worth a wait is still syncing much the same
// objects. Borrowing them all afterwards takes fewer batches, which all nodes cut alike.
func (s *Stream) followsSync(lenders []lender) bool {
	const samples = 8
	left := s.round.transitions
	return s.phase == phaseSyncing && len(left) >= samples && slices.ContainsFunc(lenders, func(l lender) bool {
		if !l.awaited || l.phase == phaseLive && (!l.inFlight || l.carrier == s.caller) {
			return false
		}
		common := 0
		for i := range samples {
			if t := left[i*len(left)/samples]; t.want != nil && l.entry(t.id).want == t.want {
				common++
			}
		}
		return common >= samples/2
	})
}

// sourceOf returns the sibling from whose copy the node can take a transition's object. If
// there is none, wait says whether one is about to send it.
func (s *Stream) sourceOf(t transition, lenders []lender) (from *Stream, wait bool) {
	if t.want != nil && (t.want.isHold || t.refreshes) {
		return nil, false
	}
	for _, l := range lenders {
		if t.want == nil {
			wait = wait || l.awaited && l.deletesNext(t)
			continue
		}
		behind := l.phase < phaseSyncing || t.want.version >= l.unsentFrom
		if behind && !l.awaited {
			continue // spares a first sync most of its look-ups
		}
		e := l.entry(t.id)
		if e.want != t.want {
			continue
		}
		if behind || e.change != nil {
			wait = wait || l.awaited
			continue
		}
		if e.exact || t.want.verbatim() {
			return l.Stream, false
		}
		// The lender has resumed or moved, so nothing is known of its copy's bookkeeping. That
		// will do for a sync, unless it is a first one and the bookkeeping is known to be old.
		if current, _ := l.view.lookup(t.id); s.phase == phaseSyncing && (s.Resumed() || !current.unsent) {
			s.gotAll = false
			return l.Stream, false
		}
	}
	return nil, wait
}

// deletesNext reports whether a deletion is all that the stream has to send.
func (s *Stream) deletesNext(t transition) bool {
	if s.pending() != 1 {
		return false
	}
	if first := s.changes.Front(); first != nil {
		return first.Value.(*change).id == t.id
	}
	return s.round.transitions[0].id == t.id
}

// waitForSibling makes the stream due again when a sibling's batch has left, or its patience ends.
func (s *Stream) waitForSibling() {
	s.waiting = true
	if !s.waitingSince.IsZero() {
		return
	}
	s.waitingSince = time.Now()
	if s.patience != nil {
		s.patience.Reset(s.longestWait())
		return
	}
	s.patience = time.AfterFunc(s.longestWait(), func() {
		s.session.mu.Lock()
		defer s.session.mu.Unlock()
		if s.waiting {
			s.waiting = false
			s.schedule()
		}
	})
}

// takeRiders ends the rounds of the siblings that need just what a batch has.
func (b *batch) takeRiders() {
	s := b.stream
	plain := !b.partial && !b.synced && b.reached == 0 && len(b.transitions) > 0
	if !plain || !s.hasSiblings() || slices.ContainsFunc(b.transitions, func(t transition) bool { return t.want != nil && t.want.isHold }) {
		return
	}
	same := func(a, b transition) bool {
		return a.id == b.id && a.want == b.want && a.deleted == b.deleted && !b.refreshes
	}
	for _, r := range s.family.streams {
		mayRide := r != s && r.phase == phaseLive && (r.caller != nodeCaller || s.caller == nodeCaller) && (!r.inFlight || r.carrier == s.caller)
		if !mayRide || r.suspension != nil || r.pending() < len(b.transitions) || r.announced != 0 {
			continue
		}
		if len(r.round.transitions) == 0 {
			r.beginRound()
		}
		if r.round.reached == 0 && slices.EqualFunc(b.transitions, r.round.transitions, same) {
			r.round = round{}
			r.takeOff(s.caller, b.transitions)
			b.riders = append(b.riders, r)
		}
	}
}

// fingerprint names an object and its version in a Borrow record. It is the top of
// their term in a digest.
type fingerprint [5]byte

func fingerprintOf(id ID, tag uint64) fingerprint {
	var d digest
	d.add(id, tag)
	return fingerprint(fields(make([]byte, 0, 8)).hash(d.sum)[3:])
}

// appendBorrow appends the record for transitions whose objects one sibling has.
func appendBorrow(dst []byte, from *Stream, transitions []transition) []byte {
	body := make(fields, 0, 8+len(transitions)*len(fingerprint{})).uint(from.subscribe.stream)
	body = body.int(len(transitions))
	for _, t := range transitions {
		f := fingerprintOf(t.id, t.want.tag())
		body = append(body, f[:]...)
	}
	return appendRecord(dst, recBorrow, body)
}
