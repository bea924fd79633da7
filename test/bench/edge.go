package main

import (
	"context"
	"crypto/tls"
	"maps"
	"net"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
	"time"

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
	proxy     *rig.Proxy
	members   []*edgeNode
	catalogue catalogue
	// upgraded is the meter's count when a websocket handshake last ended.
	upgraded atomic.Int64
	dials    atomic.Int64

	life    context.Context
	end     context.CancelFunc
	clients sync.WaitGroup
}

type edgeNode struct {
	addr     string // where it connects
	client   *transport.Client
	conn     atomic.Pointer[meteredConn]
	replicas []*replica
}

// newEdgeFleet returns the first n nodes. They connect when they first watch.
func (s *site) newEdgeFleet(ctx context.Context, proxy *rig.Proxy, n int) *edgeFleet {
	f := &edgeFleet{site: s, proxy: proxy}
	// The proxy's reply to the upgrade is one TLS record, so once its first byte
	// can be read, all of it has been counted.
	trace := &httptrace.ClientTrace{GotFirstResponseByte: func() { f.upgraded.Store(f.bytes.Load()) }}
	f.life, f.end = context.WithCancel(httptrace.WithClientTrace(ctx, trace))
	f.addMembers(n)
	return f
}

func (f *edgeFleet) addMembers(total int) {
	for len(f.members) < total {
		f.members = append(f.members, &edgeNode{addr: f.proxy.Addr})
	}
}

// throughProxy runs play on the first n nodes, behind a proxy of their own.
func (s *site) throughProxy(ctx context.Context, n int, setup proxySetup, play func(*edgeFleet) error) error {
	proxy, err := s.startProxy(ctx, setup)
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
		Servers: []string{"wss://" + member.addr},
		Intern:  f.catalogue.intern,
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

func (f *edgeFleet) do(ctx context.Context, node int, request transport.Request) (transport.Response, error) {
	return f.members[node].client.Do(ctx, request)
}

func (f *edgeFleet) watch(ctx context.Context, p plan) error {
	return f.watchOn(ctx, 0, len(f.members), p)
}

// grow adds nodes until there are total, and has the new ones watch.
func (f *edgeFleet) grow(ctx context.Context, total int, p plan) error {
	first := len(f.members)
	f.addMembers(total)
	return f.watchOn(ctx, first, len(f.members), p)
}

// watchOn is watch for the nodes from first up to, but without, end.
func (f *edgeFleet) watchOn(ctx context.Context, first, end int, p plan) error {
	return f.each(ctx, "edgeproxy: first sync", end-first, concurrentConnects, func(ctx context.Context, i int) error {
		i += first
		member := f.members[i]
		if member.client == nil {
			if err := f.connect(i); err != nil {
				return err
			}
		}
		for _, w := range p(i) {
			replica, _ := f.subscribe(i, w)
			member.replicas = append(member.replicas, replica)
		}
		for _, replica := range member.replicas {
			if _, err := replica.awaitSyncAfter(ctx, time.Time{}); err != nil {
				return err
			}
		}
		return nil
	})
}

func (f *edgeFleet) subscribe(node int, w watch) (*replica, *transport.Subscription) {
	sink := &replica{watch: w, fleet: f, index: node, news: make(chan struct{}, 1), held: holdings{}}
	query := transport.Query{Resource: w.resource.qualified(), Namespace: w.namespace, LabelSelector: w.labels, FieldSelector: w.fieldSelector()}
	return sink, f.members[node].client.Subscribe(transport.SubscribeOptions{Query: query, Token: f.nodes[node].tokens[w.caller], Sink: sink})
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
	for _, member := range f.members {
		for _, replica := range member.replicas {
			at, err := replica.awaitSyncAfter(ctx, began)
			if err != nil {
				return last, err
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
	type view struct{ group, selection string }
	passed := map[view]holdings{}
	for i, member := range f.members {
		for _, replica := range member.replicas {
			if replica.resource != r {
				continue
			}
			v := view{f.nodes[i].group, replica.selection()}
			replica.mu.Lock()
			if same, checked := passed[v]; !checked || !maps.Equal(same, replica.held) {
				err = truth.check(f.nodes[i], v.selection, f.catalogue.resolve(replica.held))
				passed[v] = maps.Clone(replica.held)
			}
			replica.mu.Unlock()
			if err != nil {
				return err
			}
		}
	}
	return nil
}
