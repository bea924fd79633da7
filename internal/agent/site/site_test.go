package site

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/memberlist"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"k8s.io/apimachinery/pkg/util/wait"

	"edgeproxy.io/edgeproxy/internal/agent/disk"
	"edgeproxy.io/edgeproxy/internal/agent/local"
	"edgeproxy.io/edgeproxy/internal/wire/roster"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// These tests are of what a well-behaved agent never sends. test/sitemodel has the rest.

// machine is all that surrounds a Site: loopback, a local layer and no link.
type machine struct {
	TCP
	listener  net.Listener
	unplugged atomic.Bool
}

func (m *machine) Listen(context.Context, netip.AddrPort) (net.Listener, error) {
	if m.unplugged.Load() {
		return nil, syscall.EADDRNOTAVAIL
	}
	return m.listener, nil
}

func (*machine) DoUnlessSilent(context.Context, transport.Request) (transport.Response, error) {
	return transport.Response{}, transport.ErrOffline
}

func (*machine) SiteReport() local.SiteReport       { return local.SiteReport{Complete: true} }
func (*machine) SiteReportChanged() <-chan struct{} { return nil }
func (*machine) SetPeer(string, *local.Peer)        {}
func (*machine) Write(...disk.Op)                   {}

// wordOf returns the first address in a peer's report.
func (s *Site) wordOf(name string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r := s.peers[name].report; r != nil && len(r.Pods) > 0 {
		return r.Pods[0].Addresses[0]
	}
	return ""
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// member is a node whose Site a test may run, or else speak for.
type member struct {
	*Site
	*machine
	t *testing.T
}

func seedOf(name string) []byte { return bytes.Repeat([]byte(name[:1]), ed25519.SeedSize) }

// newMembers returns nodes that have each other on disk. Their names must differ in the first letter.
func newMembers(t *testing.T, unplugged bool, names ...string) (members []*member) {
	var stored storedRoster
	for _, name := range names {
		m := &machine{listener: must(net.Listen("tcp", "127.0.0.1:0"))}
		m.unplugged.Store(unplugged)
		t.Cleanup(func() { _ = m.listener.Close() })
		members = append(members, &member{machine: m, t: t})
		stored.Members = append(stored.Members, roster.Member{
			Node: name, Address: netip.MustParseAddrPort(m.listener.Addr().String()), Key: ed25519.NewKeyFromSeed(seedOf(name)).Public().(ed25519.PublicKey),
		})
	}
	for i, m := range members {
		self := stored.Members[i]
		m.Site = must(New(t.Context(), m.options(self.Node), map[string][]byte{
			rosterKey: []byte(disk.JSON(stored)), selfKey: []byte(disk.JSON(storedSelf{seedOf(self.Node), self.Address.String(), self.Address})),
		}))
	}
	return members
}

func (m *machine) options(node string) Options {
	return Options{
		Node: node, Listen: m.listener.Addr().String(), Network: m, Link: m, Local: m, Disk: m,
		Metrics: NewMetrics(prometheus.NewRegistry()), Log: slog.New(slog.DiscardHandler),
	}
}

func (m *member) run() {
	var running sync.WaitGroup
	running.Go(func() {
		if err := m.Run(m.t.Context()); err != nil {
			m.t.Error(err)
		}
	})
	m.t.Cleanup(running.Wait)
}

func (m *member) await(what string, condition func() bool) {
	m.t.Helper()
	if err := wait.PollUntilContextTimeout(m.t.Context(), 10*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		return condition(), nil
	}); err != nil {
		m.t.Fatalf("%s: %v; the status is %+v", what, err, *m.Status())
	}
}

func (m *member) awaitWord(peer, address string) {
	m.t.Helper()
	m.await("the report of "+peer+" has "+address, func() bool { return m.wordOf(peer) == address })
}

// refuses requires that act raises a counter.
func (m *member) refuses(what string, counter prometheus.Counter, act func()) {
	m.t.Helper()
	before := testutil.ToFloat64(counter)
	act()
	m.await(what+" is refused", func() bool { return testutil.ToFloat64(counter) > before })
}

// recorder keeps what is written to a connection.
type recorder struct {
	net.Conn
	written bytes.Buffer
}

func (r *recorder) Write(p []byte) (int, error) { r.written.Write(p); return r.Conn.Write(p) }

func (m *member) connect() *recorder {
	conn := must(net.Dial("tcp", m.self.Address.String()))
	m.t.Cleanup(func() { _ = conn.Close() })
	return &recorder{Conn: conn}
}

func reportOf(address string) []byte {
	return encodeFrame(frameReport, []byte(`{"complete":true,"pods":[{"namespace":"ns","uid":"u","addresses":["`+address+`"]}]}`))
}

// speakTo connects as m does, after edits, and sends a report.
func (m *member) speakTo(to *member, address string, edits ...func(*tls.Config)) *tls.Conn {
	config := m.clientTLS(&peer{Member: to.self}, meshProtocol)
	for _, edit := range edits {
		edit(config)
	}
	conn := tls.Client(to.connect(), config)
	_, _ = conn.Write(reportOf(address)) // a refusal may come before or after this
	return conn
}

