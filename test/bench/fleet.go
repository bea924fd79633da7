package main

import (
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"edgeproxy.io/edgeproxy/pkg/transport"
	"edgeproxy.io/edgeproxy/test/rig"
)

// fleet is a site's nodes, connected to the proxy or to the API server.
type fleet interface {
	// watch returns when every node holds what its watches select, and follows the changes.
	watch(context.Context, plan) error
	// verify compares every node's copies of a resource with what they should be.
	verify(context.Context, resource) error
	// do sends a request as a node.
	do(ctx context.Context, node int, request transport.Request) (transport.Response, error)
	// audience returns the nodes that must get an update which some need.
	audience(r resource, needers []int) []int
	// phase runs a part of a workload, with profiles if they are wanted.
	phase(ctx context.Context, name string, run func() error) error
	server() *rig.Process
	traffic() *meter
	deliveries() *inbox
}

// meter counts TCP payload, both ways.
type meter struct{ bytes atomic.Int64 }

func (m *meter) dial(ctx context.Context, network, address string) (*meteredConn, error) {
	conn, err := (&net.Dialer{KeepAlive: -1}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	// Without TIME_WAIT, a large fleet cannot run out of ports when it reconnects.
	if err := conn.(*net.TCPConn).SetLinger(0); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return &meteredConn{conn, m}, nil
}

// settled returns the count once trailing acknowledgements have had their time.
func (m *meter) settled(ctx context.Context) (int64, error) {
	err := pause(ctx, 200*time.Millisecond)
	return m.bytes.Load(), err
}

type meteredConn struct {
	net.Conn
	meter *meter
}

func (c *meteredConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.meter.bytes.Add(int64(n))
	return n, err
}

func (c *meteredConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	c.meter.bytes.Add(int64(n))
	return n, err
}

// inbox notes which nodes have got the one update that is under way.
type inbox struct {
	total atomic.Int64 // objects delivered to any node, expected or not

	mu       sync.Mutex
	waiting  map[int]bool
	arrivals map[int]arrival
	complete chan struct{}
}

type arrival struct {
	at      time.Time
	version string
}

func (in *inbox) expect(nodes []int) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.waiting, in.arrivals, in.complete = make(map[int]bool, len(nodes)), make(map[int]arrival, len(nodes)), make(chan struct{})
	for _, node := range nodes {
		in.waiting[node] = true
	}
}

func (in *inbox) deliver(node int, a arrival) {
	in.total.Add(1)
	in.mu.Lock()
	defer in.mu.Unlock()
	if !in.waiting[node] {
		return
	}
	delete(in.waiting, node)
	in.arrivals[node] = a
	if len(in.waiting) == 0 {
		close(in.complete)
	}
}

// collect waits for every expected node, checks that what came was the given
// version, and returns when the last of needers got it.
func (in *inbox) collect(ctx context.Context, version string, needers []int) (last time.Time, err error) {
	err = await(ctx, in.complete)
	in.mu.Lock()
	defer in.mu.Unlock()
	if err != nil {
		return last, fmt.Errorf("%d nodes did not get version %s: %w", len(in.waiting), version, err)
	}
	for node, a := range in.arrivals {
		if a.version != version {
			return last, fmt.Errorf("%s got version %q in place of %s", nodeName(node), a.version, version)
		}
	}
	for _, node := range needers {
		if at := in.arrivals[node].at; at.After(last) {
			last = at
		}
	}
	return last, nil
}

// span returns the numbers from first up to, but without, end.
func span(first, end int) []int {
	numbers := make([]int, 0, end-first)
	for i := first; i < end; i++ {
		numbers = append(numbers, i)
	}
	return numbers
}

// awaitVerified waits until the last writes have reached every node.
func awaitVerified(ctx context.Context, f fleet, resources ...resource) error {
	for _, r := range resources {
		if err := f.server().Await(ctx, func() error { return f.verify(ctx, r) }); err != nil {
			return err
		}
	}
	return nil
}
