// Package site is the exchange among the agents of one site, by which each learns
// of the others' pods, and of their deaths, without the cloud; see docs/site.md.
//
// The proxy gives each agent a roster of addresses and public keys (cloud.go).
// Every two members keep one TLS connection, on which each end must have the
// roster's key (tls.go, mesh.go). It carries each end's reports on its own pods,
// and the packets of memberlist, which detects failures (membership.go). So there
// is no shared key, nobody relays a report, and TLS keeps reports in order and
// refuses replays, with no need of a clock or a stored counter. What follows for
// each peer's endpoints goes to the local layer and to the disk (publish.go).
package site

import (
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/memberlist"
	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/sets"

	"edgeproxy.io/edgeproxy/internal/agent/disk"
	"edgeproxy.io/edgeproxy/internal/agent/local"
	"edgeproxy.io/edgeproxy/internal/wire/roster"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// Link is the way to the proxy.
type Link interface {
	// DoUnlessSilent fails within seconds if nothing arrives over the link.
	DoUnlessSilent(context.Context, transport.Request) (transport.Response, error)
}

// Local is the node's local layer; see store.Store.
type Local interface {
	SiteReport() local.SiteReport
	// SiteReportChanged has a value when SiteReport may have changed.
	SiteReportChanged() <-chan struct{}
	SetPeer(name string, peer *local.Peer)
}

// Options are what a Site needs. Every field is required.
type Options struct {
	Node string
	// Listen is the value of --site-listen.
	Listen  string
	Network Network
	Link    Link
	// Certificate returns the node's client certificate.
	Certificate func() (*tls.Certificate, error)
	Local       Local
	Disk        disk.Writer
	Metrics     *Metrics
	Log         *slog.Logger
}

// Site is one agent's part in the exchange. It is safe for concurrent use.
type Site struct {
	Options
	self        roster.Member
	credentials credentials
	listener    net.Listener // nil if the address was missing at the start
	members     *memberlist.Memberlist
	transport   *memberTransport
	joining     sync.Mutex // held for a join, one of which tells of all members
	report      atomic.Pointer[[]byte]
	workers     sync.WaitGroup

	malformedWarnings rate.Sometimes

	syncDue, publishDue signal
	// published is what the local layer and the disk have. Only publish uses it.
	published      map[string]published
	publishedCloud cloudState

	mu     sync.Mutex // guards the rest, and the peers. Never call memberlist or Local under it
	roster storedRoster
	peers  map[string]*peer
	// alive are the nodes that memberlist takes to be so.
	alive sets.Set[string]
	// lastRollCall follows its declaring one dead. All that have been silent since are pinged.
	lastRollCall time.Time
	cloud        cloudState
	// linkUp is the transport's word, which it keeps for 30 s of silence.
	linkUp bool
	// listenErr and syncErr are for Status.
	listenErr, syncErr error
}

// peer is another member of the roster. A new address or key makes a new peer.
type peer struct {
	roster.Member
	// attention wakes the peer's goroutine, and stop ends it.
	attention signal
	stop      context.CancelFunc

	conn *connection
	// report is its last. It is nil if the peer was never reached.
	report *local.SiteReport
	// lostAt is from when the peer counts as lost, unless it reports. It is zero
	// while the connection of its last report is open.
	lostAt time.Time
	// failure says why the last dial or connection failed.
	failure string
}

func (p *peer) lost(now time.Time) bool {
	return p.report != nil && !p.lostAt.IsZero() && !now.Before(p.lostAt)
}

// signal has room for one value, which stands for any number of calls of raise.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// New opens the port, and gives the local layer what it had when the agent last
// ran. stored is the disk's Bucket. The Site must be run or closed.
func New(ctx context.Context, opts Options, stored map[string][]byte) (*Site, error) {
	s := &Site{
		Options: opts, syncDue: newSignal(), publishDue: newSignal(), malformedWarnings: rate.Sometimes{Interval: time.Minute},
		peers: map[string]*peer{}, alive: sets.New[string](), published: map[string]published{},
	}
	self := s.load(stored)
	if err := s.openPort(ctx, &self); err != nil {
		return nil, err
	}
	s.saveSelf(self)
	key := ed25519.NewKeyFromSeed(self.Seed)
	s.self = roster.Member{Node: s.Node, Address: self.Address, Key: key.Public().(ed25519.PublicKey)}
	var err error
	if s.credentials, err = newCredentials(s.Node, key); err != nil {
		s.Close()
		return nil, err
	}
	s.encodeReport()
	s.publish()
	return s, nil
}

// Close frees the port of a Site that is not running.
func (s *Site) Close() {
	if s.listener != nil {
		_ = s.listener.Close()
	}
}

// Run takes part in the exchange until ctx ends.
func (s *Site) Run(ctx context.Context) error {
	if err := s.startMembership(ctx); err != nil {
		return err
	}
	s.mu.Lock()
	for _, p := range s.peers {
		s.startPeer(ctx, p)
	}
	s.mu.Unlock()
	s.workers.Go(func() { s.serve(ctx) })
	s.workers.Go(func() { s.followCloud(ctx) })
	s.workers.Go(func() { s.sendReports(ctx) })
	s.keepPublishing(ctx)
	s.workers.Wait()
	return s.members.Shutdown()
}

// setRoster makes the peers those of a new roster.
func (s *Site) setRoster(ctx context.Context, next storedRoster) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.roster = next
	s.Disk.Write(disk.Put(Bucket, rosterKey, []byte(disk.JSON(next))))
	for name, p := range s.peers {
		if !next.Has(p.Member) {
			p.stop()
			p.disconnect(0)
			delete(s.peers, name)
		}
	}
	for _, p := range s.addPeers() {
		s.startPeer(ctx, p)
	}
	s.publishDue.raise()
}

// addPeers makes a peer of each member that has none. It needs s.mu.
func (s *Site) addPeers() (added []*peer) {
	for _, m := range s.roster.Members {
		if m.Node != s.Node && s.peers[m.Node] == nil {
			s.peers[m.Node] = &peer{Member: m, attention: newSignal()}
			added = append(added, s.peers[m.Node])
		}
	}
	return added
}

// startPeer needs s.mu.
func (s *Site) startPeer(ctx context.Context, p *peer) {
	ctx, p.stop = context.WithCancel(ctx)
	s.workers.Go(func() { s.keepConnected(ctx, p) })
}

func (s *Site) peer(name string) *peer {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.peers[name]
}
