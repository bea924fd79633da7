package site

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"edgeproxy.io/edgeproxy/internal/excerpt"
)

const (
	// reconnectGrace is how long a peer's report outlasts a connection that was
	// closed, which lets its agent restart.
	reconnectGrace = 3 * time.Second
	// secondDialler is how long the one of two nodes with the later name leaves it to the other to dial.
	secondDialler = 200 * time.Millisecond

	// The pause between dials doubles from firstRedial up to one of these limits.
	firstRedial = 250 * time.Millisecond
	nearRedial  = time.Second
	// A dial that passes a router may cross the metered link, unless that is down.
	routedRedial       = 10 * time.Second
	neverReachedRedial = 6 * time.Hour
)

// keepConnected dials a peer while it has no connection, and watches the one that it has.
func (s *Site) keepConnected(ctx context.Context, p *peer) {
	var pause, headStart time.Duration
	if s.Node > p.Node {
		headStart = secondDialler
	}
	for ctx.Err() == nil {
		if c := s.connectionTo(p); c != nil {
			s.watch(ctx, p, c)
			if c.heard.Load() > 0 { // a peer that refuses this node does so only after the handshake
				pause = firstRedial
			}
			continue
		}
		select {
		case <-ctx.Done():
			return
		case <-p.attention:
		case <-time.After(wait.Jitter(cmp.Or(pause, headStart), 0.5)):
		}
		if s.connectionTo(p) != nil {
			continue
		}
		if conn, err := s.dial(ctx, p, meshProtocol); err == nil {
			s.attach(ctx, p, newConnection(conn, s.Node))
		} else {
			s.noteFailure(p, err)
		}
		pause = min(max(2*pause, firstRedial), s.redialLimit(p))
	}
}

func (s *Site) redialLimit(p *peer) time.Duration {
	if s.Network.OnLink(p.Address.Addr()) {
		return nearRedial
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch reached := p.report != nil; {
	case reached && !s.cloud.Online:
		return nearRedial
	case reached, !s.cloud.Online:
		return routedRedial
	default:
		return neverReachedRedial
	}
}

func (s *Site) dial(ctx context.Context, p *peer, protocol string) (*tls.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	raw, err := s.Network.Dial(ctx, s.self.Address.Addr(), p.Address)
	if err != nil {
		return nil, err
	}
	conn := tls.Client(raw, s.clientTLS(p, protocol))
	if err := conn.HandshakeContext(ctx); err != nil {
		_ = raw.Close()
		return nil, err
	}
	return conn, nil
}

func (s *Site) noteFailure(p *peer, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p.failure = excerpt.Message(err.Error())
}

func (s *Site) connectionTo(p *peer) *connection {
	s.mu.Lock()
	defer s.mu.Unlock()
	return p.conn
}

// attach makes c the connection to a peer. The newest wins, as the peer may have
// rebooted. If both ends have dialled at once, both keep that of the earlier name.
func (s *Site) attach(ctx context.Context, p *peer, c *connection) {
	s.mu.Lock()
	defer s.mu.Unlock()
	old := p.conn
	outranked := old != nil && old.dialler < c.dialler && time.Since(old.opened) < handshakeTimeout
	if outranked || s.peers[p.Node] != p {
		c.close()
		return
	}
	p.disconnect(reconnectGrace)
	p.conn = c
	if c.dialler == p.Node {
		p.attention.raise()
	}
	s.publishDue.raise()
	s.workers.Go(func() { c.write(func() []byte { return *s.report.Load() }) })
	s.workers.Go(func() {
		defer context.AfterFunc(ctx, c.close)()
		err := c.read(ctx, func(kind byte, body []byte) {
			switch kind {
			case frameReport:
				s.takeReport(p, c, body)
			case framePacket:
				s.transport.receive(body)
			}
		})
		if errors.Is(err, errFrameTooLong) {
			s.Metrics.malformed.Inc()
		}
		s.detach(p, c, reconnectGrace, err)
	})
}

// detach ends c. If that is the peer's connection, the peer is lost unless it reports within grace.
func (s *Site) detach(p *peer, c *connection, grace time.Duration, cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p.conn == c {
		p.disconnect(grace)
		p.failure = excerpt.Message(cause.Error())
		s.publishDue.raise()
	}
}

// disconnect needs Site.mu.
func (p *peer) disconnect(grace time.Duration) {
	if p.conn == nil {
		return
	}
	p.conn.close()
	close(p.conn.detached)
	p.conn = nil
	if p.lostAt.IsZero() {
		p.lostAt = time.Now().Add(grace)
	}
}
