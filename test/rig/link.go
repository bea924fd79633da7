package rig

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// Link is a TCP relay that stands for the network between a node and the cloud.
// Up is towards the target, down is back. Its methods may be called at any time.
type Link struct {
	Addr string // dial this to reach the target

	listener net.Listener
	cancel   context.CancelFunc
	workers  sync.WaitGroup

	up, down, connections atomic.Int64

	mu      sync.Mutex
	target  string
	refuse  bool
	stalled chan struct{} // closed when the stall ends; nil without one
	shape   Shape
	relays  map[*relay]struct{}
}

// Shape slows each direction of each connection. Its zero value does not.
type Shape struct {
	BitsPerSecond int
	Delay         time.Duration // one way
}

// relay is one connection across the link.
type relay struct {
	cancel context.CancelFunc
	lost   atomic.Bool // nothing crosses any more, not even a close
}

// StartLink starts a link to a HOST:PORT.
func StartLink(target string) (*Link, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	l := &Link{Addr: listener.Addr().String(), listener: listener, cancel: cancel, target: target, relays: map[*relay]struct{}{}}
	l.workers.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			l.workers.Go(func() { l.serve(ctx, conn.(*net.TCPConn)) })
		}
	})
	return l, nil
}

// Close ends the link and its connections.
func (l *Link) Close() {
	l.cancel()
	_ = l.listener.Close()
	l.workers.Wait()
}

// Up returns the bytes carried towards the target so far.
func (l *Link) Up() int64 { return l.up.Load() }

// Down returns the bytes carried from the target so far.
func (l *Link) Down() int64 { return l.down.Load() }

// Connections returns how many connections have reached the target so far.
func (l *Link) Connections() int64 { return l.connections.Load() }

// SetTarget sends new connections elsewhere, as a load balancer may.
func (l *Link) SetTarget(target string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.target = target
}

// SetShape sets the rate and delay. Only connections made afterwards also get
// the small buffers of a slow link.
func (l *Link) SetShape(shape Shape) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.shape = shape
}

// Drop closes the open connections. New ones are let through.
func (l *Link) Drop() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for r := range l.relays {
		r.cancel()
	}
}

// Refuse resets new connections until Restore. Open ones carry on.
func (l *Link) Refuse() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.refuse = true
}

// Cut takes the link down until Restore: Refuse and Drop.
func (l *Link) Cut() {
	l.Refuse()
	l.Drop()
}

// HalfOpen makes the open connections swallow everything for good and tell
// neither end, like a NAT that has forgotten them. New ones are let through.
func (l *Link) HalfOpen() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for r := range l.relays {
		r.lost.Store(true)
	}
}

// Stall holds all bytes, on new connections too, until Restore. None is lost;
// senders block once their buffers are full.
func (l *Link) Stall() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stalled == nil {
		l.stalled = make(chan struct{})
	}
}

// Restore ends Cut, Refuse and Stall. The shape stays.
func (l *Link) Restore() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.refuse = false
	if l.stalled != nil {
		close(l.stalled)
		l.stalled = nil
	}
}

func (l *Link) serve(ctx context.Context, near *net.TCPConn) {
	defer func() { _ = near.Close() }()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r := &relay{cancel: cancel}

	l.mu.Lock()
	target, refuse, slow := l.target, l.refuse, l.shape.BitsPerSecond > 0
	l.relays[r] = struct{}{}
	l.mu.Unlock()
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.relays, r)
	}()
	if refuse {
		_ = near.SetLinger(0)
		return
	}

	var dialer net.Dialer
	if slow {
		dialer.Control = narrow
		_ = near.SetReadBuffer(slowBuffer)
	}
	conn, err := dialer.DialContext(ctx, "tcp", target)
	if err != nil {
		_ = near.SetLinger(0)
		return
	}
	far := conn.(*net.TCPConn)
	l.connections.Add(1)
	context.AfterFunc(ctx, func() {
		_ = near.Close()
		_ = far.Close()
	})
	var directions sync.WaitGroup
	directions.Go(func() { l.carry(ctx, r, near, far, &l.up) })
	directions.Go(func() { l.carry(ctx, r, far, near, &l.down) })
	directions.Wait()
}

// slowBuffer is the receive buffer of a slow link. Loopback's own would hide
// minutes of backlog from the sender.
const slowBuffer = 8 << 10

func narrow(_, _ string, conn syscall.RawConn) error {
	return conn.Control(func(fd uintptr) {
		// Without these the link still works, with larger buffers.
		_ = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF, slowBuffer)
		_ = syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_MAXSEG, 1400)
	})
}

// packet is data in flight.
type packet struct {
	data []byte
	due  time.Time
}

// carry moves one direction of a connection, and then its close.
func (l *Link) carry(ctx context.Context, r *relay, from, to *net.TCPConn, count *atomic.Int64) {
	inFlight := make(chan packet, 64)
	l.workers.Go(func() {
		defer close(inFlight)
		l.read(ctx, from, inFlight)
	})
	for p := range inFlight {
		if !sleep(ctx, time.Until(p.due)) || !l.awaitFlow(ctx) || r.lost.Load() {
			continue
		}
		// Counted first, so that whoever has received bytes finds them counted.
		count.Add(int64(len(p.data)))
		if _, err := to.Write(p.data); err != nil {
			r.cancel()
		}
	}
	if l.awaitFlow(ctx) && !r.lost.Load() {
		_ = to.CloseWrite()
	}
}

func (l *Link) read(ctx context.Context, from net.Conn, inFlight chan<- packet) {
	buffer := make([]byte, 32<<10)
	for l.awaitFlow(ctx) {
		size := len(buffer)
		if rate := l.currentShape().BitsPerSecond; rate > 0 {
			size = min(size, rate/8/20+1) // a twentieth of a second
		}
		n, err := from.Read(buffer[:size])
		if n > 0 {
			shape := l.currentShape()
			if shape.BitsPerSecond > 0 {
				sleep(ctx, time.Duration(8*n)*time.Second/time.Duration(shape.BitsPerSecond))
			}
			inFlight <- packet{data: append([]byte(nil), buffer[:n]...), due: time.Now().Add(shape.Delay)}
		}
		if err != nil {
			return
		}
	}
}

func (l *Link) currentShape() Shape {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.shape
}

// awaitFlow waits out a stall, and reports whether the connection is still wanted.
func (l *Link) awaitFlow(ctx context.Context) bool {
	l.mu.Lock()
	stalled := l.stalled
	l.mu.Unlock()
	if stalled != nil {
		select {
		case <-stalled:
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}
