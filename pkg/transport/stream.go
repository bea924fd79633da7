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
	session *Session
	offer   subscribe
	cancel  context.CancelFunc

	// Guarded by session.mu.
	phase   phase
	entries map[ID]entry
	changes list.List // of *change, oldest first
	owed    int       // changes that must be sent before Synced
	buckets int
	source  Source
	sent    Position
	ready   bool // in session.ready
}

type phase uint8

const (
	filling     phase = iota
	summarising       // the digests differ, and a Summary is due
	awaiting          // the node's Inventory is due
	syncing
	live
	ended
)

// entry is one key of a stream.
type entry struct {
	want *Object // nil while a deletion waits
	// change is set while the node may not have want.
	change *list.Element
	// present says that the node has some copy. exact says that it has the very
	// bytes, not only the tagged ones, of want or of the change's base.
	present, exact bool
}

// change is a key's place in the queue. However often the object changes
// meanwhile, it is sent once, as it is by then.
type change struct {
	id    ID
	base  *Object // what the node has, if that is known
	since time.Time
	owed  bool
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
func (s *Stream) Query() Query { return s.offer.query }

// Token returns the caller's bearer token. Without one the caller is the node.
func (s *Stream) Token() string { return s.offer.token }

// Position returns how new the node's copy may be.
func (s *Stream) Position() Position { return s.offer.position }

// Resumed reports whether the node came with objects.
func (s *Stream) Resumed() bool { return s.offer.digest.count > 0 }

// Set says what the node should have under id: o, or nothing if o is nil.
func (s *Stream) Set(id ID, o *Object) {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	if s.phase == ended {
		return
	}
	e := s.entries[id]
	switch {
	case s.phase == filling:
		e = entry{want: o, present: o != nil && !o.hold}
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
	if e.change != nil && s.changes.Remove(e.change).(*change).owed {
		s.owed--
	}
	e.change = nil
}

// store writes an entry back. What comes and goes unseen by the node leaves no trace.
func (s *Stream) store(id ID, e entry) {
	if !e.present && (e.want == nil || e.want.hold) {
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
	if s.phase != filling {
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
	case want == s.offer.digest:
		s.phase = syncing
	case !s.Resumed():
		s.buckets = 1
		s.reconcile(inventory{differs: []byte{1}})
	default:
		s.phase, s.buckets = summarising, bucketsFor(s.offer.digest.count)
	}
	s.schedule()
}

// had returns what the node is taken to have, as far as that is known.
func (e entry) had() *Object {
	if e.change != nil {
		return e.change.Value.(*change).base
	}
	return e.want
}

func (s *Stream) summary() []byte {
	sums := make([]digest, s.buckets)
	for id, e := range s.entries {
		if e.present {
			sums[bucketOf(id, s.buckets)].add(id, e.had().tag())
		}
	}
	f := fields{}.uint(s.offer.stream).int(len(sums))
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
		base := e.had()
		if !present || base == nil || base.hold || base.tag() != tag {
			base = nil
			if earlier := s.session.earlier[tag]; present && earlier != nil && earlier.id == id {
				base = earlier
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
		c.Value.(*change).owed = true
	}
	s.phase, s.owed = syncing, s.changes.Len()
}

func (s *Stream) due() bool {
	return s.phase == summarising || s.phase == syncing || s.phase == live && s.changes.Len() > 0
}

func (s *Stream) schedule() {
	if s.due() && !s.ready {
		s.ready = true
		s.session.ready = append(s.session.ready, s)
		s.session.link.wake()
	}
}

// batch is a stream's next message, taken under the lock and encoded outside it.
type batch struct {
	stream *Stream
	steps  []step
	synced bool
}

type step struct {
	id         ID
	base, want *Object
	exact      bool
}

// take removes changes from the queue until they have used up room, in bytes.
func (s *Stream) take(room *int) batch {
	b := batch{stream: s}
	for *room > 0 && s.changes.Len() > 0 {
		c := s.changes.Front().Value.(*change)
		e := s.entries[c.id]
		s.dequeue(&e)
		if c.base != nil && c.base.Serves(e.want) {
			e.want = c.base
		} else {
			b.steps = append(b.steps, step{c.id, c.base, e.want, e.exact})
			*room -= 16
			if e.want != nil && !e.want.hold {
				e.present, e.exact = true, true
				*room -= len(e.want.data)
			}
		}
		s.store(c.id, e)
	}
	if s.phase == syncing && s.owed == 0 {
		s.phase, b.synced = live, true
	}
	return b
}

// appendTo encodes the batch. Only the link's writer calls it.
func (b batch) appendTo(dst []byte, p *packer) []byte {
	if len(b.steps) == 0 && !b.synced {
		return dst
	}
	s, start := b.stream, len(dst)
	dst = slices.Grow(dst, 128) // room for a small delta, in one allocation
	dst = appendRecord(dst, recBegin, make(fields, 0, 16).uint(s.offer.stream))
	if len(b.steps) == 1 {
		// The usual case, and the one in which all nodes need the same bytes.
		dst = b.steps[0].appendTo(dst, p)
	} else {
		var records []byte
		for _, step := range b.steps {
			records = step.appendTo(records, nil)
		}
		dst = append(dst, p.pack(records)...)
	}

	position := s.source.Position()
	if b.synced {
		dst = appendRecord(dst, recSynced, position.append(nil).string(s.source.Kind))
	} else {
		moved := make(Position, 0, 8)
		for _, m := range position {
			if !slices.Contains(s.sent, m) {
				moved = append(moved, m)
			}
		}
		dst = appendRecord(dst, recCommit, moved.append(make(fields, 0, 64)))
	}
	s.sent = position
	if s.source.Sent != nil {
		s.source.Sent(len(b.steps), len(dst)-start)
	}
	return dst
}

func (s step) appendTo(dst []byte, p *packer) []byte {
	if s.want == nil {
		return appendRecord(dst, recDelete, fields{}.hash(uint64(s.id)))
	}
	return s.want.appendTo(dst, s.base, s.exact, p)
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
	return Delivery{Present: e.present && s.phase >= syncing, Pending: e.change != nil || s.phase < syncing}
}

// End stops the stream and gives the node the reason. An error that carries a
// Kubernetes Status keeps it; any other counts as 503, after which the node
// keeps its copy and tries again.
func (s *Stream) End(err error) {
	if s.session.remove(s) {
		s.session.link.send(endRecord(s.offer.stream, err))
	}
}
