package transport

import (
	"math/bits"
	"slices"
)

// purpose is what a lane carries. Each caller has a lane for either, so that a
// large response and a subscription's changes do not wait for each other.
type purpose uint8

const (
	forStreams purpose = iota
	forCalls
)

type laneKey struct {
	caller  caller
	purpose purpose
}

// lane is a queue of bulk messages that arrive in order.
type lane struct {
	laneKey
	queue    [][]byte
	queued   int  // bytes in queue
	pullable bool // link.pull has something for it
	active   bool // in its share's rotation
	credit   int  // bytes left of its turn

	message []byte // the one that has left the queue, or nil
	sent    int    // bytes of message; it has a channel from the first on
	channel int
	// pulled counts the pulls of all lanes up to that of message, or is 0.
	pulled uint64
}

// share is the lanes of the node, or those of all other callers. They take turns
// of a frame's worth of bytes: deficit round robin.
type share struct {
	rotation []*lane
	turn     int // an index into rotation
	queued   int // bytes in the lanes' queues
	underWay int // the sizes of the messages that have a channel
}

// lanes schedules the bulk frames of a link. While both have something to send, the
// node and all other callers together each get half of the bytes. The pipes get
// what those leave, and one frame for every pipesYield bytes of theirs.
type lanes struct {
	// channels is how many messages may be under way at once: 1, or maxChannels.
	channels int
	// peerLimit is the peer's limit on a message.
	peerLimit int

	node, others, pipes share
	nodeLanes           [2]lane // by purpose
	otherLanes          map[laneKey]*lane
	// lead is by how many bytes the node is ahead of the others, up to a frame either way.
	lead int
	// sincePipes is how many bytes have been sent since the pipes' last frame, up to pipesYield.
	sincePipes   int
	busyChannels uint64 // one bit each
	pulls        uint64
}

// pipesYield leaves the pipes an eighth of a busy link, so that no pod can starve them.
const pipesYield = 7 * maxFrame

func (ls *lanes) shareOf(who caller) *share {
	switch who {
	case nodeCaller:
		return &ls.node
	case pipeCaller:
		return &ls.pipes
	default:
		return &ls.others
	}
}

// activate returns a lane, which it puts at the end of the rotation if it was idle.
func (ls *lanes) activate(key laneKey) *lane {
	ln := &ls.nodeLanes[key.purpose]
	if key.caller != nodeCaller {
		if ls.otherLanes == nil {
			ls.otherLanes = map[laneKey]*lane{}
		}
		if ls.otherLanes[key] == nil {
			ls.otherLanes[key] = &lane{}
		}
		ln = ls.otherLanes[key]
	}
	if !ln.active {
		s := ls.shareOf(key.caller)
		ln.laneKey, ln.active, ln.credit = key, true, maxFrame
		s.rotation = slices.Insert(s.rotation, s.turn, ln)
		s.turn = (s.turn + 1) % len(s.rotation)
	}
	return ln
}

// retireIfIdle takes the lane whose turn it is out of the rotation, if it has nothing left.
func (ls *lanes) retireIfIdle(ln *lane) {
	if ln.message != nil || len(ln.queue) > 0 || ln.pullable {
		return
	}
	s := ls.shareOf(ln.caller)
	ln.active, ln.queue = false, nil
	delete(ls.otherLanes, ln.laneKey)
	s.rotation = slices.Delete(s.rotation, s.turn, s.turn+1)
	if s.turn == len(s.rotation) {
		s.turn = 0
	}
}

func (ls *lanes) idle() bool {
	return len(ls.node.rotation)+len(ls.others.rotation)+len(ls.pipes.rotation) == 0
}

func (ls *lanes) push(key laneKey, message []byte) {
	ln := ls.activate(key)
	ln.queue = append(ln.queue, message)
	ln.queued += queuedSize(message)
	ls.shareOf(key.caller).queued += queuedSize(message)
}

