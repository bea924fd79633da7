package site

import (
	"context"
	"crypto/tls"
	"net"
	"slices"
	"sync"
	"time"

	"edgeproxy.io/edgeproxy/internal/excerpt"
	"edgeproxy.io/edgeproxy/internal/sleep"
	"edgeproxy.io/edgeproxy/internal/wire/roster"
)

const (
	handshakeTimeout = 3 * time.Second
	// maxHandshakes has room for a whole site that dials at once.
	maxHandshakes = 2 * roster.MaxMembers
)

// serve takes connections until ctx ends.
func (s *Site) serve(ctx context.Context) {
	listener := s.awaitPort(ctx)
	if listener == nil {
		return
	}
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	config := s.serverTLS()
	var pending handshakes
	for {
		raw, err := listener.Accept()
		if err != nil {
			// Such as a want of file descriptors, which passes.
			if sleep.For(ctx, 100*time.Millisecond) {
				continue
			}
			return
		}
		pending.add(raw)
		s.workers.Go(func() {
			conn := tls.Server(raw, config)
			p, err := s.handshake(ctx, conn)
			pending.remove(raw)
			switch {
			case err != nil:
				_ = raw.Close()
				s.Metrics.unauthenticated.Inc()
				s.Log.Debug("refused a connection to the site's port", "from", raw.RemoteAddr(), "error", excerpt.Message(err.Error()))
			case conn.ConnectionState().NegotiatedProtocol == meshProtocol:
				s.attach(ctx, p, newConnection(conn, p.Node))
			default:
				s.transport.accept(conn)
			}
		})
	}
}

func (s *Site) handshake(ctx context.Context, conn *tls.Conn) (*peer, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	if err := conn.HandshakeContext(ctx); err != nil {
		return nil, err
	}
	return s.clientOf(conn.ConnectionState())
}

// handshakes are the connections that have yet to prove whose they are. The oldest
// makes room for a new one, so that idle sockets cannot lock peers out.
type handshakes struct {
	mu    sync.Mutex
	conns []net.Conn
}

func (h *handshakes) add(conn net.Conn) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.conns) == maxHandshakes {
		_ = h.conns[0].Close()
		h.conns = slices.Delete(h.conns, 0, 1)
	}
	h.conns = append(h.conns, conn)
}

func (h *handshakes) remove(conn net.Conn) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.conns = slices.DeleteFunc(h.conns, func(c net.Conn) bool { return c == conn })
}