func TestOnlyTheRostersKeysAreHeard(t *testing.T) {
	t.Parallel()
	members := newMembers(t, false, "a", "b", "c")
	a, b, c, stranger := members[0], members[1], members[2], newMembers(t, false, "x")[0]
	a.run()
	first := b.speakTo(a, "10.0.0.1")
	a.awaitWord("b", "10.0.0.1")
	recorded := first.NetConn().(*recorder).written.Bytes()
	if bytes.Contains(recorded, []byte("10.0.0.1")) {
		t.Error("the report is in plain text")
	}
	b.speakTo(a, "10.0.0.2")
	a.awaitWord("b", "10.0.0.2")

	as := func(name string, key *member) func(*tls.Config) {
		return func(config *tls.Config) {
			config.Certificates[0] = must(newCredentials(name, ed25519.NewKeyFromSeed(seedOf(key.Node)))).client
		}
	}
	for what, act := range map[string]func(){
		"a node of another site":           func() { stranger.speakTo(a, "10.6.6.6") },
		"a stranger with a member's name":  func() { stranger.speakTo(a, "10.6.6.6", as("b", stranger)) },
		"a member with another's name":     func() { c.speakTo(a, "10.6.6.6", as("b", c)) },
		"a client with no certificate":     func() { b.speakTo(a, "10.6.6.6", func(config *tls.Config) { config.Certificates = nil }) },
		"a member that means another node": func() { b.speakTo(a, "10.6.6.6", func(config *tls.Config) { config.ServerName = serverName("c") }) },
		"a replayed connection":            func() { _, _ = a.connect().Write(recorded) },
		"a report without TLS":             func() { _, _ = a.connect().Write(reportOf("10.6.6.6")) },
	} {
		a.refuses(what, a.Metrics.unauthenticated, act)
		if b, c := a.wordOf("b"), a.wordOf("c"); b != "10.0.0.2" || c != "" {
			t.Errorf("after %s, the reports have %q and %q", what, b, c)
		}
	}

	// It dials too, and must be as strict.
	if conn, err := stranger.dial(t.Context(), &peer{Member: roster.Member{Node: "a", Address: a.self.Address, Key: b.self.Key}}, meshProtocol); err == nil {
		_ = conn.Close()
		t.Error("a server with another key was accepted")
	}
}

func TestMalformedMessagesChangeNothing(t *testing.T) {
	t.Parallel()
	members := newMembers(t, false, "a", "b")
	a, b := members[0], members[1]
	a.run()
	for what, frame := range map[string][]byte{
		"a report that is cut short": encodeFrame(frameReport, []byte(`{"pods":[`)),
		"a report of another form":   encodeFrame(frameReport, []byte(`{"pods":{}}`)),
		"too many pods":              encodeFrame(frameReport, []byte(`{"pods":[{}`+strings.Repeat(",{}", local.MaxSitePods)+`]}`)),
		"a name for an address":      reportOf("shop.example"),
		"a loopback address":         reportOf("127.0.0.1"),
		"a frame that is too long":   {frameReport, 0xff, 0xff, 0xff, 0xff},
	} {
		conn := b.speakTo(a, "10.0.0.1")
		a.awaitWord("b", "10.0.0.1")
		a.refuses(what, a.Metrics.malformed, func() { must(conn.Write(frame)) })
		if got := a.wordOf("b"); got != "10.0.0.1" {
			t.Errorf("after %s, the report has %s", what, got)
		}
	}

	conn := b.speakTo(a, "10.0.0.1")
	for kind := range byte(16) { // memberlist's types of message, and a frame of a later release
		must(conn.Write(encodeFrame(framePacket, []byte{kind, 0xff, 0xff, 0xff})))
	}
	must(conn.Write(bytes.Join([][]byte{encodeFrame(framePacket, nil), encodeFrame(200, []byte("new")), reportOf("10.0.0.2")}, nil)))
	a.awaitWord("b", "10.0.0.2")
}

func TestAPeerThatAnswersOutlivesARumourOfItsDeath(t *testing.T) {
	t.Parallel()
	members := newMembers(t, false, "a", "b")
	a, b := members[0], members[1]
	a.run()
	b.run()
	var conn *connection
	a.await("the two have settled on a connection", func() bool {
		conn = a.connectionTo(a.peer("b"))
		return conn != nil && time.Since(conn.opened) > time.Second
	})

	// This is what a third node's word comes to, and memberlist goes on believing it.
	memberEvents{a.Site}.NotifyLeave(&memberlist.Node{Name: "b"})
	a.await("it has outlasted the time for a death", func() bool { return time.Since(conn.opened) > 2*confirmations*probeTimeout })
	if a.connectionTo(a.peer("b")) != conn {
		t.Errorf("the peer was dropped: %+v", *a.Status())
	}
}

func TestIdleSocketsDoNotLockPeersOut(t *testing.T) {
	t.Parallel()
	members := newMembers(t, false, "a", "b")
	a, b := members[0], members[1]
	a.run()
	oldest := a.connect()
	for range maxHandshakes {
		a.connect()
	}
	b.speakTo(a, "10.0.0.1")
	a.awaitWord("b", "10.0.0.1")
	if _, err := oldest.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("the oldest socket ended with %v", err)
	}
}

func TestAnAddressThatHasWorkedIsWaitedFor(t *testing.T) {
	t.Parallel()
	members := newMembers(t, true, "a", "b")
	a, b := members[0], members[1]
	if _, err := New(t.Context(), a.options("a"), nil); err == nil || !strings.Contains(err.Error(), "--site-listen") {
		t.Errorf("with an address that never worked, the error is %v", err)
	}
	a.run()
	if got := a.Status().Error; got != syscall.EADDRNOTAVAIL.Error() {
		t.Errorf("the status has the error %q", got)
	}
	a.unplugged.Store(false)
	b.speakTo(a, "10.0.0.1")
	a.awaitWord("b", "10.0.0.1")
}