// pop makes the first of a lane's queue its message.
func (ls *lanes) pop(ln *lane) {
	ln.message, ln.queue[0], ln.queue = ln.queue[0], nil, ln.queue[1:]
	ln.queued -= queuedSize(ln.message)
	ls.shareOf(ln.caller).queued -= queuedSize(ln.message)
}

// queuedForCalls returns the bytes that wait in a caller's lane for calls, and in its whole share.
func (ls *lanes) queuedForCalls(who caller) (own, all int) {
	if who == nodeCaller {
		return ls.nodeLanes[forCalls].queued, ls.node.queued
	}
	if ln := ls.otherLanes[laneKey{who, forCalls}]; ln != nil {
		own = ln.queued
	}
	return own, ls.others.queued
}

// next returns the lane whose turn it is, or nil if none may send.
func (ls *lanes) next() *lane {
	first, second := &ls.node, &ls.others
	if ls.lead > 0 {
		first, second = second, first
	}
	order := [...]*share{first, second, &ls.pipes}
	if ls.sincePipes == pipesYield {
		order = [...]*share{&ls.pipes, first, second}
	}
	for _, s := range order {
		if ln := ls.nextOf(s); ln != nil {
			return ln
		}
	}
	return nil
}

func (ls *lanes) nextOf(s *share) *lane {
	for range 2 * len(s.rotation) { // the first round may only give credit
		ln := s.rotation[s.turn]
		if ln.credit <= 0 {
			ln.credit += maxFrame
		} else if ls.maySend(ln) {
			return ln
		}
		s.turn = (s.turn + 1) % len(s.rotation)
	}
	return nil
}

// maySend reports whether a lane has a channel, or can have one. The peer holds each
// message until it is whole, so those of the other callers and the pipes share its limit on one.
func (ls *lanes) maySend(ln *lane) bool {
	busy := bits.OnesCount64(ls.busyChannels)
	switch {
	case ln.sent > 0 || busy == 0:
		return true
	case ln.caller == nodeCaller:
		return busy < ls.channels
	}
	size := len(ln.message)
	if ln.message == nil && len(ln.queue) > 0 {
		size = len(ln.queue[0])
	}
	underWay := ls.others.underWay + ls.pipes.underWay
	fits := underWay == 0 || underWay+size <= ls.peerLimit
	return fits && busy < ls.channels-len(ls.nodeLanes)
}

// appendFrame appends the next frame of the message of the lane whose turn it is.
func (ls *lanes) appendFrame(frame []byte, ln *lane) []byte {
	s := ls.shareOf(ln.caller)
	if ln.sent == 0 {
		ln.channel = bits.TrailingZeros64(^ls.busyChannels)
		ls.busyChannels |= 1 << ln.channel
		s.underWay += len(ln.message)
	}
	part := ln.message[ln.sent:min(ln.sent+maxFrame, len(ln.message))]
	ln.sent += len(part)
	ln.credit -= len(part)
	ls.sincePipes = min(ls.sincePipes+len(part), pipesYield)
	switch ln.caller {
	case nodeCaller:
		ls.lead = min(ls.lead+len(part), maxFrame)
	case pipeCaller:
		ls.sincePipes = 0
	default:
		ls.lead = max(ls.lead-len(part), -maxFrame)
	}
	last := ln.sent == len(ln.message)
	frame = append(append(frame, bulkKind(ln.channel, last)), part...)
	if last {
		ls.busyChannels &^= 1 << ln.channel
		s.underWay -= len(ln.message)
		ln.message, ln.sent, ln.pulled = nil, 0, 0
		ls.retireIfIdle(ln)
	}
	return frame
}

// sentUpTo reports whether the messages of the first so many pulls have all left.
func (ls *lanes) sentUpTo(pulls uint64) bool {
	unsent := func(ln *lane) bool { return ln.pulled != 0 && ln.pulled <= pulls }
	return !slices.ContainsFunc(ls.node.rotation, unsent) && !slices.ContainsFunc(ls.others.rotation, unsent)
}
