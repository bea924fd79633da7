package site

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"time"

	"github.com/hashicorp/memberlist"
)

// placeholder is every member's address for memberlist, which is never dialled.
// The transport goes by names, so no gossip can make the agent send anywhere but
// to the roster's addresses.
var placeholder = &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 1}

// maxStream is many times the member list of the largest site.
const maxStream = 256 << 10

var errNoName = errors.New("a member is reached by its name")

// memberTransport carries memberlist's packets on the peers' connections, and its
// streams on connections of their own.
type memberTransport struct {
	site    *Site
	ctx     context.Context // memberlist's calls have none
	packets chan *memberlist.Packet
	streams chan net.Conn
}

var _ memberlist.NodeAwareTransport = (*memberTransport)(nil)

func newMemberTransport(ctx context.Context, s *Site) *memberTransport {
	return &memberTransport{site: s, ctx: ctx, packets: make(chan *memberlist.Packet), streams: make(chan net.Conn)}
}

func (t *memberTransport) receive(packet []byte) {
	select {
	case t.packets <- &memberlist.Packet{Buf: packet, From: placeholder, Timestamp: time.Now()}:
	case <-t.ctx.Done():
	}
}

func (t *memberTransport) accept(conn *tls.Conn) {
	select {
	case t.streams <- newStream(conn):
	case <-t.ctx.Done():
		_ = conn.NetConn().Close()
	}
}

// WriteToAddress loses a packet for a peer that has no connection, as a network would.
func (t *memberTransport) WriteToAddress(packet []byte, to memberlist.Address) (time.Time, error) {
	if p := t.site.peer(to.Name); p != nil {
		if c := t.site.connectionTo(p); c != nil {
			c.sendPacket(packet)
		}
	}
	return time.Now(), nil
}

func (t *memberTransport) DialAddressTimeout(to memberlist.Address, _ time.Duration) (net.Conn, error) {
	p := t.site.peer(to.Name)
	if p == nil || t.site.connectionTo(p) == nil {
		return nil, errors.New("the member is out of reach")
	}
	conn, err := t.site.dial(t.ctx, p, streamProtocol)
	if err != nil {
		return nil, err
	}
	return newStream(conn), nil
}

func (*memberTransport) FinalAdvertiseAddr(string, int) (net.IP, int, error) {
	return placeholder.IP, placeholder.Port, nil
}

func (t *memberTransport) PacketCh() <-chan *memberlist.Packet               { return t.packets }
func (t *memberTransport) StreamCh() <-chan net.Conn                         { return t.streams }
func (*memberTransport) WriteTo([]byte, string) (time.Time, error)           { return time.Time{}, errNoName }
func (*memberTransport) DialTimeout(string, time.Duration) (net.Conn, error) { return nil, errNoName }
func (*memberTransport) Shutdown() error                                     { return nil }

// stream is a connection of streamProtocol.
type stream struct {
	*tls.Conn
	limited io.Reader
}

func newStream(conn *tls.Conn) stream { return stream{conn, io.LimitReader(conn, maxStream)} }

func (s stream) Read(p []byte) (int, error) { return s.limited.Read(p) }
func (s stream) Close() error               { return s.NetConn().Close() }
