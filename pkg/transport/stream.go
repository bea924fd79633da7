package transport

import (
	"container/list"
	"context"
	"slices"
	"time"
)

// Stream is the proxy's end of one subscription. The handler fills it with Set,
// calls Start, and keeps calling Set. No method blocks on the node.
type Stream struct {
	session   *Session
	subscribe subscribeBody
	caller    caller       // that of its first token
	token     *streamToken // nil for the node
	cancel    context.CancelFunc

	// Guarded by session.mu.
	phase        phase
	entries      map[ID]entry
	changes      list.List // of *change, oldest first
	syncLeft     int       // changes that must be sent before Synced
	buckets      int       // of the Summary
	source       Source
	sentPosition Position
	scheduled    bool // in session.due
}

type phase uint8

const (
	phaseFilling      phase = iota // the handler has not called Start
	phaseSummaryDue                // the digests differ, and a Summary must be sent
	phaseInventoryDue              // the Summary has been sent
	phaseSyncing                   // sending what the node lacks, up to Synced
	phaseLive                      // sending changes as they come
	phaseEnded
)

// entry is one key of a stream.
type entry struct {
	want *Object // nil while a deletion waits
	// change is set while the node may not have want.
	change  *list.Element
	present bool // the node has some copy
	exact   bool // that copy has all the bytes of nodeCopy, not only the tagged ones
}

// change is a key's place in the queue. However often the object changes
// meanwhile, it is sent once, as it is by then.
type change struct {
	id           ID
	base         *Object // what the node has, if that is known
	since        time.Time
	beforeSynced bool // counted in Stream.syncLeft
}

// Source describes where a stream's objects come from.
type Source struct {
	Kind string
	// Position returns marks that nothing given to Set so far is newer than.
	Position func() Position
	// Sent, if set, is told of each batch that leaves, with its compressed size.
	Sent func(objects, bytes int)
}

// Session returns the connection that the stream belongs to.
func (s *Stream) Session() *Session { return s.session }

// Query returns what the node asked for.
func (s *Stream) Query() Query { return s.subscribe.query }

// Position returns how new the node's copy may be.
func (s *Stream) Position() Position { return s.subscribe.position }

// Resumed reports whether the node came with objects.
func (s *Stream) Resumed() bool { return s.subscribe.digest.count > 0 }

// Set says what the node should have under id: o, or nothing if o is nil.
func (s *Stream) Set(id ID, o *Object) {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	if s.phase == phaseEnded {
		return
	}
	e := s.entries[id]
	switch {
	case s.phase == phaseFilling:
		e = entry{want: o, present: o != nil && !o.isHold}
	case e.change != nil:
		e.want = o
	case e.want.Serves(o):
		return
	default:
		s.enqueue(id, &e, e.want)
		e.want = o
	}
	s.store(id, e)
	s.schedule()
}

func (s *Stream) enqueue(id ID, e *entry, base *Object) {
	if e.change == nil {
		e.change = s.changes.PushBack(&change{id: id, since: time.Now()})
	}
	e.change.Value.(*change).base = base
}

func (s *Stream) dequeue(e *entry) {
	if e.change != nil && s.changes.Remove(e.change).(*change).beforeSynced {
		s.syncLeft--
	}
	e.change = nil
}

// store writes an entry back. A node that has no copy needs neither a Delete nor a Hold,
// so an object that comes and goes before it is sent leaves nothing behind.
func (s *Stream) store(id ID, e entry) {
	if !e.present && (e.want == nil || e.want.isHold) {
		s.dequeue(&e)
	}
	if e.want == nil && e.change == nil {
		delete(s.entries, id)
	} else {
		s.entries[id] = e
	}
}

// Start says that Set has been given everything that the node should have.
func (s *Stream) Start(source Source) {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	if s.phase != phaseFilling {
		return
	}
	s.source = source
	var want digest
	for id, e := range s.entries {
		if e.present {
			want.add(id, e.want.tag())
		}
	}
	switch {
	case want == s.subscribe.digest:
		s.phase = phaseSyncing
	case !s.Resumed(): // as if the node had sent an empty inventory of a single bucket
		s.buckets = 1
		s.reconcile(inventory{differs: []byte{1}})
	default:
		s.phase, s.buckets = phaseSummaryDue, bucketsFor(s.subscribe.digest.count)
	}
	s.schedule()
}

// nodeCopy returns what the node is taken to have, as far as that is known.
func (e entry) nodeCopy() *Object {
	if e.change != nil {
		return e.change.Value.(*change).base
	}
	return e.want
}

func (s *Stream) summary() []byte {
	sums := make([]digest, s.buckets)
	for id, e := range s.entries {
		if e.present {
			sums[bucketOf(id, s.buckets)].add(id, e.nodeCopy().tag())
		}
	}
	f := fields{}.uint(s.subscribe.stream).int(len(sums))
	for _, d := range sums {
		f = f.hash(d.sum)
	}
	return record(recSummary, f)
}

