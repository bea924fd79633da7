package nodeport

import (
	"container/list"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"edgeproxy.io/edgeproxy/internal/proxy/traffic"
)

// What a connection may take before it has shown a node's certificate.
const (
	handshakeTimeout = 20 * time.Second
	// unauthenticatedLifetime leaves time for one enrolment request.
	unauthenticatedLifetime = time.Minute
	unauthenticatedBytes    = 256 << 10
	// With maxUnauthenticated open, the next waits until one leaves or is older than
	// unauthenticatedGrace and is closed. Idle sockets thus cannot lock nodes out.
	maxUnauthenticated   = 1024
	unauthenticatedGrace = 5 * time.Second
)

// gate bounds the connections that are not yet known to be nodes', and counts
// the bytes of all.
type gate struct {
	net.Listener
	ledger  *traffic.Ledger
	overdue func()
	left    chan struct{}

	mu              sync.Mutex
	unauthenticated list.List // of *meteredConn, oldest first
}

func newGate(l net.Listener, ledger *traffic.Ledger, overdue func()) *gate {
	return &gate{Listener: l, ledger: ledger, overdue: overdue, left: make(chan struct{}, 1)}
}

func (g *gate) Accept() (net.Conn, error) {
	conn, err := g.Listener.Accept()
	if err != nil {
		return nil, err
	}
	g.makeRoom()
	c := &meteredConn{Conn: conn, gate: g, opened: time.Now(), socket: traffic.NewSocket(conn)}
	c.account.Store(&traffic.Account{})
	g.mu.Lock()
	defer g.mu.Unlock()
	c.place, c.expiry = g.unauthenticated.PushBack(c), time.AfterFunc(unauthenticatedLifetime, c.evict)
	return c, nil
}

func (g *gate) makeRoom() {
	for {
		g.mu.Lock()
		if g.unauthenticated.Len() < maxUnauthenticated {
			g.mu.Unlock()
			return
		}
		oldest := g.unauthenticated.Front().Value.(*meteredConn)
		g.mu.Unlock()
		select {
		case <-g.left:
		case <-time.After(unauthenticatedGrace - time.Since(oldest.opened)):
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
	account  atomic.Pointer[traffic.Account]
	admitted atomic.Bool
	socket   *traffic.Socket
	// node is set once the handshake has shown a node's certificate.
	node    atomic.Pointer[string]
	closing sync.Once

	// Guarded by gate.mu, and nil once the connection is authenticated or closed.
	place  *list.Element
	expiry *time.Timer
}

func (c *meteredConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.account.Load().Received.Add(int64(n)) > unauthenticatedBytes && !c.admitted.Load() {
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
func (c *meteredConn) admit(account *traffic.Account) {
	c.admitted.Store(true)
	c.leave()
	handshake := c.account.Swap(account)
	account.Follow(c.socket)
	account.Sent.Add(handshake.Sent.Load())
	account.Received.Add(handshake.Received.Load())
}

func (c *meteredConn) leave() (wasUnauthenticated bool) {
	g := c.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	if c.place == nil {
		return false
	}
	g.unauthenticated.Remove(c.place)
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
		_ = c.Close()
	}
}

func (c *meteredConn) Close() error {
	c.leave()
	c.closing.Do(c.settle)
	return c.Conn.Close()
}

// settle books the last bytes. A node's connection that never became its link, such as
// a renewal or one that was refused, counts for its group alone.
func (c *meteredConn) settle() {
	node, account := c.node.Load(), c.account.Load()
	if node == nil {
		return
	}
	if !c.admitted.Load() {
		account.Follow(c.socket)
	}
	c.socket.Leave()
	c.gate.ledger.Settle(*node, account)
}
