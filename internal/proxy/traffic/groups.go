package traffic

import "maps"

// The purposes of bytes, beside the names of resources.
const (
	Requests = "requests"
	Tunnel   = "tunnel"
	// Overhead is the rest of a TCP stream: handshakes, subscribing, pings, and the framing of TLS and the websocket.
	Overhead = "overhead"
)

// GroupTotals are the bytes of a group's nodes while they were in it.
type GroupTotals struct {
	// Sent and Received are by purpose, and add up to the bytes of the TCP streams.
	Sent, Received         map[string]int64
	WireSent, WireReceived int64
}

// flow is what has been booked of one direction of an account.
type flow struct {
	stream, wire int64
	purposes     map[string]int64
}

// book adds to a group's purposes what a stream has carried since the last time, and
// no more. counted are the purposes' own counts, which run ahead of the stream by
// what is queued; those bytes wait for the next time.
func (f *flow) book(group map[string]int64, stream int64, counted map[string]int64) {
	if f.purposes == nil {
		f.purposes = map[string]int64{}
	}
	fresh := max(stream-f.stream, 0)
	f.stream += fresh
	for purpose, count := range counted {
		part := min(count-f.purposes[purpose], fresh)
		f.purposes[purpose] += part
		group[purpose] += part
		fresh -= part
	}
	group[Overhead] += fresh
}

// Settle books an account's new bytes to its node's group, which it returns. The account
// need not be in the ledger.
func (l *Ledger) Settle(node string, a *Account) (group string) {
	group = l.Group(node)
	a.sampleSockets()
	l.mu.Lock()
	defer l.mu.Unlock()
	a.mu.Lock()
	defer a.mu.Unlock()
	totals := l.groups[group]
	if totals == nil {
		totals = &GroupTotals{Sent: map[string]int64{}, Received: map[string]int64{}}
		l.groups[group] = totals
	}

	// Read in this order, bytes that cross meanwhile are not taken for overhead.
	sent, received := a.Sent.Load(), a.Received.Load()-a.Link.Unfinished.Load()
	outgoing := map[string]int64{Requests: a.Link.ResponseBytes.Load(), Tunnel: a.Link.PipeBytesSent.Load()}
	for resource, d := range a.byResource {
		outgoing[resource] += d.Bytes.Load()
	}
	a.sent.book(totals.Sent, sent, outgoing)
	a.received.book(totals.Received, received, map[string]int64{Requests: a.Link.RequestBytes.Load(), Tunnel: a.Link.PipeBytesReceived.Load()})
	if a.session == nil || a.session.Err() != nil { // what is still queued will never be sent
		a.sent.purposes = outgoing
	}

	wireSent, wireReceived := a.wireBytes()
	totals.WireSent, a.sent.wire = totals.WireSent+wireSent-a.sent.wire, wireSent
	totals.WireReceived, a.received.wire = totals.WireReceived+wireReceived-a.received.wire, wireReceived
	return group
}

// SettleAll settles every account in the ledger, and returns their groups.
func (l *Ledger) SettleAll() (groups map[string]bool) {
	l.mu.Lock()
	accounts := maps.Clone(l.accounts)
	l.mu.Unlock()
	groups = map[string]bool{}
	for node, a := range accounts {
		groups[l.Settle(node, a)] = true
	}
	return groups
}

// Groups returns what has been booked to each group.
func (l *Ledger) Groups() map[string]GroupTotals {
	l.mu.Lock()
	defer l.mu.Unlock()
	groups := make(map[string]GroupTotals, len(l.groups))
	for name, t := range l.groups {
		groups[name] = GroupTotals{maps.Clone(t.Sent), maps.Clone(t.Received), t.WireSent, t.WireReceived}
	}
	return groups
}

// KeepGroups forgets every other group.
func (l *Ledger) KeepGroups(keep map[string]bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.groups, func(name string, _ *GroupTotals) bool { return !keep[name] })
}
