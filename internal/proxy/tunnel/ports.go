package tunnel

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"sync"
)

// ports are a replica's listeners, one for each node that leads to it.
//
// A port is never given to one node while another's Record names it, since the API
// server would send that one's requests there.
type ports struct {
	// These are zero while the tunnel is off.
	address     string
	host        string // on which to listen
	first, last int32
	newServer   func(node string) *http.Server

	mu      sync.Mutex
	held    map[string]*port // by node
	claimed map[string]int32 // by node, the port at this address that its Record names
	claims  map[int32]int    // how many Records name each
	next    int32            // ports are handed out in turn, so that one is reused as late as can be
	serving sync.WaitGroup
}

type port struct {
	number int32
	// close also closes the port's connections, which would otherwise lead to its
	// old node from a client's pool.
	close func()
}

// open sets the range. It listens at address alone if that is one of this machine's.
func (ps *ports) open(address string, first, last int32, newServer func(node string) *http.Server) {
	ps.address, ps.first, ps.last, ps.next, ps.newServer = address, first, last, first, newServer
	if _, err := netip.ParseAddr(address); err != nil {
		return
	}
	if trial, err := net.Listen("tcp", net.JoinHostPort(address, "0")); err == nil {
		_ = trial.Close()
		ps.host = address
	}
}

func (ps *ports) size() int { return int(ps.last-ps.first) + 1 }

// claim notes the port that a node's Record names at this address, or 0 for none.
func (ps *ports) claim(node string, number int32) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if old, ok := ps.claimed[node]; ok {
		delete(ps.claimed, node)
		if ps.claims[old]--; ps.claims[old] == 0 {
			delete(ps.claims, old)
		}
	}
	if number != 0 {
		ps.claimed[node] = number
		ps.claims[number]++
	}
}

// resume reports whether a node has the port that its Record names, and opens it if
// need be, as after a restart. A port that two Records name stays closed: one of them is forged.
func (ps *ports) resume(node string, number int32) bool {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if p := ps.held[node]; p != nil {
		return p.number == number
	}
	return number >= ps.first && number <= ps.last && ps.claims[number] == 1 && ps.listen(node, number)
}

// allocate returns a node's port, and opens one if it has none. It leaves spare
// ports to others, and returns 0 if there are no more than those.
func (ps *ports) allocate(node string, spare int) int32 {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if p := ps.held[node]; p != nil {
		return p.number
	}
	if ps.size()-len(ps.held) <= spare {
		return 0
	}
	for range ps.size() {
		number := ps.next
		ps.next = ps.first + (number-ps.first+1)%int32(ps.size())
		if ps.claims[number] == 0 && ps.listen(node, number) {
			return number
		}
	}
	return 0
}

// listen fails for a port that is in use, by this replica or by another program.
func (ps *ports) listen(node string, number int32) bool {
	listener, err := net.Listen("tcp", net.JoinHostPort(ps.host, strconv.Itoa(int(number))))
	if err != nil {
		return false
	}
	server := ps.newServer(node)
	// The server does not close a connection that has switched protocols, but that ends with its context.
	ctx, cancel := context.WithCancel(context.Background())
	server.BaseContext = func(net.Listener) context.Context { return ctx }
	ps.held[node] = &port{number, func() {
		cancel()
		_ = listener.Close() // the server may not have it yet
		_ = server.Close()
	}}
	ps.serving.Go(func() { _ = server.ServeTLS(listener, "", "") }) // it retries until it is closed
	return true
}

func (ps *ports) release(node string) (released bool) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	p := ps.held[node]
	if p != nil {
		delete(ps.held, node)
		p.close()
	}
	return p != nil
}

func (ps *ports) has(node string) bool {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return ps.held[node] != nil
}

func (ps *ports) nodes() (names []string) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for name := range ps.held {
		names = append(names, name)
	}
	return names
}

func (ps *ports) closeAll() {
	for _, node := range ps.nodes() {
		ps.release(node)
	}
	ps.serving.Wait()
}
