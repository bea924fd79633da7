package agent

import (
	"context"
	"errors"
	"net"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"edgeproxy.io/edgeproxy/internal/wire/roster"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// firstAttemptWait is how long a request just after the start waits for the link.
const firstAttemptWait = 5 * time.Second

// link is the transport's client, with the agent's view of its health.
type link struct {
	*transport.Client
	sent, received, connects atomic.Int64
	cause                    atomic.Pointer[error]
	cutOff                   atomic.Pointer[transport.CutOff]
	// roundTrip is how long the last TCP handshake or DoUnlessSilent took, in nanoseconds.
	roundTrip atomic.Int64
	// silentAt is what received was when the link was last found silent.
	silentAt     atomic.Int64
	announcement roster.Restorer

	attempted chan struct{} // closed when the first attempt has ended, or taken too long
	attempt   func()
}

func newLink() *link {
	l := &link{attempted: make(chan struct{})}
	l.attempt = sync.OnceFunc(func() { close(l.attempted) })
	time.AfterFunc(firstAttemptWait, l.attempt)
	l.cause.Store(new(errors.New("connecting")))
	l.cutOff.Store(&transport.CutOff{})
	l.silentAt.Store(-1)
	return l
}

func (l *link) changed(err error) {
	if l.cause.Store(&err); err == nil {
		l.connects.Add(1)
	}
	l.attempt()
}

func (l *link) setCutOff(state transport.CutOff) { l.cutOff.Store(&state) }

// ready fails while the link is down, or leads to a replica that is cut off although
// another is not. An outage of the whole cluster is no fault of this node.
func (l *link) ready() error {
	if state := l.cutOff.Load(); state.Peers == transport.PeerReady {
		return errors.New(state.Cause + "; another replica can, but the node has not reached it")
	}
	return *l.cause.Load()
}

// Do does not call the link down before it has been tried.
func (l *link) Do(ctx context.Context, request transport.Request) (transport.Response, error) {
	select {
	case <-l.attempted:
		return l.announcement.Do(ctx, request, l.Client.Do)
	case <-ctx.Done():
		return transport.Response{}, context.Cause(ctx)
	}
}

func (l *link) dial(ctx context.Context, network, address string) (net.Conn, error) {
	// The look-up, and addresses that do not answer, are no part of the round trip.
	var began sync.Map // the time, by address
	trace := &httptrace.ClientTrace{
		ConnectStart: func(_, address string) { began.Store(address, time.Now()) },
		ConnectDone: func(_, address string, err error) {
			if start, ok := began.Load(address); ok && err == nil {
				l.roundTrip.Store(int64(time.Since(start.(time.Time))))
			}
		},
	}
	conn, err := transport.Dial(httptrace.WithClientTrace(ctx, trace), network, address)
	if err != nil {
		return nil, err
	}
	return countedConn{conn, l}, nil
}

type countedConn struct {
	net.Conn
	link *link
}

func (c countedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.link.received.Add(int64(n))
	return n, err
}

func (c countedConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	c.link.sent.Add(int64(n))
	return n, err
}

func (a *agent) registerMetrics(registry prometheus.Registerer) {
	f := promauto.With(registry)
	counter := func(name, help string, value func() int64) {
		f.NewCounterFunc(prometheus.CounterOpts{Name: "edgeproxy_agent_" + name, Help: help}, func() float64 { return float64(value()) })
	}
	gauge := func(name, help string, value func() int64) {
		f.NewGaugeFunc(prometheus.GaugeOpts{Name: "edgeproxy_agent_" + name, Help: help}, func() float64 { return float64(value()) })
	}
	flag := func(name, help string, test func() bool) {
		gauge(name, help, func() int64 {
			if test() {
				return 1
			}
			return 0
		})
	}
	counter("sent_bytes_total", "Bytes of the TCP streams to the proxy.", a.link.sent.Load)
	counter("received_bytes_total", "Bytes of the TCP streams from the proxy.", a.link.received.Load)
	counter("connects_total", "Connections made to a proxy.", a.link.connects.Load)
	counter("store_commits_total", "Batches written to disk.", func() int64 { return int64(a.disk.Commits()) })
	flag("connected", "Whether the link is up.", a.link.Connected)
	flag("replica_cut_off", "Whether the link leads to a replica that cannot reach the API server.", func() bool { return a.link.cutOff.Load().Cause != "" })
	flag("store_failing", "Whether the disk is behind because a write failed.", func() bool { return a.disk.Err() != nil })
	gauge("subscriptions", "Collections that the agent holds.", func() int64 { n, _ := a.store.Size(); return int64(n) })
	gauge("objects", "Objects in those collections.", func() int64 { _, n := a.store.Size(); return int64(n) })
	gauge("certificate_expiry_timestamp_seconds", "When the node's certificate expires, or 0 if it has no valid one.", func() int64 {
		if certificate, err := a.identity.Certificate(); err == nil {
			return certificate.Leaf.NotAfter.Unix()
		}
		return 0
	})
}
