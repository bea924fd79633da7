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

// link carries messages over one websocket, in two lanes. The goroutine that
// calls read owns it. A writer runs only while there is something to send.
type link struct {
	ws         *websocket.Conn
	compressor *compressor
	writers    *writerPool
	timeout    time.Duration
	// pull, if set, produces the next bulk message when the lane has room, and
	// says whether there is more. Until then changes can still be merged.
	pull func() (message []byte, more bool)

	done chan struct{} // closed when the link starts to close

	mu        sync.Mutex // guards the rest
	urgent    [][]byte
	bulk      [][]byte
	queued    int    // bytes in urgent and bulk
	current   []byte // the rest of the bulk message under way
	pullable  bool   // pull has something to give
	writing   bool   // a writer is running, or about to
	window    window
	lastRead  time.Time
	lastWrite time.Time
	cause     error // why the link closed; nil while it is open
}

func newLink(ws *websocket.Conn, comp *compressor, writers *writerPool, timeout time.Duration) *link {
	now := time.Now()
	return &link{ws: ws, compressor: comp, writers: writers, timeout: timeout, done: make(chan struct{}), lastRead: now, lastWrite: now}
}

// send queues records in the lane that suits their size, so they may overtake
// earlier ones.
func (l *link) send(records []byte) { l.sendCompressed(l.compressor.compress(records)) }

func (l *link) sendCompressed(records []byte) {
	if len(records) <= maxUrgent {
		l.enqueue(&l.urgent, records)
	} else {
		l.enqueue(&l.bulk, records)
	}
}

// sendNow is send for a goroutine that serves this link alone. It writes a short
// message to an idle link itself, which costs less than waking a writer.
func (l *link) sendNow(records []byte) {
	records = l.compressor.compress(records)
	now := time.Now()
	l.mu.Lock()
	if len(records) > maxUrgent || l.writing || l.cause != nil {
		l.mu.Unlock()
		l.sendCompressed(records)
		return
	}
	l.writing, l.lastWrite = true, now
	l.mu.Unlock()

	// The caller may be the reader, and then nobody else would notice a dead link.
	l.writeFrame(append([]byte{frameUrgent}, records...), now.Add(l.timeout))
	l.mu.Lock()
	defer l.mu.Unlock()
	l.writing = false
	l.startWriterIfPending()
}

// sendInOrder queues records behind all earlier ones.
func (l *link) sendInOrder(records []byte) { l.enqueue(&l.bulk, l.compressor.compress(records)) }

func (l *link) enqueue(lane *[][]byte, records []byte) {
	l.mu.Lock()
	if l.cause == nil {
		*lane = append(*lane, records)
		l.queued += queuedSize(records)
		l.startWriter()
	}
	overfull := l.queued > maxQueued
	l.mu.Unlock()
	if overfull {
		l.close(websocket.ClosePolicyViolation, errors.New("the peer asks for more than it reads"))
	}
}

// queuedSize is the memory that a queued message takes, roughly.
func queuedSize(message []byte) int { return len(message) + 256 }

func (l *link) queuedBytes() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.queued
}

// wake says that pull has something.
func (l *link) wake() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pullable = true
	if l.window.open() {
		l.startWriter()
	}
}

func (l *link) startWriterIfPending() {
	if l.urgent != nil || l.current != nil || l.bulk != nil || l.pullable {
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
		switch {
		case len(l.urgent) > 0:
			frame = append(frame, frameUrgent)
			for len(l.urgent) > 0 && len(frame)+len(l.urgent[0]) <= 1+maxFrame {
				frame = append(frame, l.pop(&l.urgent)...)
			}
			l.lastWrite = time.Now()
			return frame
		case !l.window.open(): // the next Ack starts a writer again
		case len(l.current) > 0:
			kind, n := byte(frameBulkPart), maxFrame
			if len(l.current) <= n {
				kind, n = frameBulkLast, len(l.current)
			}
			frame = append(append(frame, kind), l.current[:n]...)
			l.current = l.current[n:]
			if kind == frameBulkLast {
				l.current = nil
			}
			l.lastWrite = time.Now()
			l.window.sent(n, l.lastWrite)
			return frame
		case len(l.bulk) > 0:
			l.current = l.pop(&l.bulk)
			continue
		case l.pullable:
			l.pullable = false
			l.mu.Unlock()
			message, more := l.pull()
			l.mu.Lock()
			l.current, l.pullable = message, l.pullable || more
			continue
		}
		break
	}
	l.writing = false
	return nil
}

func (l *link) pop(lane *[][]byte) []byte {
	message := (*lane)[0]
	(*lane)[0], *lane = nil, (*lane)[1:]
	if len(*lane) == 0 {
		*lane = nil
	}
	l.queued -= queuedSize(message)
	return message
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
	l.cause, l.urgent, l.bulk, l.current = cause, nil, nil, nil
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
