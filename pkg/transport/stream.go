package transport

import (
	"container/list"
	"context"
	"time"
)

// Stream is the proxy's end of one subscription. The handler calls Start with a View
// for it to follow. Or else it fills the stream itself with Set, calls Start, and keeps
// calling Set. No method blocks on the node.
type Stream struct {
	session   *Session
	subscribe subscribeBody
	caller    caller       // that of its first token
	token     *streamToken // nil for the node
	cancel    context.CancelFunc

	// Guarded by session.mu.
	phase           phase
	entries         map[ID]entry
	changes         list.List // of *change for the next round, by their last Set
	round           round
	announced       uint64         // what the next round has reached; see Announce
	removals        map[ID]removal // until the node's copy is known
	shortLivedBytes int            // see maxShortLivedBytes
	buckets         int            // of the Summary
	source          Source
	sentPosition    Position
	scheduled       bool   // in session.due
	summary         []byte // until it is sent
	siblingState

	// Of a stream that follows a view. Its catalog's lock is held too when the first two are written.
	catalog *Catalog
	view    *View
	// joined is the catalog's clock when the node's copy was last compared with the view.
	joined uint64
	// gotAll says that the node then got the very bytes of every object.
	gotAll bool

	// Guarded by session.mu.
	touched    bool       // in catalog.touched
	suspension suspension // nil unless it is suspended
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
	// pinned says that the copy's bookkeeping may not be what the stream's view implies.
	pinned bool
}

// change is a key's place in the queue. However often the object changes
// meanwhile, it is sent once, as it is by then.
type change struct {
	id    ID
	base  *Object // what the node has, if that is known
	since time.Time
	// final is set if the object has gone, and with it its entry.
	final *transition
}

// Source describes where a stream's objects come from.
type Source struct {
	Kind string
	// View, if set, has the stream's objects, in place of Set and Remove. It can have no other stream.
	View *View
	// Position returns marks that nothing given to Set so far is newer than.
	Position func() Position
	// Reached, if set, returns a version of the stream's resource up to which Set has
	// been given every change. It is called under a lock, and must not block.
	Reached func() uint64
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
	switch e := s.entries[id]; {
	case s.phase == phaseFilling:
		s.store(id, entry{want: o, present: o != nil && !o.isHold})
	case s.phase != phaseEnded && !e.want.Serves(o):
		s.change(id, e, o)
		s.schedule()
	}
}

// change queues a new object for the key whose state is e.
func (s *Stream) change(id ID, e entry, o *Object) {
	if e.change != nil {
		s.changes.MoveToBack(e.change)
	} else {
		s.enqueue(id, &e, e.want)
	}
	e.want, e.pinned = o, false
	s.store(id, e)
}

// Refresh sends a node o for the sake of its version, if o differs from its copy in
// nothing but bookkeeping.
func (s *Stream) Refresh(id ID, o *Object) {
	defer s.lock()()
	e := s.entry(id)
	settled := s.phase == phaseLive && e.change == nil && o != nil && !o.isHold && e.want.Serves(o)
	if !settled || e.exact && e.want.isVersion(o) {
		return
	}
	base := e.want
	if !e.exact { // the node's version is not known
		base = nil
	}
	s.enqueue(id, &e, base)
	e.want, e.pinned = o, true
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
	if e.change != nil {
		s.changes.Remove(e.change)
	}
	e.change = nil
}

// store writes an entry back. A node that has no copy needs neither a Delete nor a Hold,
// so an object that comes and goes before it is sent leaves nothing behind.
func (s *Stream) store(id ID, e entry) {
	if !e.present && (e.want == nil || e.want.isHold) {
		s.dequeue(&e)
	}
	asInView := s.view != nil && !e.pinned && (e.want == nil || !e.want.isHold || !e.present)
	switch {
	case e.change == nil && (e.want == nil || asInView):
		delete(s.entries, id)
	case s.entries == nil:
		s.entries = map[ID]entry{id: e}
	default:
		s.entries[id] = e
	}
}

