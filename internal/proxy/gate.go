package proxy

import (
	"container/list"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"edgeproxy.io/edgeproxy/internal/ledger"
)

// What a connection may take before it has shown a node's certificate.
const (
	handshakeTimeout = 20 * time.Second
	// strangerLifetime leaves time for one enrolment request.
	strangerLifetime = time.Minute
	strangerBytes    = 256 << 10
	// With maxStrangers open, the next waits until one leaves or is older than
	// strangerGrace and is closed. Idle sockets thus cannot lock nodes out.
	maxStrangers  = 1024
	strangerGrace = 5 * time.Second
)

// gate bounds the connections that are not yet known to be nodes', and counts
// the bytes of all.
type gate struct {
	net.Listener
	overdue func()
	left    chan struct{}

	mu        sync.Mutex
	strangers list.List // of *meteredConn, oldest first
}

func newGate(l net.Listener, overdue func()) *gate {
	return &gate{Listener: l, overdue: overdue, left: make(chan struct{}, 1)}
}

func (g *gate) Accept() (net.Conn, error) {
	conn, err := g.Listener.Accept()
	if err != nil {
		return nil, err
	}
	g.makeRoom()
	c := &meteredConn{Conn: conn, gate: g, opened: time.Now()}
	c.account.Store(&ledger.Account{})
	g.mu.Lock()
	defer g.mu.Unlock()
	c.place, c.expiry = g.strangers.PushBack(c), time.AfterFunc(strangerLifetime, c.evict)
	return c, nil
}

func (g *gate) makeRoom() {
	for {
		g.mu.Lock()
		if g.strangers.Len() < maxStrangers {
			g.mu.Unlock()
			return
		}
		oldest := g.strangers.Front().Value.(*meteredConn)
		g.mu.Unlock()
		select {
		case <-g.left:
		case <-time.After(strangerGrace - time.Since(oldest.opened)):
			oldest.evict()
		}
	}
}

// meteredConn counts a TCP stream into an account: at first one of its own, and
// then its node's.
type meteredConn struct {
	net.Conn
	gate     *gate
	opened   time.Time
	account  atomic.Pointer[ledger.Account]
	admitted atomic.Bool

	// Guarded by gate.mu, and nil once the connection is no stranger.
	place  *list.Element
	expiry *time.Timer
}

func (c *meteredConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.account.Load().Received.Add(int64(n)) > strangerBytes && !c.admitted.Load() {
		c.evict()
	}
	return n, err
}

func (c *meteredConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	c.account.Load().Sent.Add(int64(n))
	return n, err
}

// admit books the handshake, and all that follows, to a node.
func (c *meteredConn) admit(account *ledger.Account) {
	c.admitted.Store(true)
	c.leave()
	handshake := c.account.Swap(account)
	account.Sent.Add(handshake.Sent.Load())
	account.Received.Add(handshake.Received.Load())
}

func (c *meteredConn) leave() (wasStranger bool) {
	g := c.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	if c.place == nil {
		return false
	}
	g.strangers.Remove(c.place)
	c.expiry.Stop()
	c.place, c.expiry = nil, nil
	select {
	case g.left <- struct{}{}:
	default:
	}
	return true
}

func (c *meteredConn) evict() {
	if c.leave() {
		c.gate.overdue()
		_ = c.Conn.Close()
	}
}

func (c *meteredConn) Close() error {
	c.leave()
	return c.Conn.Close()
}
