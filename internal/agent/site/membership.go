package site

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/hashicorp/memberlist"
)

const (
	// memberlist probes one member each probeInterval, and waits probeTimeout for its answer.
	probeInterval = 500 * time.Millisecond
	probeTimeout  = 250 * time.Millisecond
	// confirmations is how many pings in a row a peer must miss.
	confirmations = 8
	// minQuiet is the least silence that makes a member be pinged out of turn.
	minQuiet = 3 * time.Second
	// rollCallSpacing is the least time between two pings of all members.
	rollCallSpacing = 5 * time.Second
)

var errSilent = errors.New("it stopped answering")

func (s *Site) startMembership(ctx context.Context) (err error) {
	s.transport = newMemberTransport(ctx, s)
	config := memberlist.DefaultLANConfig()
	config.Name, config.Transport, config.RequireNodeNames = s.Node, s.transport, true
	config.Events, config.Alive = memberEvents{s}, memberEvents{s}
	config.ProbeInterval, config.ProbeTimeout, config.TCPTimeout = probeInterval, probeTimeout, handshakeTimeout
	// A suspect is declared dead after 1 s in a site of ten, and 2 s in one of a
	// hundred. That can be short, since watch confirms it.
	config.SuspicionMult, config.AwarenessMaxMultiplier = 2, 1
	// Packets travel by TCP already, and are too small to gain from compression.
	config.DisableTcpPings, config.EnableCompression = true, false
	config.Logger = slog.NewLogLogger(s.Log.Handler(), slog.LevelDebug)
	s.members, err = memberlist.Create(config)
	return err
}

// memberEvents are memberlist's delegates. It calls them under its lock.
type memberEvents struct{ site *Site }

func (e memberEvents) NotifyAlive(node *memberlist.Node) error {
	if node.Name != e.site.Node && e.site.peer(node.Name) == nil {
		return errors.New("it is not in the roster")
	}
	return nil
}

func (e memberEvents) NotifyJoin(node *memberlist.Node) {
	e.site.mu.Lock()
	defer e.site.mu.Unlock()
	e.site.alive.Insert(node.Name)
}

func (e memberEvents) NotifyLeave(node *memberlist.Node) {
	e.site.mu.Lock()
	defer e.site.mu.Unlock()
	e.site.alive.Delete(node.Name)
	// A split of the network takes many, and memberlist would find them one by one.
	rollCall := time.Since(e.site.lastRollCall) > rollCallSpacing
	if rollCall {
		e.site.lastRollCall = time.Now()
	}
	for _, p := range e.site.peers {
		if p.conn != nil && (rollCall || p.Node == node.Name) {
			p.attention.raise()
		}
	}
}

func (memberEvents) NotifyUpdate(*memberlist.Node) {}

// watch returns when a peer's connection has ended, and ends it if the peer has gone.
//
// memberlist's word is hearsay, which this node checks for itself. A peer that it
// calls dead may only be cut off from a third node, or be slandered by one. A peer
// that it calls alive may answer everyone but this node.
func (s *Site) watch(ctx context.Context, p *peer, c *connection) {
	for {
		alive, quiet := s.standingOf(p, c)
		if c.idle() >= quiet && !s.answers(p, c) {
			s.detach(p, c, 0, errSilent)
			return
		}
		if !alive {
			s.join(p)
		}
		select {
		case <-ctx.Done():
			return
		case <-c.detached:
			return
		case <-p.attention:
		case <-time.After(max(quiet-c.idle(), probeTimeout)):
		}
	}
}

// standingOf returns whether memberlist takes a peer to be alive, and for how long it may be silent.
func (s *Site) standingOf(p *peer, c *connection) (alive bool, quiet time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	alive = s.alive.Has(p.Node)
	if !alive || c.idle() > time.Since(s.lastRollCall) {
		return alive, probeInterval
	}
	return true, max(minQuiet, time.Duration(len(s.peers))*probeInterval) // one round of probes
}

// answers pings a peer until anything arrives from it. It is also true if the
// connection closes meanwhile, since a new one may be on its way.
func (s *Site) answers(p *peer, c *connection) bool {
	before := c.heard.Load()
	for missed := range confirmations {
		if missed == confirmations/2 {
			s.Sync() // the link may have gone too, and that takes a second to find out
		}
		_, _ = s.members.Ping(p.Node, placeholder) // heard has the outcome
		select {
		case <-c.closed:
			return true
		default:
		}
		if c.heard.Load() != before {
			return true
		}
	}
	return false
}

// join merges this node's member list with a peer's, which also makes each refute
// its own death. Whatever fails is tried again by watch.
func (s *Site) join(p *peer) {
	if s.joining.TryLock() {
		s.workers.Go(func() {
			defer s.joining.Unlock()
			_, _ = s.members.Join([]string{p.Node + "/" + placeholder.String()})
		})
	}
}
