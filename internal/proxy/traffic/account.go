package traffic

import (
	"cmp"
	"sync"
	"sync/atomic"
	"time"

	"edgeproxy.io/edgeproxy/internal/wire/adminapi"
	"edgeproxy.io/edgeproxy/internal/wire/nodereport"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// Account is one node's.
type Account struct {
	// Sent and Received count the bytes of the TCP stream.
	Sent, Received atomic.Int64
	// packetsSent and packetsReceived count what packets add to those: headers, and bytes that were sent again.
	packetsSent, packetsReceived atomic.Int64
	Link                         transport.Counters
	// Unfiltered, with the taps, counts what sending each change whole and
	// unfiltered would take.
	Unfiltered atomic.Int64

	asked time.Time // when it was last handed out; guarded by Ledger.mu

	mu             sync.Mutex
	session        *transport.Session
	since          time.Time // of the last connect or disconnect
	connects       int64
	byResource     map[string]*Delivered
	taps           map[*tap]bool
	saved          int64
	sockets        map[*Socket]bool
	sent, received flow
	// report is the agent's last, or has only the expiry of the certificate with which it connected.
	report nodereport.Report
}

// Connecting forgets the last report, since the node's agent may be another now. It
// must come before the session starts.
func (a *Account) Connecting(certificateExpires time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.report = nodereport.Report{CertificateExpires: certificateExpires.Unix()}
}

// Reported takes the agent's word on itself.
func (a *Account) Reported(report nodereport.Report) {
	a.mu.Lock()
	defer a.mu.Unlock()
	// One that has just enrolled may be connected before it reports its certificate.
	report.CertificateExpires = cmp.Or(report.CertificateExpires, a.report.CertificateExpires)
	a.report = report
}

// Connected records a new session.
func (a *Account) Connected(s *transport.Session) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.connects++
	// Of two connections that race, the loser may get here last.
	if a.session == nil || s.Err() == nil {
		a.session, a.since = s, time.Now()
	}
}

// Disconnected records the end of a session.
func (a *Account) Disconnected(s *transport.Session) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.session == s {
		a.session, a.since = nil, time.Now()
	}
}

// Delivered counts the changes of one resource that a node was sent.
type Delivered struct{ Objects, Bytes atomic.Int64 }

// Delivered returns the counters of a resource.
func (a *Account) Delivered(resource string) *Delivered {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.byResource[resource] == nil {
		a.byResource[resource] = &Delivered{}
	}
	return a.byResource[resource]
}

// tap follows a counter from the value that it had.
type tap struct {
	counter *atomic.Int64
	from    int64
}

// CountUnfiltered adds to Unfiltered whatever a counter gains until stop is
// called. Many nodes can share one, so that a change need not visit them all.
func (a *Account) CountUnfiltered(counter *atomic.Int64) (stop func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	t := &tap{counter, counter.Load()}
	a.taps[t] = true
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		delete(a.taps, t)
		a.Unfiltered.Add(counter.Load() - t.from)
	}
}

func (a *Account) statement(node string) adminapi.Node {
	a.mu.Lock()
	saved, objects, byResource := a.Unfiltered.Load(), int64(0), make(map[string]int64, len(a.byResource))
	for t := range a.taps {
		saved += t.counter.Load() - t.from
	}
	for resource, d := range a.byResource {
		byResource[resource] = d.Bytes.Load()
		saved, objects = saved-byResource[resource], objects+d.Objects.Load()
	}
	// A change is counted before it is sent, and a counter must not fall then.
	a.saved = max(a.saved, saved)
	s := adminapi.Node{Name: node, Connected: a.session != nil, Since: a.since.UTC(), ResourceBytes: byResource, Totals: adminapi.Totals{
		SentBytes: a.Sent.Load(), ReceivedBytes: a.Received.Load(), SavedBytes: a.saved, SentObjects: objects, Reconnects: max(a.connects-1, 0),
		TunnelSentBytes: a.Link.PipeBytesSent.Load(), TunnelReceivedBytes: a.Link.PipeBytesReceived.Load(),
	}}
	s.WireSentBytes, s.WireReceivedBytes = a.wireBytes()
	s.Version, s.StoreFailing = a.report.Version, s.Connected && a.report.StoreFailing
	if a.report.CertificateExpires != 0 {
		s.CertificateExpires = time.Unix(a.report.CertificateExpires, 0).UTC()
	}
	session := a.session
	a.mu.Unlock()
	if session != nil {
		stats := session.Stats()
		s.Subscriptions, s.Backlog = stats.Subscriptions, stats.Backlog
		s.LagSeconds, s.RoundTripSeconds = stats.Lag.Seconds(), stats.RoundTrip.Seconds()
	}
	return s
}
