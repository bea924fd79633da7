package transport

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"sync"
)

// A pipe is a stream of bytes in both directions, for a protocol that has its own
// multiplexing and flow control. Each end of a link can have one pipe of its own
// open. The proxy numbers its pipes 2, 4, 6 and the agent 3, 5, 7. The first
// bytes with a higher number open that pipe, and close the one before.
const (
	// pipeChunk is the most that one record carries, and that waits for the link.
	// More would compress better, but keep the next writer waiting.
	pipeChunk = 32 << 10
	// maxUnread is more than the flow control of a pipe's protocol may allow.
	maxUnread = 16 << 20

	// pipeCaller has the lane of a link's pipes. The callers with a token are odd.
	pipeCaller caller = 2
)

// What the bytes of a Pipe record are.
const (
	pipePlain = iota
	pipeCompressed
	pipeClosed // there are none, and none will follow
)

// ErrNoPipes says that the two ends of a link have not agreed on pipes.
var ErrNoPipes = errors.New("the other end of the link takes no pipes")

// OpenPipe opens a pipe to the node's ClientOptions.Pipe, and closes the one before.
func (s *Session) OpenPipe() (io.ReadWriteCloser, error) { return s.link.pipes.open() }

// OpenPipe opens a pipe to the proxy's ServerOptions.Pipe, and closes the one before.
// Without a link the error is ErrOffline.
func (c *Client) OpenPipe() (io.ReadWriteCloser, error) {
	c.mu.Lock()
	conn := c.conn
	c.mu.Unlock()
	if conn == nil {
		return nil, ErrOffline
	}
	return conn.link.pipes.open()
}

// AllowRequest counts a request that came in a pipe against Limits.RequestsPerSecond.
// token is its caller's, as in a Request. The error is a 429.
func (s *Session) AllowRequest(token string) error { return s.takeRequest(callerOf(token)) }

// pipes are those of one link. The pointer is nil unless both ends take pipes.
type pipes struct {
	link *link
	// accept takes the peer's pipes, and must not block.
	accept func(io.ReadWriteCloser)

	mu      sync.Mutex // guards the rest, and each pipe
	changed sync.Cond
	own     uint64   // the number of this end's last pipe
	latest  [2]*pipe // by the parity of their numbers
	unsent  []*pipe  // those with bytes or a close to send
	ended   bool
}

// pipe is an io.ReadWriteCloser whose Write waits for room on the link.
type pipe struct {
	*pipes
	number  uint64
	in, out bytes.Buffer
	closed  bool // by this end
	hungUp  bool // by the peer, or with the link
	queued  bool // in unsent
}

func newPipes(l *link, isAgent bool, accept func(io.ReadWriteCloser)) *pipes {
	ps := &pipes{link: l, accept: accept}
	ps.changed.L = &ps.mu
	if isAgent {
		ps.own = 1
	}
	return ps
}

func (ps *pipes) open() (io.ReadWriteCloser, error) {
	if ps == nil {
		return nil, ErrNoPipes
	}
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if ps.ended {
		return nil, ErrOffline
	}
	ps.own += 2
	return ps.replace(ps.own), nil
}

func (ps *pipes) replace(number uint64) *pipe {
	if old := ps.latest[number%2]; old != nil {
		old.hangUp()
	}
	ps.latest[number%2] = &pipe{pipes: ps, number: number}
	return ps.latest[number%2]
}

// end is for a link that has closed.
func (ps *pipes) end() {
	if ps == nil {
		return
	}
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.ended = true
	for _, p := range ps.latest {
		if p != nil {
			p.hangUp()
		}
	}
}

// handle takes a Pipe record. It never waits for a reader.
func (ps *pipes) handle(body *scanner) error {
	if ps == nil {
		return nil
	}
	ps.link.counters.PipeBytesReceived.Add(int64(body.wireSize))
	number, kind, data := body.uint(), body.int(pipeClosed), body.bytes()
	if err := body.err("pipe"); err != nil {
		return err
	}
	if kind == pipeCompressed {
		var err error
		if data, err = ps.link.compressor.decoder.DecodeAll(data, nil); err != nil {
			return malformed("cannot decompress: %v", err)
		}
	}
	if len(data) > pipeChunk {
		return tooLarge("a pipe's record", pipeChunk)
	}

	ps.mu.Lock()
	defer ps.mu.Unlock()
	p := ps.latest[number%2]
	if isPeers := number%2 != ps.own%2; isPeers && kind != pipeClosed && (p == nil || p.number < number) {
		p = ps.replace(number)
		ps.accept(p)
	}
	switch {
	case p == nil || p.number != number || p.closed || p.hungUp:
	case kind == pipeClosed:
		p.hangUp()
	case p.in.Len()+len(data) > maxUnread:
		return tooLarge("what a pipe's reader has yet to take", maxUnread)
	default:
		p.in.Write(data)
		ps.changed.Broadcast()
	}
	return nil
}

// pull is link.pull for the pipes' lane. What was written while the link was busy is compressed together.
func (ps *pipes) pull(caller) (message []byte, more bool) {
	ps.mu.Lock()
	if len(ps.unsent) == 0 {
		ps.mu.Unlock()
		return nil, false
	}
	p := ps.unsent[0]
	ps.unsent = ps.unsent[1:]
	data, closed := p.out.Bytes(), p.closed
	p.out, p.queued, more = bytes.Buffer{}, false, len(ps.unsent) > 0
	ps.changed.Broadcast()
	ps.mu.Unlock()

	add := func(kind int, data []byte) {
		body := fields{}.uint(p.number).int(kind).bytes(data)
		ps.link.counters.PipeBytesSent.Add(int64(len(body)))
		message = appendRecord(message, recPipe, body)
	}
	if len(data) > 0 {
		add(ps.compress(data))
	}
	if closed {
		add(pipeClosed, nil)
	}
	return message, more
}

func (ps *pipes) compress(data []byte) (kind int, _ []byte) {
	if len(data) >= minCompressSize {
		if packed := ps.link.compressor.encoder.EncodeAll(data, nil); len(packed) < len(data) {
			return pipeCompressed, packed
		}
	}
	return pipePlain, data
}

func (p *pipe) hangUp() {
	p.hungUp, p.out = true, bytes.Buffer{}
	p.unsent = slices.DeleteFunc(p.unsent, func(other *pipe) bool { return other == p })
	p.changed.Broadcast()
}

// send has the link pull from the pipe.
func (p *pipe) send() {
	if !p.queued {
		p.queued, p.unsent = true, append(p.unsent, p)
		p.link.wake(pipeCaller)
	}
}

func (p *pipe) Read(into []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.in.Len() == 0 && !p.closed && !p.hungUp {
		p.changed.Wait()
	}
	if p.closed {
		return 0, io.ErrClosedPipe
	}
	return p.in.Read(into) // io.EOF if it is empty
}

func (p *pipe) Write(data []byte) (written int, _ error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for written < len(data) {
		switch room := pipeChunk - p.out.Len(); {
		case p.closed || p.hungUp:
			return written, io.ErrClosedPipe
		case room == 0:
			p.changed.Wait()
		default:
			n, _ := p.out.Write(data[written:min(written+room, len(data))]) // a Buffer takes it all
			written += n
			p.send()
		}
	}
	return written, nil
}

// Close drops what has not been read. What has been written is still sent.
func (p *pipe) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.closed && !p.hungUp {
		p.send()
	}
	p.closed, p.in = true, bytes.Buffer{}
	p.changed.Broadcast()
	return nil
}