// reconcile replaces what the stream assumed about the node by its inventory.
func (s *Stream) reconcile(inv inventory) {
	ids := make([]ID, 0, len(inv.tags))
	for id := range s.entries {
		if inv.covers(bucketOf(id, s.buckets)) {
			ids = append(ids, id)
		}
	}
	for id := range inv.tags {
		if _, known := s.entries[id]; !known {
			ids = append(ids, id)
		}
	}
	for _, id := range ids {
		e := s.entries[id]
		tag, present := inv.tags[id]
		base := e.nodeCopy()
		assumedRight := present && base != nil && !base.isHold && base.tag() == tag
		if !assumedRight {
			base = nil
			if resumeBases := s.session.resumeBases[tag]; present && resumeBases != nil && resumeBases.id == id {
				base = resumeBases
			}
		}
		e.present, e.exact = present, false
		if base != nil && base == e.want {
			s.dequeue(&e)
		} else {
			s.enqueue(id, &e, base)
		}
		s.store(id, e)
	}
	for c := s.changes.Front(); c != nil; c = c.Next() {
		c.Value.(*change).beforeSynced = true
	}
	s.phase, s.syncLeft = phaseSyncing, s.changes.Len()
}

func (s *Stream) hasOutput() bool {
	return s.phase == phaseSummaryDue || s.phase == phaseSyncing || s.phase == phaseLive && s.changes.Len() > 0
}

func (s *Stream) clear() {
	s.phase, s.entries = phaseEnded, nil
	s.changes.Init()
}

func (s *Stream) schedule() {
	if s.hasOutput() && !s.scheduled {
		s.session.due.push(s)
		s.session.link.wake(s.caller)
	}
}

// batch is a stream's next message, taken under the lock and encoded outside it.
type batch struct {
	stream      *Stream
	transitions []transition
	synced      bool
}

// transition takes the node from one version of an object to another. A nil want deletes it.
type transition struct {
	id         ID
	base, want *Object
	exact      bool
}

// takeBatch removes changes from the queue until they have used up room, in bytes.
func (s *Stream) takeBatch(room *int) batch {
	b := batch{stream: s}
	for *room > 0 && s.changes.Len() > 0 {
		c := s.changes.Front().Value.(*change)
		e := s.entries[c.id]
		s.dequeue(&e)
		if c.base != nil && c.base.Serves(e.want) {
			e.want = c.base // the object changed back while it waited
		} else {
			b.transitions = append(b.transitions, transition{c.id, c.base, e.want, e.exact})
			*room -= 16
			if e.want != nil && !e.want.isHold {
				e.present, e.exact = true, true
				*room -= len(e.want.data)
			}
		}
		s.store(c.id, e)
	}
	if s.phase == phaseSyncing && s.syncLeft == 0 {
		s.phase, b.synced = phaseLive, true
	}
	return b
}

// appendTo encodes the batch. Only the link's writer calls it.
func (b batch) appendTo(dst []byte, comp *compressor) []byte {
	if len(b.transitions) == 0 && !b.synced {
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
		dst = appendRecord(dst, recSynced, position.append(nil).string(s.source.Kind))
	} else {
		moved := make(Position, 0, 8)
		for _, m := range position {
			if !slices.Contains(s.sentPosition, m) {
				moved = append(moved, m)
			}
		}
		dst = appendRecord(dst, recCommit, moved.append(make(fields, 0, 64)))
	}
	s.sentPosition = position
	if s.source.Sent != nil {
		s.source.Sent(len(b.transitions), len(dst)-start)
	}
	return dst
}

func (t transition) appendTo(dst []byte, comp *compressor) []byte {
	if t.want == nil {
		return appendRecord(dst, recDelete, fields{}.hash(uint64(t.id)))
	}
	return t.want.appendTo(dst, t.base, t.exact, comp)
}

// Delivery is the state of one object on one stream.
type Delivery struct {
	// Present says that the node has been sent some copy.
	Present bool
	// Pending says that a change, or the stream's sync, has yet to be sent.
	Pending bool
}

// Delivery reports on one object.
func (s *Stream) Delivery(id ID) Delivery {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	e := s.entries[id]
	return Delivery{Present: e.present && s.phase >= phaseSyncing, Pending: e.change != nil || s.phase < phaseSyncing}
}

// End stops the stream and gives the node the reason. An error that carries a
// Kubernetes Status keeps it; any other counts as 503, after which the node
// keeps its copy and tries again.
func (s *Stream) End(err error) {
	if s.session.remove(s) {
		s.session.link.sendFor(laneKey{s.caller, forStreams}, endRecord(s.subscribe.stream, err))
	}
}
