package site

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

// A frame is its type, the length of its body in four bytes, big-endian, and the
// body. A receiver skips types that it does not know.
const (
	frameReport = 1 // a whole local.SiteReport, as JSON: at once, and after each change
	framePacket = 2 // one of memberlist's

	frameHead = 5
	maxFrame  = 1 << 20
)

const (
	// A peer's frames are read at no more than maxReadRate bytes a second, each
	// counting as at least minFrameCost, so that it cannot monopolise the CPU.
	maxReadRate  = 2 << 20
	minFrameCost = 1 << 10
	// packetQueue is how many packets wait for a connection. More are dropped, as by UDP.
	packetQueue = 16
)

var errFrameTooLong = errors.New("a frame is longer than 1 MiB")

// connection is an authenticated connection of meshProtocol.
type connection struct {
	tls *tls.Conn
	// dialler names the node that opened it.
	dialler string
	opened  time.Time
	heard   atomic.Int64 // when the last frame came, as a time.Duration since opened

	packets   chan []byte
	reportDue signal
	closed    chan struct{}
	close     func()
	// detached is closed once it has ceased to be its peer's connection.
	detached chan struct{}
}

func newConnection(conn *tls.Conn, dialler string) *connection {
	c := &connection{
		tls: conn, dialler: dialler, opened: time.Now(),
		packets: make(chan []byte, packetQueue), reportDue: newSignal(), closed: make(chan struct{}), detached: make(chan struct{}),
	}
	c.close = sync.OnceFunc(func() {
		close(c.closed)
		_ = conn.NetConn().Close() // TLS's own farewell could wait for a dead peer
	})
	c.reportDue.raise()
	return c
}

// idle returns for how long nothing has arrived.
func (c *connection) idle() time.Duration {
	return time.Since(c.opened) - time.Duration(c.heard.Load())
}

func (c *connection) sendPacket(packet []byte) {
	select {
	case c.packets <- encodeFrame(framePacket, packet):
	default:
	}
}

func encodeFrame(kind byte, body []byte) []byte {
	frame := append(make([]byte, 0, frameHead+len(body)), kind)
	return append(binary.BigEndian.AppendUint32(frame, uint32(len(body))), body...)
}

// write sends frames until the connection closes. report returns the frame of the latest report.
func (c *connection) write(report func() []byte) {
	defer c.close()
	for {
		var frame []byte
		select {
		case <-c.closed:
			return
		case <-c.reportDue:
			frame = report()
		case frame = <-c.packets:
		}
		if _, err := c.tls.Write(frame); err != nil {
			return
		}
	}
}

// read hands each frame to handle, until the connection fails.
func (c *connection) read(ctx context.Context, handle func(kind byte, body []byte)) error {
	defer c.close()
	limiter := rate.NewLimiter(maxReadRate, 2*maxFrame)
	for {
		var head [frameHead]byte
		if _, err := io.ReadFull(c.tls, head[:]); err != nil {
			return err
		}
		length := binary.BigEndian.Uint32(head[1:])
		if length > maxFrame {
			return errFrameTooLong
		}
		if err := limiter.WaitN(ctx, max(int(length), minFrameCost)); err != nil {
			return err
		}
		body := make([]byte, length)
		if _, err := io.ReadFull(c.tls, body); err != nil {
			return err
		}
		c.heard.Store(int64(time.Since(c.opened)))
		handle(head[0], body)
	}
}
