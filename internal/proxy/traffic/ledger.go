// Package traffic keeps each node's traffic account across its connections.
package traffic

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"edgeproxy.io/edgeproxy/internal/wire/adminapi"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// Ledger holds the accounts of the nodes that one replica has seen.
type Ledger struct {
	// Group names a node's group, or returns "".
	Group func(node string) string

	mu       sync.Mutex
	accounts map[string]*Account
	closed   adminapi.Totals // of the accounts that were forgotten
}

// New returns an empty ledger. group names a node's group.
func New(group func(node string) string) *Ledger {
	return &Ledger{Group: group, accounts: map[string]*Account{}}
}

// Account is one node's.
type Account struct {
	// Sent and Received count the bytes of the TCP stream.
	Sent, Received atomic.Int64
	// TunnelSent and TunnelReceived count the part of those that streams take, without its framing.
	TunnelSent, TunnelReceived atomic.Int64
	// Unfiltered, with the taps, counts what sending each change whole and
	// unfiltered would take.
	Unfiltered atomic.Int64

	asked time.Time // when it was last handed out; guarded by Ledger.mu

	mu         sync.Mutex
	session    *transport.Session
	since      time.Time // of the last connect or disconnect
	connects   int64
	byResource map[string]*Delivered
	taps       map[*tap]bool
	saved      int64
}

// Account returns a node's account, opening it if need be.
func (l *Ledger) Account(node string) *Account {
	l.mu.Lock()
	defer l.mu.Unlock()
	a := l.accounts[node]
	if a == nil {
		a = &Account{since: time.Now(), byResource: map[string]*Delivered{}, taps: map[*tap]bool{}}
		l.accounts[node] = a
	}
	a.asked = time.Now()
	return a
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
		TunnelSentBytes: a.TunnelSent.Load(), TunnelReceivedBytes: a.TunnelReceived.Load(),
	}}
	session := a.session
	a.mu.Unlock()
	if session != nil {
		stats := session.Stats()
		s.Subscriptions, s.Backlog = stats.Subscriptions, stats.Backlog
		s.LagSeconds, s.RoundTripSeconds = stats.Lag.Seconds(), stats.RoundTrip.Seconds()
	}
	return s
}

// Statements returns every account, by node name, and the totals of all nodes
// that the replica has ever served.
func (l *Ledger) Statements() ([]adminapi.Node, adminapi.Totals) {
	l.mu.Lock()
	accounts, totals := maps.Clone(l.accounts), l.closed
	l.mu.Unlock()
	statements := make([]adminapi.Node, 0, len(accounts))
	for node, a := range accounts {
		s := a.statement(node)
		s.Group = l.Group(node)
		totals.Add(s.Totals)
		statements = append(statements, s)
	}
	slices.SortFunc(statements, func(a, b adminapi.Node) int { return cmp.Compare(a.Name, b.Name) })
	return statements, totals
}

// Forget closes the accounts of nodes that left more than age ago.
func (l *Ledger) Forget(age time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for node, a := range l.accounts {
		a.mu.Lock()
		// A node that is connecting has its account before it has a session.
		gone := a.session == nil && time.Since(a.since) > age && time.Since(a.asked) > age
		a.mu.Unlock()
		if gone {
			l.closed.Add(a.statement(node).Totals)
			delete(l.accounts, node)
		}
	}
}
