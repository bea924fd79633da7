package nodeport

import (
	"errors"
	"io"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"edgeproxy.io/edgeproxy/internal/proxy/traffic"
)

// crowd is a listener at which the next client is always waiting.
type crowd struct {
	net.Listener
	clients []net.Conn
}

func (c *crowd) Accept() (net.Conn, error) {
	client, server := net.Pipe()
	c.clients = append(c.clients, client)
	return server, nil
}

// closed lists the clients whose connections the gate has ended.
func (c *crowd) closed() (numbers []int) {
	for i, client := range c.clients {
		if errors.Is(client.SetDeadline(time.Time{}), io.ErrClosedPipe) {
			numbers = append(numbers, i)
		}
	}
	return numbers
}

// gateTest runs on synctest's clock, which moves only while every goroutine waits.
type gateTest struct {
	*testing.T
	crowd   crowd
	gate    *gate
	overdue atomic.Int64
}

func testGate(t *testing.T, name string, test func(*gateTest)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			g := &gateTest{T: t}
			g.gate = newGate(&g.crowd, nil, func() { g.overdue.Add(1) })
			test(g)
		})
	})
}

// accept takes n connections, and demands that they wait exactly so long in all.
func (g *gateTest) accept(n int, wait time.Duration) (conns []*meteredConn) {
	g.Helper()
	began := time.Now()
	for range n {
		conn, err := g.gate.Accept()
		if err != nil {
			g.Fatal(err)
		}
		conns = append(conns, conn.(*meteredConn))
	}
	if waited := time.Since(began); waited != wait {
		g.Errorf("%d connections waited %s, want %s", n, waited, wait)
	}
	return conns
}

func (g *gateTest) wantEvicted(want ...int) {
	g.Helper()
	synctest.Wait()
	if got := g.crowd.closed(); !slices.Equal(got, want) || g.overdue.Load() != int64(len(want)) {
		g.Errorf("closed %v and counted %d, want %v", got, g.overdue.Load(), want)
	}
}

func TestGate(t *testing.T) {
	testGate(t, "idle unauthenticated connections make way, oldest first", func(g *gateTest) {
		g.accept(maxUnauthenticated, 0)
		g.wantEvicted()
		g.accept(2, unauthenticatedGrace)
		g.wantEvicted(0, 1)
	})
	testGate(t, "a finished handshake frees a place at once", func(g *gateTest) {
		conns := g.accept(maxUnauthenticated, 0)
		time.AfterFunc(time.Second, func() { conns[7].admit(&traffic.Account{}) })
		g.accept(1, time.Second)
		g.wantEvicted()
	})
	testGate(t, "nodes take no place and have no lifetime", func(g *gateTest) {
		for range maxUnauthenticated + 1 {
			g.accept(1, 0)[0].admit(&traffic.Account{})
		}
		g.accept(1, 0)
		time.Sleep(unauthenticatedLifetime - time.Nanosecond)
		g.wantEvicted()
		time.Sleep(time.Nanosecond)
		g.wantEvicted(maxUnauthenticated + 1)
	})
}
