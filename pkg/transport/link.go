package transport

import (
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/gorilla/websocket"
)

const (
	// maxQueued bounds the messages that wait for a peer that does not read.
	maxQueued = 64 << 20
	// closeGrace lets the peer read why the link ends.
	closeGrace = time.Second
	// readBuffer is small because each connection keeps one for life.
	readBuffer = 512
	// writeBuffer fits any frame, which then takes one TLS record.
	writeBuffer = maxFrame + 64
)

// link carries messages over one websocket. The goroutine that calls read owns it.
// A writer runs only while there is something to send.
type link struct {
	ws         *websocket.Conn
	compressor *compressor
	writers    *writerPool
	timeout    time.Duration
	// maxQueued bounds the messages that wait in either share, and the urgent ones.
	maxQueued int
	// interleaves is terms.interleaves.
	interleaves bool
	// pull, if set, produces the next message of a caller's streams when it is their
	// turn, and says whether there is more. Until then changes can still be merged.
	pull     func(caller) (message []byte, more bool)
	pipes    *pipes
	counters *Counters

	done chan struct{} // closed when the link starts to close

	mu           sync.Mutex // guards the rest
	urgent       [][]byte
	urgentQueued int // bytes
	lanes        lanes
	barriers     []barrier // oldest first
	writing      bool      // a writer is running, or about to
	window       window
	lastRead     time.Time
	lastWrite    time.Time
	cause        error // why the link closed; nil while it is open
}

// barrier is records that wait for the messages of the first so many pulls.
type barrier struct {
	pulls   uint64
	records []byte
}

func newLink(ws *websocket.Conn, comp *compressor, writers *writerPool, timeout time.Duration) *link {
	now := time.Now()
	return &link{
		ws: ws, compressor: comp, writers: writers, timeout: timeout, maxQueued: maxQueued, lanes: lanes{channels: 1},
		counters: &Counters{}, done: make(chan struct{}), lastRead: now, lastWrite: now,
	}
}

// agree must come before the link is used. peerLimit is the peer's limit on a message.
func (l *link) agree(t terms, peerLimit int) {
	l.interleaves, l.lanes.peerLimit = t.interleaves, peerLimit
	if t.interleaves {
		l.lanes.channels = maxChannels
	}
}

// send is sendFor the node, and for the link itself.
func (l *link) send(records []byte) { l.sendFor(laneKey{nodeCaller, forCalls}, records) }

// sendFor queues records that may overtake earlier ones. Only the node's can be
// urgent, since nothing limits how many of those fill the network's buffers.
// It returns their size after compression.
func (l *link) sendFor(key laneKey, records []byte) (size int) {
	records = l.compressor.compress(records)
	l.enqueue(key, records, key.caller == nodeCaller && len(records) <= maxUrgent)
	return len(records)
}

// sendNow is send for a goroutine that serves this link alone. It writes a short
// message to an idle link itself, which costs less than waking a writer.
func (l *link) sendNow(records []byte) (size int) {
	records = l.compressor.compress(records)
	now := time.Now()
	l.mu.Lock()
	if len(records) > maxUrgent || l.writing || l.cause != nil {
		l.mu.Unlock()
		l.enqueue(laneKey{nodeCaller, forCalls}, records, len(records) <= maxUrgent)
		return len(records)
	}
	l.writing, l.lastWrite = true, now
	l.mu.Unlock()

	// The caller may be the reader, and then nobody else would notice a dead link.
	l.writeFrame(append([]byte{frameUrgent}, records...), now.Add(l.timeout))
	l.mu.Lock()
	defer l.mu.Unlock()
	l.writing = false
	l.startWriterIfPending()
	return len(records)
}

// sendInOrder queues records behind all earlier ones of a caller's streams.
func (l *link) sendInOrder(who caller, records []byte) {
	l.enqueue(laneKey{who, forStreams}, l.compressor.compress(records), false)
}

// sendAfterPulled queues short records behind all that has been pulled, for any caller.
func (l *link) sendAfterPulled(records []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.barriers = append(l.barriers, barrier{l.lanes.pulls, records})
	l.startWriter()
}

func (l *link) enqueue(key laneKey, message []byte, urgent bool) {
	l.mu.Lock()
	switch {
	case l.cause != nil:
	case urgent:
		l.pushUrgent(message)
	default:
		l.lanes.push(key, message)
	}
	l.startWriter()
	overfull := max(l.urgentQueued+l.lanes.node.queued, l.lanes.others.queued) > l.maxQueued
	l.mu.Unlock()
	if overfull {
		l.close(websocket.ClosePolicyViolation, errors.New("the peer asks for more than it reads"))
	}
}

func (l *link) pushUrgent(message []byte) {
	l.urgent = append(l.urgent, message)
	l.urgentQueued += queuedSize(message)
}

// queuedSize is the memory that a queued message takes, roughly.
func queuedSize(message []byte) int { return len(message) + 256 }

