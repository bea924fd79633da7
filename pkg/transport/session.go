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
	// measureEvery spaces the pings that measure the round trip.
	measureEvery = time.Minute
)

// Session is the proxy's end of one connection.
type Session struct {
	server      *Server
	state       *nodeState
	node        string
	link        *link
	lends       bool // see terms
	readLimiter *rate.Limiter
	ctx         context.Context // ends with the session; the parent of every handler call
	cancel      context.CancelFunc

	// largeResponse is held from finding room for one in the link's queue to putting it there.
	largeResponse sync.Mutex

	mu           sync.Mutex         // guards the rest, and the session's streams
	streams      map[uint64]*Stream // nil once the session has stopped
	tokenStreams int                // how many of them are not the node's own
	due          dueStreams
	families     map[*Catalog]*family
	inFlight     []*Stream // those with siblingState.inFlight
	// resumeBases has, by tag, objects that the node had on its last connection and no
	// view had, so that what changed while it was away can be sent as deltas.
	resumeBases map[uint64]*Object
	calls       map[uint64]context.CancelFunc
	tokenCalls  int // how many of them are not the node's own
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
		if changes, since := stream.backlog(); changes > 0 {
			stats.Backlog += changes
			stats.Lag = max(stats.Lag, time.Since(since))
		}
	}
	return stats
}

// Confirm returns once the node has applied every change that was not pending
// when it was called.
func (s *Session) Confirm(ctx context.Context) error {
	s.mu.Lock()
	answered := s.expectPong()
	s.link.sendAfterPulled(record(recPing, nil))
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
func (s *Session) reply(records []byte) (size int) {
	s.mu.Lock()
	pingDue := len(s.pings) == 0 && time.Since(s.lastPing) > measureEvery
	if pingDue && len(records) < maxUrgent/2 {
		s.expectPong()
		records = appendRecord(records, recPing)
	}
	s.mu.Unlock()
	if len(records) == 0 {
		return 0
	}
	return s.link.sendNow(records)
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
	keep := func(o *Object) {
		if o.worthResuming() {
			bases[o.tag()] = o
		}
	}
	for _, stream := range s.streams {
		for _, e := range stream.entries {
			keep(e.nodeCopy())
		}
		if stream.round.first == nil {
			for _, t := range stream.round.transitions {
				keep(t.base)
			}
		}
		stream.clear()
	}
	s.streams, s.due, s.inFlight, s.resumeBases = nil, dueStreams{}, nil, nil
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
	if stream.caller != nodeCaller {
		s.tokenStreams--
	}
	stream.clear()
	return true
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
	case recPipe:
		return s.link.pipes.handle(body)
	case recSubscribe:
		return s.handleSubscribe(body)
	case recInventory:
		return s.handleInventory(body)
	case recUnsubscribe:
		if stream := s.stream(body.uint()); stream != nil {
			s.remove(stream)
		}
		return body.err("unsubscribe")
	case recReport:
		return s.handleReport(body)
	case recToken:
		return s.handleToken(body)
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
