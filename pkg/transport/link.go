package transport

import (
	"bytes"
	"errors"
	"io"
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
	// writeBuffer holds any frame, which then takes one TLS record.
	writeBuffer = maxFrame + 64
)

// link carries messages over one websocket, in two lanes. The goroutine that
// calls read owns it. A writer runs only while there is something to send.
type link struct {
	ws      *websocket.Conn
	packer  *packer
	crew    *crew
	timeout time.Duration
	// pull, if set, produces the next bulk message when the lane has room, and
	// says whether there is more. Until then changes can still be merged.
	pull func() (message []byte, more bool)

	done chan struct{} // closed when the link starts to close

	mu        sync.Mutex
	urgent    [][]byte
	bulk      [][]byte
	queued    int    // bytes in urgent and bulk
	current   []byte // the rest of the bulk message under way
	pullable  bool
	writing   bool
	window    window
	lastRead  time.Time
	lastWrite time.Time
	cause     error
}

func newLink(ws *websocket.Conn, p *packer, c *crew, timeout time.Duration) *link {
	now := time.Now()
	return &link{ws: ws, packer: p, crew: c, timeout: timeout, done: make(chan struct{}), lastRead: now, lastWrite: now}
}

// send queues records in the lane that suits their size, so they may overtake
// earlier ones.
func (l *link) send(records []byte) {
	if records = l.packer.pack(records); len(records) <= maxUrgent {
		l.enqueue(&l.urgent, records)
	} else {
		l.enqueue(&l.bulk, records)
	}
}

// sendInOrder queues records behind all earlier ones.
func (l *link) sendInOrder(records []byte) { l.enqueue(&l.bulk, l.packer.pack(records)) }

func (l *link) enqueue(lane *[][]byte, records []byte) {
	l.mu.Lock()
	if l.cause == nil {
		*lane = append(*lane, records)
		l.queued += cost(records)
		l.startWriter()
	}
	overfull := l.queued > maxQueued
	l.mu.Unlock()
	if overfull {
		l.close(websocket.ClosePolicyViolation, errors.New("the peer asks for more than it reads"))
	}
}

// cost is the memory that a queued message holds, roughly.
func cost(message []byte) int { return len(message) + 256 }

func (l *link) backlog() int {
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

func (l *link) startWriter() {
	if !l.writing && l.cause == nil {
		l.writing = true
		l.crew.add(l)
	}
}

var frameBuffers = sync.Pool{New: func() any { return new([1 + maxFrame]byte) }}

func (l *link) write() {
	buffer := frameBuffers.Get().(*[1 + maxFrame]byte)
	defer frameBuffers.Put(buffer)
	for {
		frame := l.nextFrame(buffer[:0])
		if frame == nil {
			return
		}
		// No deadline: a dead link fails the reader, which closes the socket, and a
		// peer that only sends runs into maxQueued or holds nothing up.
		if err := l.ws.WriteMessage(websocket.BinaryMessage, frame); err != nil {
			l.close(websocket.CloseAbnormalClosure, err)
		}
	}
}

// nextFrame returns nil, and retires the writer, when nothing can be sent.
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
		case !l.window.open():
		case len(l.current) > 0:
			kind, n := byte(frameBulkPart), maxFrame
			if len(l.current) <= n {
				kind, n = frameBulkLast, len(l.current)
			}
			frame = append(append(frame, kind), l.current[:n]...)
			if l.current = l.current[n:]; kind == frameBulkLast {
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
	l.queued -= cost(message)
	return message
}

// read calls handle for each record until the link ends, and returns why it did.
// A record's bytes are valid only during the call.
func (l *link) read(handle func(recordType, *scanner) error) error {
	err := l.readFrames(handle)
	code := websocket.CloseAbnormalClosure
	if v := (*violation)(nil); errors.As(err, &v) {
		code = v.code
	}
	l.close(code, err)
	return l.err()
}

// release frees the socket once the peer has had its chance to read the reason.
// Closing it with input unread would send a reset, which can overtake that.
func (l *link) release() {
	_, _ = io.Copy(io.Discard, l.ws.NetConn())
	_ = l.ws.Close()
}

func (l *link) readFrames(handle func(recordType, *scanner) error) error {
	dispatch := func(t recordType, body *scanner) error {
		if err := l.err(); err != nil {
			return err
		}
		if t == recAck {
			return l.acknowledged(body)
		}
		return handle(t, body)
	}
	var partial []byte
	unacknowledged := 0
	for {
		frame, err := l.readFrame()
		if err != nil {
			return err
		}
		kind, message := frame[0], frame[1:]
		if kind != frameUrgent {
			if unacknowledged += len(message); unacknowledged >= ackEvery {
				l.send(record(recAck, fields{}.int(unacknowledged)))
				unacknowledged = 0
			}
			if len(partial)+len(message) > l.packer.limit {
				return tooLarge("a message", l.packer.limit)
			}
			if kind == frameBulkPart {
				partial = append(partial, message...)
				continue
			}
			if partial != nil {
				message, partial = append(partial, message...), nil
			}
		}
		if err := l.packer.unpack(message, dispatch); err != nil {
			return err
		}
	}
}

func (l *link) readFrame() ([]byte, error) {
	now := time.Now()
	l.mu.Lock()
	l.lastRead = now
	l.mu.Unlock()
	if err := l.ws.SetReadDeadline(now.Add(l.timeout)); err != nil {
		return nil, err
	}
	messageType, r, err := l.ws.NextReader()
	if err != nil {
		return nil, err
	}
	var frame bytes.Buffer
	_, err = frame.ReadFrom(io.LimitReader(r, maxFrame+2))
	switch {
	case err != nil:
		return nil, err
	case frame.Len() > 1+maxFrame:
		return nil, tooLarge("a frame", 1+maxFrame)
	case messageType != websocket.BinaryMessage:
		return nil, malformed("frames must be binary")
	case frame.Len() < 2:
		return nil, malformed("it is empty")
	case frame.Bytes()[0] > frameBulkPart:
		return nil, malformed("its kind, %d, is unknown", frame.Bytes()[0])
	}
	return frame.Bytes(), nil
}

func (l *link) acknowledged(body *scanner) error {
	n := body.int(2 * maxWindow)
	l.mu.Lock()
	defer l.mu.Unlock()
	if n == 0 || !l.window.acknowledged(n, time.Now()) {
		return malformed("it acknowledges bytes that were not sent")
	}
	if l.current != nil || l.bulk != nil || l.pullable {
		l.startWriter()
	}
	return nil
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
