package transport

import "slices"

// batch is a stream's next message, taken under the lock and encoded outside it.
type batch struct {
	stream      *Stream
	transitions []transition
	// lenders is nil, or has for each transition the sibling that lends its object, or nil.
	lenders []*Stream
	// riders are the siblings that get this batch too.
	riders []*Stream
	// partial says that its round goes on. Otherwise reached is the round's.
	partial bool
	reached uint64
	synced  bool
	// shared says that other nodes may be sent the same records.
	shared bool
}

// takeBatch takes transitions until they have used up room, in bytes. It takes none if the
// first is to be left to a sibling. A stream that has siblings needs the lock of its view.
func (s *Stream) takeBatch(room *int) (b batch, taken bool) {
	if len(s.round.transitions) == 0 {
		s.beginRound()
	}
	b.stream, b.reached = s, s.round.reached
	b.shared = s.round.first != nil && len(s.round.first.transitions) >= minSharedSync
	limit := *room
	if b.shared {
		limit = batchSize // all nodes must cut it at the same places
	}
	left, lenders, seen := s.round.transitions, s.lenders(), map[ID]bool{}
	if s.followsSync(lenders) {
		return b, false
	}
	n, size := 0, 0
	for ; size < limit && n < len(left) && !seen[left[n].id]; n++ {
		from, wait := s.sourceOf(left[n], lenders)
		if wait {
			break
		}
		if s.round.repeats {
			seen[left[n].id] = true
		}
		size += left[n].size(from != nil)
		if from != nil && b.lenders == nil {
			b.lenders = make([]*Stream, n, min(len(left), n+limit/borrowedSize+1))
		}
		if b.lenders != nil {
			b.lenders = append(b.lenders, from)
		}
	}
	if n == 0 && len(left) > 0 {
		return b, false
	}
	*room -= size
	b.transitions, b.partial = left[:n], n < len(left)
	s.round.transitions = left[n:]
	if !b.partial {
		s.round, b.synced, s.phase = round{}, s.phase == phaseSyncing, phaseLive
	}
	return b, true
}

// size is what a transition counts towards the size of a batch.
func (t transition) size(borrowed bool) int {
	const overhead = 16
	switch {
	case borrowed:
		return borrowedSize
	case t.want == nil || t.want.isHold:
		return overhead
	default:
		return overhead + len(t.want.data)
	}
}

// appendTo encodes the batch. Only the link's writer calls it.
func (b batch) appendTo(dst []byte, comp *compressor) []byte {
	if len(b.transitions) == 0 && !b.synced && b.reached == 0 {
		return dst
	}
	s, start := b.stream, len(dst)
	dst = slices.Grow(dst, 128) // room for a small delta, in one allocation
	dst = appendRecord(dst, recBegin, make(fields, 0, 16).uint(s.subscribe.stream))
	switch {
	case len(b.transitions) == 1 && b.lenders == nil:
		// The usual case, and the one in which all nodes need the same bytes.
		dst = b.transitions[0].appendTo(dst, comp)
	case b.shared:
		dst = append(dst, s.catalog.packed.get(b, func() []byte { return b.pack(comp) })...)
	default:
		dst = append(dst, b.pack(comp)...)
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
	s.sent(position, len(b.transitions), len(dst)-start)
	for _, rider := range b.riders {
		start = len(dst)
		dst = appendRecord(dst, recAgain, make(fields, 0, 16).uint(rider.subscribe.stream))
		rider.sent(position, len(b.transitions), len(dst)-start)
	}
	return dst
}

func (s *Stream) sent(position Position, objects, bytes int) {
	s.sentPosition = position
	if s.source.Sent != nil {
		s.source.Sent(objects, bytes)
	}
}

// pack returns the records of the transitions, compressed together.
func (b batch) pack(comp *compressor) []byte {
	size := 0
	for i, t := range b.transitions {
		if t.base == nil && (b.lenders == nil || b.lenders[i] == nil) {
			size += t.size(false)
		}
	}
	records := make([]byte, 0, size+size/8)
	for i := 0; i < len(b.transitions); {
		if b.lenders == nil || b.lenders[i] == nil {
			records = b.transitions[i].appendTo(records, nil)
			i++
			continue
		}
		start := i
		for i < len(b.transitions) && b.lenders[i] == b.lenders[start] {
			i++
		}
		records = appendBorrow(records, b.lenders[start], b.transitions[start:i])
	}
	return comp.compress(records)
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
