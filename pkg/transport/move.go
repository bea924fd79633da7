package transport

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"time"
)

// A node leaves a replica that has lost the API server like this:
//
//	proxy: CutOff, with a cause
//	agent: keeps its link, and dials its servers with "Edgeproxy-Move: now"
//	other: refuses that with 503, unless it reaches the API server
//	agent: closes the old link, and resumes on the new one
//
// A CutOff without a cause ends the search.
const (
	moveHeader = "Edgeproxy-Move"
	// maxCause keeps the record urgent, and so in order with the next.
	maxCause = 512

	// The first quickAttempts of a search do not back off, since a load balancer
	// may send any of them back to the same replica.
	quickAttempts = 10
	// maxIdleSearch is the longest wait while the replica says that no other is
	// ready. It says so too when one is.
	maxIdleSearch = 5 * time.Minute
)

var errMoved = errors.New("the node has moved to a replica that reaches the API server")

// Intent is what an agent's handshake says about moving between replicas.
type Intent string

const (
	// CannotMove is an agent that stays with a replica until it is dismissed.
	CannotMove Intent = ""
	// CanMove is an agent that heeds Session.SetCutOff.
	CanMove Intent = "able"
	// Moving is such an agent that has a link already. It wants another only to a
	// replica that reaches the API server.
	Moving Intent = "now"
)

// IntentOf reads the request that is to be given to Server.Accept.
func IntentOf(r *http.Request) Intent {
	switch intent := Intent(r.Header.Get(moveHeader)); intent {
	case CannotMove, Moving:
		return intent
	default:
		return CanMove
	}
}

// CutOff says that a replica cannot reach the API server. The zero value says that it can.
type CutOff struct {
	Cause string
	Peers PeerState
}

// PeerState is what a replica that is cut off knows of the others.
type PeerState uint64

// The values are those on the wire.
const (
	PeersUnknown PeerState = 0 // it has no peers, or one did not answer
	NoPeerReady  PeerState = 1
	PeerReady    PeerState = 2
)

// SetCutOff tells the node whether to look for another replica.
func (s *Session) SetCutOff(state CutOff) {
	cause := strings.ToValidUTF8(state.Cause[:min(len(state.Cause), maxCause)], "")
	s.link.send(record(recCutOff, fields{}.bytes([]byte(cause)).uint(uint64(state.Peers))))
}

// mover looks for another replica while that of one connection is cut off.
type mover struct {
	client *Client
	link   *link
	server int         // the index of the connection's server
	news   chan CutOff // has the latest state, until search takes it
}

func (m *mover) handleCutOff(body *scanner) error {
	state := CutOff{Cause: body.string(), Peers: PeerState(body.uint())}
	if err := body.err("cut-off"); err != nil {
		return err
	}
	m.client.opts.CutOff(state)
	select {
	case <-m.news:
	default:
	}
	m.news <- state
	return nil
}

// search returns a socket to a replica that reaches the API server, or nil once the
// link has ended. News does not interrupt an attempt, whose server may already
// have replaced the link with it.
func (m *mover) search(ctx context.Context) *socket {
	c := m.client
	var plan searchPlan
	var due <-chan time.Time
	for server := m.server; ; {
		select {
		case <-m.link.done:
			return nil
		case state := <-m.news:
			m.logChange(plan.state, state)
			if !plan.update(state) {
				continue
			}
		case <-due:
			server = (server + 1) % len(c.servers)
			sock, err := c.dial(ctx, server, Moving)
			if err == nil {
				return sock
			}
			c.log.Debug("cannot move", "server", c.servers[server], "error", err)
			plan.failures++
		}
		due = nil
		if plan.state.Cause != "" {
			due = time.After(plan.delay())
		}
	}
}

func (m *mover) logChange(from, to CutOff) {
	log := m.client.log.With("server", m.client.servers[m.server])
	switch {
	case from.Cause == "" && to.Cause != "":
		log.Warn("the replica cannot reach the API server; looking for one that can", "cause", to.Cause)
	case from.Cause != "" && to.Cause == "":
		log.Info("the replica reaches the API server again")
	}
}

// searchPlan spaces the attempts to move. Each costs a handshake on a metered link.
type searchPlan struct {
	state    CutOff
	failures int
}

// update takes a new state, and reports whether that starts or ends a search.
func (p *searchPlan) update(state CutOff) (changed bool) {
	beganOrEnded := (p.state.Cause == "") != (state.Cause == "")
	peerBecameReady := p.state.Peers != PeerReady && state.Peers == PeerReady
	p.state = state
	if !beganOrEnded && !peerBecameReady {
		return false
	}
	p.failures = 0
	return true
}

// delay returns the wait before the next attempt.
func (p *searchPlan) delay() time.Duration {
	if p.state.Peers == NoPeerReady {
		// A server of the node may be none of the replica's peers.
		return retryDelay(p.failures+3, maxIdleSearch)
	}
	return retryDelay(max(p.failures+2-quickAttempts, 1), maxLateRetry)
}