// Start says that the source's View, or else Set, has been given everything that the node should have.
func (s *Stream) Start(source Source) {
	if source.View != nil {
		source.View.catalog.mu.Lock()
		defer source.View.catalog.mu.Unlock()
	}
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	if s.phase != phaseFilling {
		return
	}
	s.source = source
	want := source.View.digest()
	if v := source.View; v != nil {
		s.source.View, s.entries = nil, nil
		s.catalog, s.view, s.joined, v.stream = v.catalog, v, v.catalog.clock, s
		s.joinFamily()
	}
	for id, e := range s.entries {
		if e.present {
			want.add(id, e.want.tag())
		}
	}
	switch {
	case !s.Resumed() && s.view != nil:
		s.beginFirstSync()
	case want == s.subscribe.digest:
		s.phase, s.removals = phaseSyncing, nil
	case !s.Resumed(): // as if the node had sent an empty inventory of a single bucket
		s.buckets = 1
		s.reconcile(inventory{differs: []byte{1}})
	default:
		s.phase, s.buckets = phaseSummaryDue, bucketsFor(s.subscribe.digest.count)
		s.summary = s.summarise()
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

// summarise describes what the node is taken to have, which stays so until reconcile.
func (s *Stream) summarise() []byte {
	sums := make([]digest, s.buckets)
	for id, e := range s.all {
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

// reconcile replaces what the stream assumed about the node by its inventory. It needs lock.
func (s *Stream) reconcile(inv inventory) {
	ids := make([]ID, 0, len(inv.tags))
	for id := range s.all {
		if inv.covers(bucketOf(id, s.buckets)) {
			ids = append(ids, id)
		}
	}
	for id := range inv.tags {
		if e := s.entry(id); e.want == nil && e.change == nil {
			ids = append(ids, id)
		}
	}
	for _, id := range ids {
		e := s.entry(id)
		tag, present := inv.tags[id]
		base := e.nodeCopy()
		assumedRight := present && base != nil && !base.isHold && base.tag() == tag
		if !assumedRight {
			base = s.resumeBase(id, tag)
		}
		if present && s.finishMissed(id, e, tag, base) {
			continue
		}
		e.present, e.exact = present, false
		if base != nil && base == e.want {
			s.dequeue(&e)
		} else {
			s.enqueue(id, &e, base)
		}
		s.store(id, e)
	}
	s.sortQueue()
	if s.view != nil {
		s.joined = s.catalog.clock
	}
	s.phase, s.removals = phaseSyncing, nil
}

func (s *Stream) hasOutput() bool {
	if s.suspension != nil {
		return false
	}
	waiting := s.changes.Len() > 0 || len(s.round.transitions) > 0 || s.announced != 0
	return s.phase == phaseSummaryDue || s.phase == phaseSyncing || s.phase == phaseLive && waiting
}

func (s *Stream) clear() {
	s.phase, s.entries, s.round, s.removals, s.summary = phaseEnded, nil, round{}, nil, nil
	s.changes.Init()
	s.leaveFamily()
}

func (s *Stream) schedule() {
	if s.hasOutput() && !s.scheduled {
		s.session.due.push(s)
		s.session.link.wake(s.caller)
	}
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
	defer s.lock()()
	if t, waits := s.unsent(id); waits {
		return Delivery{Present: t.present, Pending: true}
	}
	e := s.entry(id)
	return Delivery{Present: e.present && (s.phase == phaseSyncing || s.phase == phaseLive), Pending: e.change != nil || s.phase < phaseSyncing}
}

// End stops the stream and gives the node the reason. An error that carries a
// Kubernetes Status keeps it; any other counts as 503, after which the node
// keeps its copy and tries again.
func (s *Stream) End(err error) {
	if s.session.remove(s) {
		s.session.link.sendFor(laneKey{s.caller, forStreams}, endRecord(s.subscribe.stream, err))
	}
}
