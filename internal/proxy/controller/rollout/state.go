package rollout

import (
	"slices"
	"time"
)

// Waits are counted by this replica's clock, from when it saw a change. A node's may be in 1970.
const (
	// settleTime is how long a node that has returned gets to report on its pods,
	// and the other nodes of its site to return too.
	settleTime = time.Minute
	// peerPatience is how long a group waits for a node that has gone offline.
	peerPatience = 5 * time.Minute
	// stopSlack is how long after its grace period a deleted pod may still run,
	// before its node is taken to be offline whatever the cluster says.
	stopSlack = 30 * time.Second
	// startPatience is how long a new pod may take before it is reported.
	startPatience = time.Minute
)

// state is where one node stands in a roll-out.
type state uint8

const (
	available       state = iota // online, with an available pod of any revision
	settling                     // its outdated pod is not available, but may well serve
	broken                       // its outdated pod is not Ready, and an outage does not explain that
	updating                     // its pod is ending, missing, or new and not available
	stuck                        // updating, and failing or overdue
	offline                      // its pod was left alone
	offlineUpdating              // it went offline without a working pod, or with a deleted one
)

// member is a node on which the DaemonSet runs.
type member struct {
	*node
	state        state
	pod          *pod // nil if it has none
	outdated     bool
	offlineSince time.Time
}

func (m *member) online() bool { return m.state != offline && m.state != offlineUpdating }

// clock answers whether times have come, and remembers the first that has not.
type clock struct{ now, next time.Time }

func (c *clock) reached(t time.Time) bool {
	if !c.now.Before(t) {
		return true
	}
	if c.next.IsZero() || t.Before(c.next) {
		c.next = t
	}
	return false
}

// assess finds the state of a node.
func (s *daemonSet) assess(n *node, online bool, c *clock) member {
	m := member{node: n, offlineSince: n.since}
	pods, live := s.podsOn(n.object.Name), 0
	for _, p := range pods {
		if !p.terminating {
			live++
		}
		if m.pod == nil || m.pod.terminating {
			m.pod = p
		}
	}
	m.outdated = slices.ContainsFunc(pods, s.outdated)

	switch p := m.pod; {
	case !online && live == 1 && (p.ready || p.silenced || s.outdated(p)):
		m.state = offline
	case !online:
		m.state = offlineUpdating
	case p == nil:
		vacated := s.tracked
		if at := s.slots[n.object.Name]; at != nil {
			vacated = at.vacated
		}
		m.state = updatingSince(later(vacated, n.since), c)
	case p.terminating:
		// kubelet counts the grace period from when it hears of the deletion.
		due := later(p.since, n.since).Add(p.grace)
		switch {
		case p.stopped || p.grace == 0: // a finalizer is all that can keep it
			m.state = updatingSince(due, c)
		case !c.reached(due.Add(stopSlack)):
			m.state = updating
		default:
			m.state, m.offlineSince = offlineUpdating, due
		}
	case live > 1: // the DaemonSet controller removes all but one
		m.state = updating
	default:
		m.outdated = s.outdated(p)
		m.state = s.stateOfPod(p, n, c)
	}
	return m
}

// stateOfPod is for the only pod of an online node.
func (s *daemonSet) stateOfPod(p *pod, n *node, c *clock) state {
	if p.ready && (s.minReady == 0 || c.reached(p.since.Add(s.minReady))) {
		return available
	}
	if !s.outdated(p) {
		switch {
		case p.ready:
			return updating
		case p.failure != "":
			return stuck
		default:
			return updatingSince(later(p.since, n.since), c)
		}
	}
	// What kubelet said before an outage may no longer be true. Both times are by its clock.
	neverStarted := p.transition.IsZero()
	saidSinceReturn := neverStarted || !p.transition.Before(n.transition)
	switch {
	case p.ready:
		return settling
	case p.silenced && c.reached(later(p.since, n.since).Add(settleTime)):
		return broken
	case !p.silenced && (saidSinceReturn || c.reached(n.since.Add(settleTime))):
		return broken
	default:
		return settling
	}
}

func updatingSince(began time.Time, c *clock) state {
	if c.reached(began.Add(startPatience)) {
		return stuck
	}
	return updating
}
