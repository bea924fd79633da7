package transport

import (
	"bytes"
	"errors"
	"io"
	"time"

	"github.com/gorilla/websocket"
)

// read calls handle for each record until the link ends, and returns why it did.
// A record's bytes are valid only during the call.
func (l *link) read(handle func(recordType, *scanner) error) error {
	r := receiver{link: l, handle: handle}
	var err error
	for err == nil {
		err = r.readFrame()
	}
	code := websocket.CloseAbnormalClosure
	if v, ok := errors.AsType[*protocolError](err); ok {
		code = v.code
	}
	l.close(code, err)
	l.pipes.end()
	l.counters.Unfinished.Add(-int64(r.partialBytes))
	return l.err()
}

// drainAndClose frees the socket once the peer has had its chance to read the reason.
// Closing it with input unread would send a reset, which can overtake that.
func (l *link) drainAndClose() {
	_, _ = io.Copy(io.Discard, l.ws.NetConn())
	_ = l.ws.Close()
}

// receiver turns frames into records.
type receiver struct {
	*link
	handle         func(recordType, *scanner) error
	partial        map[int][]byte // by channel, the bulk messages that are not whole yet
	partialBytes   int
	unacknowledged int
}

func (r *receiver) readFrame() error {
	now := time.Now()
	r.mu.Lock()
	r.lastRead = now
	r.mu.Unlock()
	if err := r.ws.SetReadDeadline(now.Add(r.timeout)); err != nil {
		return err
	}
	messageType, message, err := r.ws.NextReader()
	if err != nil {
		return err
	}
	if messageType != websocket.BinaryMessage {
		return malformed("frames must be binary")
	}
	buffer := frameBuffers.Get().(*frameBuffer)
	defer frameBuffers.Put(buffer)
	frame := bytes.NewBuffer(buffer[:0])
	// One byte more than a frame may have shows that it is too long.
	if _, err := frame.ReadFrom(io.LimitReader(message, 1+maxFrame+1)); err != nil {
		return err
	}
	return r.handleFrame(frame.Bytes())
}

func (r *receiver) handleFrame(frame []byte) error {
	switch {
	case len(frame) > 1+maxFrame:
		return tooLarge("a frame", 1+maxFrame)
	case len(frame) < 2:
		return malformed("it is empty")
	case frame[0] == frameUrgent:
		return r.compressor.readMessage(frame[1:], r.handleRecord)
	}
	channel, last := parseBulkKind(frame[0])
	if channel >= maxChannels || channel > 0 && !r.interleaves {
		return malformed("its kind, %d, is unknown", frame[0])
	}
	r.unacknowledged += len(frame) - 1
	if r.unacknowledged >= ackEvery {
		r.send(record(recAck, fields{}.int(r.unacknowledged)))
		r.unacknowledged = 0
	}
	return r.handlePart(channel, frame[1:], last)
}

// maxPartial is how many messages of the largest size may be under way: one in each
// of the node's lanes, and one for all other callers.
const maxPartial = 3

func (r *receiver) handlePart(channel int, part []byte, last bool) error {
	earlier := r.partial[channel]
	switch limit := r.compressor.limit; {
	case len(earlier)+len(part) > limit:
		return tooLarge("a message", limit)
	case r.partialBytes+len(part) > maxPartial*limit:
		return tooLarge("the sum of the unfinished messages", maxPartial*limit)
	case !last:
		if r.partial == nil {
			r.partial = map[int][]byte{}
		}
		r.partial[channel] = append(earlier, part...)
		r.partialBytes += len(part)
		r.counters.Unfinished.Add(int64(len(part)))
		return nil
	case earlier != nil:
		delete(r.partial, channel)
		r.partialBytes -= len(earlier)
		defer r.counters.Unfinished.Add(-int64(len(earlier))) // after its records have been counted
		part = append(earlier, part...)
	}
	return r.compressor.readMessage(part, r.handleRecord)
}

func (r *receiver) handleRecord(t recordType, body *scanner) error {
	if err := r.err(); err != nil {
		return err
	}
	if t == recAck {
		return r.handleAck(body)
	}
	return r.handle(t, body)
}

func (l *link) handleAck(body *scanner) error {
	n := body.int(2 * maxWindow)
	l.mu.Lock()
	defer l.mu.Unlock()
	if n == 0 || !l.window.acknowledged(n, time.Now()) {
		return malformed("it acknowledges bytes that were not sent")
	}
	l.startWriterIfPending()
	return nil
}
