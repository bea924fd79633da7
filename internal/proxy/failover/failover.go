// Package failover gets nodes off a replica that cannot reach the API server, and
// keeps them where they are when no replica can.
package failover

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"edgeproxy.io/edgeproxy/internal/proxy/peers"
	"edgeproxy.io/edgeproxy/internal/sleep"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

const (
	// surveyEvery spaces the questions to the peers while the replica is cut off.
	surveyEvery = 2 * time.Second
	// firstSurveyWait bounds how long a silent peer keeps the news from the nodes.
	firstSurveyWait = time.Second
	// Agents that cannot move are dismissed within dismissOver, at most dismissPace apart.
	dismissOver = 4 * time.Second
	dismissPace = 250 * time.Millisecond
)

// Probe knows whether the replica reaches the API server; see apiprobe.Probe.
type Probe interface {
	Err() error
	Changed() <-chan struct{}
	Confirm(context.Context) error
}

// Options are what a Coordinator needs of its replica. All are required.
type Options struct {
	Probe Probe
	Peers *peers.Group
	// Serving says why the replica takes no nodes at all.
	Serving func() error
	Log     *slog.Logger
}

// Coordinator tells the nodes when their replica is cut off, and decides which it takes.
type Coordinator struct {
	opts Options

	mu       sync.Mutex
	state    transport.CutOff // as the sessions were told
	sessions map[*transport.Session]transport.Intent
}

// New returns a Coordinator without sessions.
func New(opts Options) *Coordinator {
	return &Coordinator{opts: opts, sessions: map[*transport.Session]transport.Intent{}}
}

// Admit says why a node is better off without a connection to this replica.
func (c *Coordinator) Admit(ctx context.Context, intent transport.Intent) error {
	if intent == transport.Moving {
		return c.opts.Probe.Confirm(ctx)
	}
	c.mu.Lock()
	peerReady := c.state.Peers == transport.PeerReady
	c.mu.Unlock()
	if err := c.opts.Probe.Err(); err != nil && peerReady {
		return fmt.Errorf("%w; another replica can", err)
	}
	return nil
}

// Add keeps a session informed until it ends.
func (c *Coordinator) Add(session *transport.Session, intent transport.Intent) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sessions[session] = intent
	if c.state.Cause != "" {
		session.SetCutOff(c.state)
	}
	context.AfterFunc(session.Context(), func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.sessions, session)
	})
}

// Run follows the probe until ctx ends.
func (c *Coordinator) Run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.opts.Probe.Changed():
			c.whileCutOff(ctx)
			c.announce(transport.CutOff{})
		}
	}
}

// whileCutOff returns as soon as the replica is not cut off, whatever it waits for.
func (c *Coordinator) whileCutOff(ctx context.Context) {
	cause := c.opts.Probe.Err()
	if cause == nil {
		return
	}
	var evacuating sync.WaitGroup
	defer evacuating.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	evacuating.Go(func() { c.evacuate(ctx, cause) })
	for ctx.Err() == nil && c.opts.Probe.Err() != nil {
		select {
		case <-ctx.Done():
		case <-c.opts.Probe.Changed():
		}
	}
}

func (c *Coordinator) evacuate(ctx context.Context, cause error) {
	for wait := firstSurveyWait; ; wait = peers.Timeout {
		state := transport.CutOff{Cause: cause.Error(), Peers: c.survey(ctx, wait)}
		if ctx.Err() != nil {
			return
		}
		c.announce(state)
		if state.Peers == transport.PeerReady {
			c.dismissImmobile(ctx, cause)
		}
		if !sleep.For(ctx, surveyEvery) {
			return
		}
	}
}

func (c *Coordinator) announce(state transport.CutOff) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if state == c.state {
		return
	}
	c.state = state
	for session := range c.sessions {
		session.SetCutOff(state)
	}
}

// dismissImmobile sends away, one by one, the agents that do not move by themselves.
func (c *Coordinator) dismissImmobile(ctx context.Context, cause error) {
	var immobile []*transport.Session
	c.mu.Lock()
	for session, intent := range c.sessions {
		if intent == transport.CannotMove {
			immobile = append(immobile, session)
		}
	}
	c.mu.Unlock()
	if len(immobile) == 0 {
		return
	}
	c.opts.Log.Info("sending away the nodes whose agents do not move by themselves", "nodes", len(immobile))
	pace, began := min(dismissOver/time.Duration(len(immobile)), dismissPace), time.Now()
	for i, session := range immobile {
		if !sleep.For(ctx, time.Until(began.Add(time.Duration(i)*pace))) {
			return
		}
		session.Dismiss(cause)
	}
}
