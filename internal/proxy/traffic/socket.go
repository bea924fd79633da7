package traffic

import (
	"maps"
	"net"
	"slices"
	"sync"
)

// Socket follows the kernel's counts of one TCP connection's segments.
type Socket struct {
	conn net.Conn

	mu      sync.Mutex
	account *Account
	last    segments
}

// segments are counts since a connection began. Those of segments wrap around.
type segments struct {
	sent, received uint32
	resentBytes    uint64
	// header is the size of a segment's IP and TCP headers.
	header int64
}

// NewSocket returns a Socket that counts for no account yet.
func NewSocket(conn net.Conn) *Socket { return &Socket{conn: conn} }

// Follow adds a socket's packet headers to the account, from its first segment until Leave.
func (a *Account) Follow(s *Socket) {
	s.mu.Lock()
	s.account = a
	s.mu.Unlock()
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.sockets == nil {
		a.sockets = map[*Socket]bool{}
	}
	a.sockets[s] = true
}

// Leave takes the last counts. It must come before the connection is closed.
func (s *Socket) Leave() {
	if a := s.sample(); a != nil {
		a.mu.Lock()
		defer a.mu.Unlock()
		delete(a.sockets, s)
	}
}

// sample adds what is new to the socket's account, which it returns.
func (s *Socket) sample() *Account {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.account == nil {
		return nil
	}
	if now, ok := segmentsOf(s.conn); ok {
		s.account.packetsSent.Add(int64(now.sent-s.last.sent)*now.header + int64(now.resentBytes-s.last.resentBytes))
		s.account.packetsReceived.Add(int64(now.received-s.last.received) * now.header)
		s.last = now
	}
	return s.account
}

func (a *Account) sampleSockets() {
	a.mu.Lock()
	sockets := slices.Collect(maps.Keys(a.sockets))
	a.mu.Unlock()
	for _, s := range sockets {
		s.sample()
	}
}

// wireBytes returns the bytes of the account's packets, as of the last sample.
func (a *Account) wireBytes() (sent, received int64) {
	return a.Sent.Load() + a.packetsSent.Load(), a.Received.Load() + a.packetsReceived.Load()
}
