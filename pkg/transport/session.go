package transport

import (
	"bytes"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/gorilla/websocket"
	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

const (
	// A node's records are read at no more than maxReadRate bytes a second, each
	// counting as at least recordOverhead, so that it cannot monopolise the CPU.
	maxReadRate    = 8 << 20
	recordOverhead = 1 << 10
	// minResumeBase is the size from which an object is worth keeping in resumeBases.
	minResumeBase = 1 << 10
	// measureEvery spaces the pings that measure the round trip.
	measureEvery = time.Minute
)

// Session is the proxy's end of one connection.
type Session struct {
	server      *Server
	state       *nodeState
	node        string
	link        *link
	readLimiter *rate.Limiter
	ctx         context.Context // ends with the session; the parent of every handler call
	cancel      context.CancelFunc

	mu        sync.Mutex         // guards the rest, and the session's streams
	streams   map[uint64]*Stream // nil once the session has stopped
	sendQueue []*Stream          // those with something to send, served round-robin
	// resumeBases has, by tag, objects that the node had on its last connection, so
	// that what changed while it was away can be sent as deltas.
	resumeBases map[uint64]*Object
	calls       map[uint64]context.CancelFunc
	slots       slots
	pings       []ping // unanswered, oldest first
	lastPing    time.Time
	roundTrip   time.Duration
	settings    []byte // as last sent
}

type ping struct {
	sent     time.Time
	answered chan struct{}
}

func newSession(srv *Server, state *nodeState, node string, ws *websocket.Conn) *Session {
	s := &Session{
		server: srv, state: state, node: node, link: newLink(ws, srv.compressor, &srv.writers, proxyTimeout),
		readLimiter: rate.NewLimiter(maxReadRate, 2*maxMessageUp), streams: map[uint64]*Stream{}, resumeBases: state.resumeBases,
	}
	s.link.pull = s.pull
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

// Node returns the name given to Server.Accept.
func (s *Session) Node() string { return s.node }

// Context ends when the session does.
func (s *Session) Context() context.Context { return s.ctx }

// Err returns why the session ended, or nil.
func (s *Session) Err() error { return s.link.err() }

// Dismiss ends the session and asks the node to connect again, elsewhere if it can.
func (s *Session) Dismiss(reason error) { s.link.close(websocket.CloseGoingAway, reason) }

// Refuse ends the session of a node that may no longer be connected.
func (s *Session) Refuse(reason error) { s.link.close(closeRefused, reason) }

// SetSettings sends the node a short document for ClientOptions.Settings, unless
// this session has sent the same last.
func (s *Session) SetSettings(settings []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !bytes.Equal(settings, s.settings) {
		s.settings = settings
		s.link.send(record(recSettings, fields{}.bytes(settings)))
	}
}

// SessionStats describe a session at one moment.
type SessionStats struct {
	Subscriptions int
	// Backlog counts the objects that wait to be sent, and Lag is the longest wait.
	Backlog   int
	Lag       time.Duration
	RoundTrip time.Duration
}

// Stats describes the session.
func (s *Session) Stats() SessionStats {
	s.mu.Lock()
	defer s.mu.Unlock()
	stats := SessionStats{Subscriptions: len(s.streams), RoundTrip: s.roundTrip}
	for _, stream := range s.streams {
		if oldest := stream.changes.Front(); oldest != nil {
			stats.Backlog += stream.changes.Len()
			stats.Lag = max(stats.Lag, time.Since(oldest.Value.(*change).since))
		}
	}
	return stats
}

// Confirm returns once the node has applied every change that was not pending
// when it was called.
func (s *Session) Confirm(ctx context.Context) error {
	s.mu.Lock()
	answered := s.expectPong()
	s.link.sendInOrder(record(recPing, nil))
	s.mu.Unlock()
	select {
	case <-answered:
		return nil
	case <-s.link.done:
		return s.Err()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// expectPong notes a ping that the caller sends. The channel closes when it is answered.
func (s *Session) expectPong() <-chan struct{} {
	s.lastPing = time.Now()
	s.pings = append(s.pings, ping{s.lastPing, make(chan struct{})})
	return s.pings[len(s.pings)-1].answered
}

// reply sends records, and with them a ping if one is due: in their frame it costs two bytes.
func (s *Session) reply(records []byte) {
	s.mu.Lock()
	pingDue := len(s.pings) == 0 && time.Since(s.lastPing) > measureEvery
	if pingDue && len(records) < maxUrgent/2 {
		s.expectPong()
		records = appendRecord(records, recPing)
	}
	s.mu.Unlock()
	if len(records) > 0 {
		s.link.sendNow(records)
	}
}

func (s *Session) run() {
	s.reply(nil)
	_ = s.link.read(s.handle) // Err has it
	s.server.sessionEnded(s)
	s.link.drainAndClose()
}

// stop ends every stream and call, and returns the resumeBases of the node's next session.
func (s *Session) stop() map[uint64]*Object {
	defer s.cancel()
	s.mu.Lock()
	defer s.mu.Unlock()
	bases := map[uint64]*Object{}
	if len(s.streams) == 0 {
		bases = s.resumeBases
	}
	for _, stream := range s.streams {
		for _, e := range stream.entries {
			if o := e.nodeCopy(); o != nil && !o.isHold && len(o.data) >= minResumeBase {
				bases[o.tag()] = o
			}
		}
		stream.clear()
	}
	s.streams, s.sendQueue, s.resumeBases = nil, nil, nil
	return bases
}

func (s *Session) dropResumeBases() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.resumeBases = nil
}

func (s *Session) remove(stream *Stream) (removed bool) {
	defer stream.cancel()
	s.mu.Lock()
	defer s.mu.Unlock()
	if stream.phase == phaseEnded {
		return false
	}
	delete(s.streams, stream.subscribe.stream)
	stream.clear()
	return true
}

// pull builds the next bulk message from the streams whose turn it is.
func (s *Session) pull() (message []byte, more bool) {
	batches := make([]batch, 0, 4)
	s.mu.Lock()
	for room := batchSize; room > 0 && len(s.sendQueue) > 0; {
		stream := s.sendQueue[0]
		stream.scheduled = false
		s.sendQueue[0] = nil
		if len(s.sendQueue) == 1 {
			s.sendQueue = s.sendQueue[:0] // keeps the capacity, so the next change allocates nothing
		} else {
			s.sendQueue = s.sendQueue[1:]
		}
		switch {
		case stream.phase == phaseSummaryDue:
			stream.phase = phaseInventoryDue
			message = append(message, stream.summary()...)
		case stream.hasOutput():
			batches = append(batches, stream.takeBatch(&room))
			if stream.hasOutput() {
				stream.scheduled = true
				s.sendQueue = append(s.sendQueue, stream)
			}
		}
	}
	more = len(s.sendQueue) > 0
	s.mu.Unlock()
	for _, b := range batches {
		message = b.appendTo(message, s.server.compressor)
	}
	return message, more
}

func (s *Session) handle(t recordType, body *scanner) error {
	if err := s.readLimiter.WaitN(s.ctx, len(body.rest)+recordOverhead); err != nil {
		return err
	}
	switch t {
	case recPing:
		s.reply(record(recPong, nil))
	case recPong:
		s.handlePong()
	case recSubscribe:
		return s.handleSubscribe(body)
	case recInventory:
		return s.handleInventory(body)
	case recUnsubscribe:
		if stream := s.stream(body.uint()); stream != nil {
			s.remove(stream)
		}
		return body.err("unsubscribe")
	case recRequest:
		return s.handleRequest(body)
	case recCancel:
		s.cancelCall(body.uint())
		return body.err("cancel")
	}
	return nil
}

func (s *Session) handlePong() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.pings) > 0 {
		s.roundTrip = time.Since(s.pings[0].sent)
		close(s.pings[0].answered)
		s.pings = s.pings[1:]
	}
}

func (s *Session) stream(id uint64) *Stream {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.streams[id]
}

// overLimit reports that the node ran into a limit, and returns the 429 to answer with.
func (s *Session) overLimit(limit, format string, args ...any) error {
	s.server.opts.Refused(s.node, limit)
	return apierrors.NewTooManyRequests("node "+s.node+" "+fmt.Sprintf(format, args...), 1)
}

func (s *Session) handleSubscribe(body *scanner) error {
	size := len(body.rest)
	subscribe, err := scanSubscribe(body)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	limits := s.server.opts.Limits
	switch {
	case s.streams == nil:
		return nil
	case s.streams[subscribe.stream] != nil:
		return malformed("stream %d is already in use", subscribe.stream)
	case size > maxSubscribe:
		err = apierrors.NewBadRequest(fmt.Sprintf("the selectors and token of a subscription may take %d bytes", maxSubscribe))
	case len(s.streams) >= limits.Subscriptions:
		err = s.overLimit("subscriptions", "has reached its limit of %d subscriptions", limits.Subscriptions)
	case !s.state.subscribes.Allow():
		err = s.overLimit("subscribes", "subscribes more than %d times a second", limits.SubscribesPerSecond)
	}
	if err != nil {
		s.link.send(endRecord(subscribe.stream, err))
		return nil
	}

	ctx, cancel := context.WithCancel(s.ctx)
	stream := &Stream{session: s, subscribe: subscribe, cancel: cancel, entries: map[ID]entry{}}
	s.streams[subscribe.stream] = stream
	s.server.goroutines.Go(func() {
		if err := s.server.opts.Handler.Subscribe(ctx, stream); err != nil {
			stream.End(err)
		}
	})
	return nil
}

func (s *Session) handleInventory(body *scanner) error {
	id, inv := body.uint(), scanInventory(body)
	if err := body.err("inventory"); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	stream := s.streams[id]
	if stream == nil {
		return nil // it ended while the record was on its way
	}
	fitsSummary := len(inv.differs) == (stream.buckets+7)/8 && len(inv.tags) <= stream.subscribe.digest.count
	if stream.phase != phaseInventoryDue || !fitsSummary {
		return malformed("an inventory does not answer a summary")
	}
	if s.resumeBacklog()+len(inv.tags) > maxMessageUp/16 {
		return &protocolError{websocket.ClosePolicyViolation, "the node resumes more objects than it reads"}
	}
	stream.reconcile(inv)
	stream.schedule()
	return nil
}

// resumeBacklog is an upper bound on the deletions that inventories have queued. A node
// could otherwise invent objects, never read, and make the queues grow.
func (s *Session) resumeBacklog() (n int) {
	for _, stream := range s.sendQueue {
		if stream.Resumed() {
			n += stream.syncLeft
		}
	}
	return n
}
