package transport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/gorilla/websocket"
	"golang.org/x/time/rate"
)

// Handler does the work that nodes ask for. Each call has its own goroutine.
type Handler interface {
	// Subscribe sets a stream up and returns. ctx ends when the stream does. An
	// error ends the stream, as Stream.End does.
	Subscribe(ctx context.Context, stream *Stream) error
	// Forward answers a request. ctx ends if the caller gives up.
	Forward(ctx context.Context, node string, request Request) Response
}

// ServerOptions configure a Server.
type ServerOptions struct {
	Handler Handler
	Limits  Limits
	// Remember is how long the server keeps what it knows of a node that left. If
	// the node is back in time, what changed meanwhile is sent as deltas.
	Remember time.Duration
	// Refused, if set, is told which limit a node ran into.
	Refused func(node, limit string)
	// Pipe, if set, serves each pipe from Client.OpenPipe, in a goroutine of its own.
	// Without it the links have no pipes in either direction.
	Pipe func(*Session, io.ReadWriteCloser)
	// Counters, if set, returns those to which a node's new session is to add.
	Counters func(node string) *Counters
	// Report, if set, is called with what a node gives Client.SetReport. The bytes
	// are valid only during the call.
	Report func(node string, report []byte)
}

// Server is the proxy's end of every node's link.
type Server struct {
	opts       ServerOptions
	upgrader   websocket.Upgrader
	compressor *compressor
	writers    writerPool
	goroutines sync.WaitGroup // sessions and calls of the handler

	mu     sync.Mutex // guards the rest
	nodes  map[string]*nodeState
	closed bool
}

// nodeState is what the server keeps of a node from one connection to the next.
type nodeState struct {
	connects, subscribes, requests *rate.Limiter

	// Guarded by Server.mu.
	session     *Session           // nil while the node is away
	resumeBases map[uint64]*Object // for the next Session
	expiry      *time.Timer        // drops resumeBases, and all of a node that is away
}

func newNodeState(l Limits) *nodeState {
	return &nodeState{
		connects:   rate.NewLimiter(rate.Limit(l.ConnectsPerMinute)/60, l.ConnectsPerMinute),
		subscribes: rate.NewLimiter(rate.Limit(l.SubscribesPerSecond), 2*l.Subscriptions),
		requests:   rate.NewLimiter(rate.Limit(l.RequestsPerSecond), 2*l.RequestsPerSecond),
	}
}

// NewServer returns a server that has no connections yet.
func NewServer(opts ServerOptions) (*Server, error) {
	opts.Limits = opts.Limits.withDefaults()
	if opts.Refused == nil {
		opts.Refused = func(string, string) {}
	}
	if opts.Counters == nil {
		opts.Counters = func(string) *Counters { return &Counters{} }
	}
	comp, err := newCompressor(maxMessageUp, min(runtime.GOMAXPROCS(0), 8))
	if err != nil {
		return nil, err
	}
	return &Server{opts: opts, compressor: comp, nodes: map[string]*nodeState{}, upgrader: websocket.Upgrader{
		Subprotocols: []string{Subprotocol}, HandshakeTimeout: 10 * time.Second,
		ReadBufferSize: readBuffer, WriteBufferSize: writeBuffer, WriteBufferPool: &sync.Pool{},
	}}, nil
}

var (
	errReplaced = errors.New("this node connected again; the newest connection wins")
	errShutdown = errors.New("the proxy is shutting down")
)

// Accept upgrades the request of an authenticated node and serves it in the
// background, in place of any earlier connection of that node. On an error the
// response has been written.
func (srv *Server) Accept(w http.ResponseWriter, r *http.Request, node string) (*Session, error) {
	refuse := func(code int, err error) (*Session, error) {
		http.Error(w, err.Error(), code)
		return nil, err
	}
	if !slices.Contains(websocket.Subprotocols(r), Subprotocol) {
		return refuse(http.StatusBadRequest, fmt.Errorf("this proxy speaks the websocket subprotocol %s, which was not offered", Subprotocol))
	}
	srv.mu.Lock()
	allowed := srv.touch(node).connects.Allow()
	srv.mu.Unlock()
	if !allowed {
		srv.opts.Refused(node, "connects")
		return refuse(http.StatusTooManyRequests, fmt.Errorf("node %s connects more than %d times a minute", node, srv.opts.Limits.ConnectsPerMinute))
	}
	offer := termsOf(r.Header)
	offer.pipes = offer.pipes && srv.opts.Pipe != nil
	ws, err := srv.upgrader.Upgrade(w, r, answerHeader(offer, srv.opts.Limits))
	if err != nil {
		return nil, err
	}
	counters := srv.opts.Counters(node)

	srv.mu.Lock()
	defer srv.mu.Unlock()
	if srv.closed {
		_ = ws.Close()
		return nil, errShutdown
	}
	state := srv.touch(node)
	if old := state.session; old != nil {
		old.link.close(closeReplaced, errReplaced)
		state.resumeBases = old.stop()
	}
	s := newSession(srv, state, node, ws)
	s.link.agree(offer, maxMessageDown)
	s.link.counters, s.lends = counters, offer.lends
	if offer.pipes {
		s.link.pipes = newPipes(s.link, false, func(p io.ReadWriteCloser) { srv.goroutines.Go(func() { srv.opts.Pipe(s, p) }) })
	}
	state.session, state.resumeBases = s, nil
	srv.goroutines.Go(s.run)
	return s, nil
}

// touch returns a node's state, which it makes if need be, and postpones its expiry.
func (srv *Server) touch(node string) *nodeState {
	state := srv.nodes[node]
	if state == nil {
		state = newNodeState(srv.opts.Limits)
		state.expiry = time.AfterFunc(srv.retention(), func() {
			srv.mu.Lock()
			defer srv.mu.Unlock()
			if state.session != nil {
				state.session.dropResumeBases()
			} else if srv.nodes[node] == state {
				delete(srv.nodes, node)
			}
		})
		srv.nodes[node] = state
	}
	state.expiry.Reset(srv.retention())
	return state
}

// retention is how long a nodeState outlasts its connection. Without a minimum, a
// node would get a fresh rate limit with each connect.
func (srv *Server) retention() time.Duration { return max(srv.opts.Remember, time.Second) }

func (srv *Server) sessionEnded(s *Session) {
	resumeBases := s.stop()
	srv.mu.Lock()
	defer srv.mu.Unlock()
	if s.state.session == s {
		s.state.session, s.state.resumeBases = nil, resumeBases
		s.state.expiry.Reset(srv.retention())
	}
}

// Session returns a node's connection, or nil.
func (srv *Server) Session(node string) *Session {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	if state := srv.nodes[node]; state != nil {
		return state.session
	}
	return nil
}

// Sessions returns every connection.
func (srv *Server) Sessions() []*Session {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	sessions := make([]*Session, 0, len(srv.nodes))
	for _, state := range srv.nodes {
		if state.session != nil {
			sessions = append(sessions, state.session)
		}
	}
	return sessions
}

// Close ends every connection and waits for the handler's calls.
func (srv *Server) Close() {
	srv.mu.Lock()
	srv.closed = true
	srv.mu.Unlock()
	for _, s := range srv.Sessions() {
		s.Dismiss(errShutdown)
	}
	srv.goroutines.Wait()
	srv.compressor.decoder.Close()
}
