package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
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

// Limits bound what one node may ask of a Server. Zero selects the default.
type Limits struct {
	Subscriptions       int // default 4096
	ConnectsPerMinute   int // default 60
	SubscribesPerSecond int // default 50, in bursts of up to twice Subscriptions
	RequestsPerSecond   int // default 100, in bursts of up to two seconds' worth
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
}

// Server is the proxy's end of every node's link.
type Server struct {
	opts     ServerOptions
	upgrader websocket.Upgrader
	packer   *packer
	crew     crew
	work     sync.WaitGroup

	mu     sync.Mutex
	nodes  map[string]*peer
	closed bool
}

// peer is what outlasts a node's connections.
type peer struct {
	connects, subscribes, requests *rate.Limiter

	// Guarded by Server.mu.
	session *Session
	earlier map[uint64]*Object
	forget  *time.Timer
}

func newPeer(l Limits) *peer {
	return &peer{
		connects:   rate.NewLimiter(rate.Limit(l.ConnectsPerMinute)/60, l.ConnectsPerMinute),
		subscribes: rate.NewLimiter(rate.Limit(l.SubscribesPerSecond), 2*l.Subscriptions),
		requests:   rate.NewLimiter(rate.Limit(l.RequestsPerSecond), 2*l.RequestsPerSecond),
	}
}

// NewServer returns a server that has no connections yet.
func NewServer(opts ServerOptions) (*Server, error) {
	l := &opts.Limits
	l.Subscriptions, l.ConnectsPerMinute = cmp.Or(l.Subscriptions, 4096), cmp.Or(l.ConnectsPerMinute, 60)
	l.SubscribesPerSecond, l.RequestsPerSecond = cmp.Or(l.SubscribesPerSecond, 50), cmp.Or(l.RequestsPerSecond, 100)
	if opts.Refused == nil {
		opts.Refused = func(string, string) {}
	}
	p, err := newPacker(maxMessageUp, min(runtime.GOMAXPROCS(0), 8))
	if err != nil {
		return nil, err
	}
	return &Server{opts: opts, packer: p, nodes: map[string]*peer{}, upgrader: websocket.Upgrader{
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
	allowed := srv.peer(node).connects.Allow()
	srv.mu.Unlock()
	if !allowed {
		srv.opts.Refused(node, "connects")
		return refuse(http.StatusTooManyRequests, fmt.Errorf("node %s connects more than %d times a minute", node, srv.opts.Limits.ConnectsPerMinute))
	}
	ws, err := srv.upgrader.Upgrade(w, r, nil)
	if err != nil {
		return nil, err
	}

	srv.mu.Lock()
	defer srv.mu.Unlock()
	if srv.closed {
		_ = ws.Close()
		return nil, errShutdown
	}
	p := srv.peer(node)
	if old := p.session; old != nil {
		old.link.close(closeReplaced, errReplaced)
		p.earlier = old.stop()
	}
	s := newSession(srv, p, node, ws)
	p.session, p.earlier = s, nil
	srv.work.Go(s.run)
	return s, nil
}

func (srv *Server) peer(node string) *peer {
	p := srv.nodes[node]
	if p == nil {
		p = newPeer(srv.opts.Limits)
		p.forget = time.AfterFunc(srv.remember(), func() {
			srv.mu.Lock()
			defer srv.mu.Unlock()
			if p.session != nil {
				p.session.forgetEarlier()
			} else if srv.nodes[node] == p {
				delete(srv.nodes, node)
			}
		})
		srv.nodes[node] = p
	}
	p.forget.Reset(srv.remember())
	return p
}

// remember is long enough for the limit on connects to mean something.
func (srv *Server) remember() time.Duration { return max(srv.opts.Remember, time.Second) }

func (srv *Server) ended(s *Session) {
	earlier := s.stop()
	srv.mu.Lock()
	defer srv.mu.Unlock()
	if s.peer.session == s {
		s.peer.session, s.peer.earlier = nil, earlier
		s.peer.forget.Reset(srv.remember())
	}
}

// Session returns a node's connection, or nil.
func (srv *Server) Session(node string) *Session {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	if p := srv.nodes[node]; p != nil {
		return p.session
	}
	return nil
}

// Sessions returns every connection.
func (srv *Server) Sessions() []*Session {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	sessions := make([]*Session, 0, len(srv.nodes))
	for p := range maps.Values(srv.nodes) {
		if p.session != nil {
			sessions = append(sessions, p.session)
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
	srv.work.Wait()
	srv.packer.decoder.Close()
}