// queuedForCalls is lanes.queuedForCalls, with the urgent messages as the node's.
func (l *link) queuedForCalls(who caller) (own, all int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	own, all = l.lanes.queuedForCalls(who)
	if who == nodeCaller {
		return own + l.urgentQueued, all + l.urgentQueued
	}
	return own, all
}

// wake says that pull has something for a caller.
func (l *link) wake(who caller) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.cause != nil {
		return
	}
	l.lanes.activate(laneKey{who, forStreams}).pullable = true
	if l.window.open() {
		l.startWriter()
	}
}

func (l *link) startWriterIfPending() {
	if l.urgent != nil || l.barriers != nil || !l.lanes.idle() {
		l.startWriter()
	}
}

func (l *link) startWriter() {
	if !l.writing && l.cause == nil {
		l.writing = true
		l.writers.add(l)
	}
}

type frameBuffer [1 + maxFrame]byte

var frameBuffers = sync.Pool{New: func() any { return new(frameBuffer) }}

func (l *link) write() {
	buffer := frameBuffers.Get().(*frameBuffer)
	defer frameBuffers.Put(buffer)
	for {
		frame := l.nextFrame(buffer[:0])
		if frame == nil {
			return
		}
		// No deadline: on a dead link the reader times out and closes the socket. A peer
		// that sends but never reads blocks only this writer, and maxQueued bounds its queue.
		l.writeFrame(frame, time.Time{})
	}
}

func (l *link) writeFrame(frame []byte, deadline time.Time) {
	_ = l.ws.SetWriteDeadline(deadline) // only stored, for the write to use
	if err := l.ws.WriteMessage(websocket.BinaryMessage, frame); err != nil {
		l.close(websocket.CloseAbnormalClosure, err)
	}
}

// nextFrame appends the next frame to an empty buffer. When nothing can be sent it
// returns nil and clears l.writing, so the caller must stop writing.
func (l *link) nextFrame(frame []byte) []byte {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.cause == nil {
		l.liftBarriers()
		if len(l.urgent) > 0 {
			l.lastWrite = time.Now()
			return l.appendUrgent(frame)
		}
		if !l.window.open() { // the next Ack starts a writer again
			break
		}
		ln := l.lanes.next()
		if ln == nil {
			break
		}
		if ln.message == nil {
			l.refill(ln)
			continue
		}
		frame = l.lanes.appendFrame(frame, ln)
		l.lastWrite = time.Now()
		l.window.sent(len(frame)-1, l.lastWrite)
		return frame
	}
	l.writing = false
	return nil
}

func (l *link) liftBarriers() {
	for len(l.barriers) > 0 && l.lanes.sentUpTo(l.barriers[0].pulls) {
		l.pushUrgent(l.barriers[0].records)
		l.barriers = l.barriers[1:]
	}
	if len(l.barriers) == 0 {
		l.barriers = nil
	}
}

func (l *link) appendUrgent(frame []byte) []byte {
	frame = append(frame, frameUrgent)
	for len(l.urgent) > 0 && len(frame)+len(l.urgent[0]) <= 1+maxFrame {
		frame = append(frame, l.urgent[0]...)
		l.urgentQueued -= queuedSize(l.urgent[0])
		l.urgent[0], l.urgent = nil, l.urgent[1:]
	}
	if len(l.urgent) == 0 {
		l.urgent = nil
	}
	return frame
}

// refill gives the lane whose turn it is a message, or retires it. It may release the lock meanwhile.
func (l *link) refill(ln *lane) {
	if len(ln.queue) > 0 {
		l.lanes.pop(ln)
		return
	}
	l.lanes.pulls++
	ln.pullable, ln.pulled = false, l.lanes.pulls
	who, pull := ln.caller, l.pull
	if who == pipeCaller {
		pull = l.pipes.pull
	}
	l.mu.Unlock()
	message, more := pull(who)
	l.mu.Lock()
	if l.cause != nil {
		return
	}
	ln.pullable = ln.pullable || more
	if len(message) > 0 {
		ln.message = message
		return
	}
	ln.pulled = 0
	l.lanes.retireIfIdle(ln)
}

// quietSince returns when the direction that has been silent longer last carried a frame.
func (l *link) quietSince() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lastRead.Before(l.lastWrite) {
		return l.lastRead
	}
	return l.lastWrite
}

func (l *link) err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.cause
}

// close ends the link without blocking. Unless the code is
// CloseAbnormalClosure, the peer is told the cause.
func (l *link) close(code int, cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.cause != nil {
		return
	}
	l.cause, l.urgent, l.barriers, l.lanes = cause, nil, nil, lanes{}
	close(l.done)
	go func() {
		if code != websocket.CloseAbnormalClosure {
			const maxReason = 123 // what a control frame has room for
			reason := cause.Error()
			reason = strings.ToValidUTF8(reason[:min(len(reason), maxReason)], "")
			if l.ws.WriteControl(websocket.CloseMessage, websocket.FormatCloseMessage(code, reason), time.Now().Add(closeGrace)) == nil {
				time.AfterFunc(closeGrace, func() { _ = l.ws.Close() })
				return
			}
		}
		_ = l.ws.Close()
	}()
}
