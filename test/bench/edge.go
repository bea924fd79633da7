package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/pkg/transport"
	"edgeproxy.io/edgeproxy/test/rig"
)

// concurrentConnects keeps a first connect from timing out, which would count
// its handshake twice. A storm has no such limit.
const concurrentConnects = 64

// edgeFleet is nodes that reach the proxy with the agent's own transport client.
type edgeFleet struct {
	*site
	meter
	inbox
	proxy   *rig.Proxy
	members []*edgeNode
	// upgraded is the meter's count when a websocket handshake last ended.
	upgraded atomic.Int64
	dials    atomic.Int64

	life    context.Context
	end     context.CancelFunc
	clients sync.WaitGroup
}

type edgeNode struct {
	client   *transport.Client
	conn     atomic.Pointer[meteredConn]
	replicas map[resource]*replica
}

// newEdgeFleet returns the first n nodes. They connect when they first watch.
func (s *site) newEdgeFleet(ctx context.Context, proxy *rig.Proxy, n int) *edgeFleet {
	f := &edgeFleet{site: s, proxy: proxy}
	// The proxy's reply to the upgrade is one TLS record, so once its first byte
	// can be read, all of it has been counted.
	trace := &httptrace.ClientTrace{GotFirstResponseByte: func() { f.upgraded.Store(f.bytes.Load()) }}
	f.life, f.end = context.WithCancel(httptrace.WithClientTrace(ctx, trace))
	for range n {
		f.members = append(f.members, &edgeNode{replicas: map[resource]*replica{}})
	}
	return f
}

// throughProxy runs play on the first n nodes, behind a proxy of their own.
func (s *site) throughProxy(ctx context.Context, n int, play func(*edgeFleet) error) error {
	proxy, err := s.startProxy(ctx)
	if err != nil {
		return err
	}
	defer proxy.Kill()
	f := s.newEdgeFleet(ctx, proxy, n)
	defer f.close()
	return play(f)
}

func (f *edgeFleet) close() {
	f.end()
	f.clients.Wait()
}

func (f *edgeFleet) server() *rig.Process { return f.proxy.Process }
func (f *edgeFleet) traffic() *meter      { return &f.meter }
func (f *edgeFleet) deliveries() *inbox   { return &f.inbox }

func (f *edgeFleet) audience(_ resource, needers []int) []int { return needers }

func (f *edgeFleet) phase(ctx context.Context, name string, run func() error) error {
	return f.profile(ctx, f.proxy.Admin, name, run)
}

func (f *edgeFleet) connect(i int) (err error) {
	member := f.members[i]
	member.client, err = transport.NewClient(transport.ClientOptions{
		Servers: []string{"wss://" + f.proxy.Addr},
		TLS:     func() (*tls.Config, error) { return f.nodes[i].tls, nil },
		Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := f.dial(ctx, network, address)
			if err != nil {
				return nil, err
			}
			f.dials.Add(1)
			member.conn.Store(conn)
			return conn, nil
		},
	})
	if err == nil {
		f.clients.Go(func() { member.client.Run(f.life) })
	}
	return err
}

func (f *edgeFleet) watch(ctx context.Context, r resource) error {
	return f.each(ctx, "edgeproxy: first sync of "+string(r), len(f.members), concurrentConnects, func(ctx context.Context, i int) error {
		member := f.members[i]
		if member.client == nil {
			if err := f.connect(i); err != nil {
				return err
			}
		}
		sink := &replica{fleet: f, node: i, synced: make(chan struct{}, 1), held: map[types.NamespacedName][]byte{}}
		member.replicas[r] = sink
		member.client.Subscribe(transport.SubscribeOptions{
			Query: transport.Query{Resource: r.qualified(), FieldSelector: r.selector(f.nodes[i].name)}, Sink: sink,
		})
		return await(ctx, sink.synced)
	})
}

// drop resets every connection.
func (f *edgeFleet) drop() error {
	for _, member := range f.members {
		_ = member.conn.Load().Close() // one that is closed already is as good
	}
	return nil
}

// resync breaks the links, and returns how long it took from then until every
// subscription was synced again.
func (f *edgeFleet) resync(ctx context.Context, breakLinks func() error) (time.Duration, error) {
	began := time.Now()
	if err := breakLinks(); err != nil {
		return 0, err
	}
	last, err := f.lastSyncAfter(ctx, began)
	return last.Sub(began), err
}

// lastSyncAfter waits until every subscription has synced since a given time.
func (f *edgeFleet) lastSyncAfter(ctx context.Context, began time.Time) (last time.Time, err error) {
	for i, member := range f.members {
		for r, replica := range member.replicas {
			at, err := replica.awaitSyncAfter(ctx, began)
			if err != nil {
				return last, fmt.Errorf("%s did not sync %s again: %w", f.nodes[i].name, r, err)
			}
			if at.After(last) {
				last = at
			}
		}
	}
	return last, nil
}

func (f *edgeFleet) verify(ctx context.Context, r resource) error {
	f.logf("edgeproxy: verifying %s", r)
	truth, err := f.readTruth(ctx, r)
	if err != nil {
		return err
	}
	for i, member := range f.members {
		replica := member.replicas[r]
		replica.mu.Lock()
		err := truth.check(f.nodes[i], replica.held)
		replica.mu.Unlock()
		if err != nil {
			return err
		}
	}
	return nil
}

// replica is a node's copy of one resource.
type replica struct {
	fleet  *edgeFleet
	node   int
	synced chan struct{}

	mu       sync.Mutex
	held     map[types.NamespacedName][]byte
	syncedAt time.Time
}

// Update implements transport.Sink.
func (r *replica) Update(update transport.Update) {
	at := time.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, item := range update.Items {
		if item.JSON == nil {
			delete(r.held, item.Key)
		} else {
			r.held[item.Key] = item.JSON
		}
		if !r.syncedAt.IsZero() {
			r.fleet.deliver(r.node, arrival{at, gjson.GetBytes(item.JSON, "metadata.resourceVersion").Str})
		}
	}
	if update.Synced {
		r.syncedAt = at
		select {
		case r.synced <- struct{}{}:
		default:
		}
	}
}

// Failed implements transport.Sink.
func (r *replica) Failed(err error) {
	if !transport.Transient(err) {
		r.fleet.fail(fmt.Errorf("the proxy refused %s: %w", nodeName(r.node), err))
	}
}

func (r *replica) awaitSyncAfter(ctx context.Context, t time.Time) (time.Time, error) {
	for {
		r.mu.Lock()
		at := r.syncedAt
		r.mu.Unlock()
		if at.After(t) {
			return at, nil
		}
		if err := await(ctx, r.synced); err != nil {
			return at, err
		}
	}
}
