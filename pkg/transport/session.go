package transport

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/gorilla/websocket"
	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

const (
	// A node's records are read at no more than intakeRate bytes a second, each
	// counting as at least recordCost, so that it cannot monopolise the CPU.
	intakeRate = 8 << 20
	recordCost = 1 << 10
	// rememberFrom is the size from which an object is worth keeping as a base.
	rememberFrom = 1 << 10
	// measureEvery spaces the pings that measure the round trip.
	measureEvery = time.Minute
)

// Session is the proxy's end of one connection.
type Session struct {
	server *Server
	peer   *peer
	node   string
	link   *link
	intake *rate.Limiter
	ctx    context.Context // ends with the session; the parent of every handler call
	cancel context.CancelFunc

	mu      sync.Mutex
	streams map[uint64]*Stream // nil once the session has stopped
	ready   []*Stream          // those with something to send, taking turns
	// earlier holds, by tag, objects that the node had on its last connection.
	earlier   map[uint64]*Object
	calls     map[uint64]context.CancelFunc
	slots     slots
	pings     []ping
	pinged    time.Time
	roundTrip time.Duration
}

type ping struct {
	sent     time.Time
	answered chan struct{}
}

func newSession(srv *Server, p *peer, node string, ws *websocket.Conn) *Session {
	s := &Session{
		server: srv, peer: p, node: node, link: newLink(ws, srv.packer, &srv.crew, proxyTimeout),
		intake: rate.NewLimiter(intakeRate, 2*maxMessageUp), streams: map[uint64]*Stream{}, earlier: p.earlier,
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
	answered := s.ping()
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

func (s *Session) ping() <-chan struct{} {
	s.pinged = time.Now()
	s.pings = append(s.pings, ping{s.pinged, make(chan struct{})})
	return s.pings[len(s.pings)-1].answered
}

// reply sends records, and with them a ping if one is due. Riding along, it
// costs two bytes.
func (s *Session) reply(records []byte) {
	s.mu.Lock()
	if len(s.pings) == 0 && len(records) < maxUrgent/2 && time.Since(s.pinged) > measureEvery {
		s.ping()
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
	s.server.ended(s)
	s.link.release()
}

// stop ends every stream and call, and returns the larger objects that the node had.
func (s *Session) stop() map[uint64]*Object {
	defer s.cancel()
	s.mu.Lock()
	defer s.mu.Unlock()
	had := map[uint64]*Object{}
	if len(s.streams) == 0 {
		had = s.earlier
	}
	for _, stream := range s.streams {
		for _, e := range stream.entries {
			if o := e.had(); o != nil && !o.hold && len(o.data) >= rememberFrom {
				had[o.tag()] = o
			}
		}
		stream.clear()
	}
	s.streams, s.ready, s.earlier = nil, nil, nil
	return had
}

func (s *Session) forgetEarlier() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.earlier = nil
}

func (s *Stream) clear() {
	s.phase, s.entries = ended, nil
	s.changes.Init()
}

func (s *Session) remove(stream *Stream) (removed bool) {
	defer stream.cancel()
	s.mu.Lock()
	defer s.mu.Unlock()
	if stream.phase == ended {
		return false
	}
	delete(s.streams, stream.offer.stream)
	stream.clear()
	return true
}

// pull builds the next bulk message from the streams whose turn it is.
func (s *Session) pull() (message []byte, more bool) {
	batches := make([]batch, 0, 4)
	s.mu.Lock()
	for room := batchSize; room > 0 && len(s.ready) > 0; {
		stream := s.ready[0]
		stream.ready = false
		if s.ready[0] = nil; len(s.ready) == 1 {
			s.ready = s.ready[:0] // keeps the room for the next change
		} else {
			s.ready = s.ready[1:]
		}
		switch {
		case stream.phase == summarising:
			stream.phase = awaiting
			message = append(message, stream.summary()...)
		case stream.due():
			batches = append(batches, stream.take(&room))
			if stream.due() {
				stream.ready, s.ready = true, append(s.ready, stream)
			}
		}
	}
	more = len(s.ready) > 0
	s.mu.Unlock()
	for _, b := range batches {
		message = b.appendTo(message, s.server.packer)
	}
	return message, more
}

func (s *Session) handle(t recordType, body *scanner) error {
	if err := s.intake.WaitN(s.ctx, len(body.rest)+recordCost); err != nil {
		return err
	}
	switch t {
	case recPing:
		s.reply(record(recPong, nil))
	case recPong:
		s.pong()
	case recSubscribe:
		return s.subscribe(body)
	case recInventory:
		return s.inventory(body)
	case recUnsubscribe:
		if stream := s.stream(body.uint()); stream != nil {
			s.remove(stream)
		}
		return body.err("unsubscribe")
	case recRequest:
		return s.request(body)
	case recCancel:
		s.cancelCall(body.uint())
		return body.err("cancel")
	}
	return nil
}

func (s *Session) pong() {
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

// refusal counts a refusal and words it.
func (s *Session) refusal(limit, format string, args ...any) error {
	s.server.opts.Refused(s.node, limit)
	return apierrors.NewTooManyRequests("node "+s.node+" "+fmt.Sprintf(format, args...), 1)
}

func (s *Session) subscribe(body *scanner) error {
	size := len(body.rest)
	offer, err := scanSubscribe(body)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	limits := s.server.opts.Limits
	switch {
	case s.streams == nil:
		return nil
	case s.streams[offer.stream] != nil:
		return malformed("stream %d is already in use", offer.stream)
	case size > maxSubscribe:
		err = apierrors.NewBadRequest(fmt.Sprintf("the selectors and token of a subscription may take %d bytes", maxSubscribe))
	case len(s.streams) >= limits.Subscriptions:
		err = s.refusal("subscriptions", "has reached its limit of %d subscriptions", limits.Subscriptions)
	case !s.peer.subscribes.Allow():
		err = s.refusal("subscribes", "subscribes more than %d times a second", limits.SubscribesPerSecond)
	}
	if err != nil {
		s.link.send(endRecord(offer.stream, err))
		return nil
	}

	ctx, cancel := context.WithCancel(s.ctx)
	stream := &Stream{session: s, offer: offer, cancel: cancel, entries: map[ID]entry{}}
	s.streams[offer.stream] = stream
	s.server.work.Go(func() {
		if err := s.server.opts.Handler.Subscribe(ctx, stream); err != nil {
			stream.End(err)
		}
	})
	return nil
}

func (s *Session) inventory(body *scanner) error {
	id, inv := body.uint(), scanInventory(body)
	if err := body.err("inventory"); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	stream := s.streams[id]
	switch {
	case stream == nil: // it ended while the record was on its way
	case stream.phase != awaiting || len(inv.differs) != (stream.buckets+7)/8 || len(inv.tags) > stream.offer.digest.count:
		return malformed("an inventory does not answer a summary")
	case s.strays()+len(inv.tags) > maxMessageUp/16:
		return &violation{websocket.ClosePolicyViolation, "the node resumes more objects than it reads"}
	default:
		stream.reconcile(inv)
		stream.schedule()
	}
	return nil
}

// strays bounds from above the deletions that inventories have queued. A node
// could otherwise invent objects, never read, and make the queues grow.
func (s *Session) strays() (n int) {
	for _, stream := range s.ready {
		if stream.Resumed() {
			n += stream.owed
		}
	}
	return n
}
