package sitemodel

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"
)

// network carries connections as TCP does: what is sent over a broken path,
// the end of a connection included, arrives when the path is whole again.
type network struct {
	mu        sync.Mutex
	listeners map[netip.Addr]*listener
	broken    func(a, b netip.Addr) bool
	changed   chan struct{} // closed when broken is replaced
	routed    bool          // whether a router stands between any two addresses
	dials     int
	bytes     int
}

func newNetwork() *network {
	return &network{listeners: map[netip.Addr]*listener{}, broken: func(_, _ netip.Addr) bool { return false }, changed: make(chan struct{})}
}

func (n *network) setBroken(broken func(a, b netip.Addr) bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	close(n.changed)
	n.broken, n.changed = broken, make(chan struct{})
}

func (n *network) counts() (dials, bytes int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.dials, n.bytes
}

func (n *network) OnLink(netip.Addr) bool { return !n.routed }

func (n *network) Listen(_ context.Context, address netip.AddrPort) (net.Listener, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	l := &listener{conns: make(chan net.Conn), closed: make(chan struct{})}
	l.close = sync.OnceFunc(func() { close(l.closed) })
	n.listeners[address.Addr()] = l
	return l, nil
}

func (n *network) Dial(ctx context.Context, from netip.Addr, to netip.AddrPort) (net.Conn, error) {
	n.mu.Lock()
	l, broken := n.listeners[to.Addr()], n.broken(from, to.Addr())
	n.dials++
	n.mu.Unlock()
	if broken {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	near, far := &conn{network: n, address: from, wake: make(chan struct{}, 1)}, &conn{network: n, address: to.Addr(), wake: make(chan struct{}, 1)}
	near.other, far.other = far, near
	select {
	case l.conns <- far:
		return near, nil
	case <-l.closed:
		return nil, syscall.ECONNREFUSED
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

type listener struct {
	conns  chan net.Conn
	closed chan struct{}
	close  func()
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case c := <-l.conns:
		return c, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error { l.close(); return nil }
func (*listener) Addr() net.Addr { return &net.TCPAddr{} }

// conn is one end of a connection. network.mu guards it.
type conn struct {
	network  *network
	address  netip.Addr
	other    *conn
	wake     chan struct{}
	inbox    bytes.Buffer
	closed   bool
	deadline time.Time // of reads; a write never waits
}

func (c *conn) notify() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

func (c *conn) Read(p []byte) (int, error) {
	n := c.network
	n.mu.Lock()
	defer n.mu.Unlock()
	for {
		switch whole := !n.broken(c.address, c.other.address); {
		case c.closed:
			return 0, net.ErrClosed
		case whole && c.inbox.Len() > 0:
			return c.inbox.Read(p)
		case whole && c.other.closed:
			return 0, io.EOF
		case !c.deadline.IsZero() && !time.Now().Before(c.deadline):
			return 0, os.ErrDeadlineExceeded
		}
		var expired <-chan time.Time
		if !c.deadline.IsZero() {
			expired = time.After(time.Until(c.deadline))
		}
		changed := n.changed
		n.mu.Unlock()
		select {
		case <-c.wake:
		case <-changed:
		case <-expired:
		}
		n.mu.Lock()
	}
}

func (c *conn) Write(p []byte) (int, error) {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	if c.closed {
		return 0, net.ErrClosed
	}
	c.network.bytes += len(p)
	c.other.notify()
	return c.other.inbox.Write(p)
}

func (c *conn) Close() error {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	c.closed = true
	c.notify()
	c.other.notify()
	return nil
}

func (c *conn) SetDeadline(t time.Time) error {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	c.deadline = t
	c.notify()
	return nil
}

func (c *conn) SetReadDeadline(t time.Time) error { return c.SetDeadline(t) }
func (*conn) SetWriteDeadline(time.Time) error    { return nil }
func (c *conn) LocalAddr() net.Addr               { return &net.TCPAddr{IP: c.address.AsSlice()} }
func (c *conn) RemoteAddr() net.Addr              { return c.other.LocalAddr() }
