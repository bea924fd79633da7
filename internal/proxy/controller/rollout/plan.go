package rollout

import (
	"cmp"
	"slices"
	"time"
)

// plan is what to do about one DaemonSet, and where its roll-out stands.
type plan struct {
	deletes                         []*pod
	outdatedOnline, outdatedOffline int
	stalledOn                       *member   // a node that keeps the roll-out from going on
	reviewAt                        time.Time // when time alone may change the plan; zero for never
}

type groupKey struct{ label, value string }

// group sums up the nodes that share one label.
type group struct {
	available, settling, broken, updating int
	// When the last of its offline nodes went, and the last of those in mid update. Zero if there is none.
	offlineSince, offlineUpdatingSince time.Time
}

// survey is the state of all the nodes of one DaemonSet.
type survey struct {
	clock
	groupLabels []string
	groups      map[groupKey]*group
	total       group
	members     int
	stuck       []*member
	candidates  []*member // online, with an outdated pod that is available or broken
}

// makePlan is a pure function of its arguments.
func makePlan(set *daemonSet, nodes map[string]*node, groupLabels []string, now time.Time) (p plan) {
	s := &survey{clock: clock{now: now}, groupLabels: groupLabels, groups: map[groupKey]*group{}}
	for _, n := range nodes {
		fit := set.placement.fit(n)
		if fit == excluded {
			continue
		}
		m := set.assess(n, n.ready && fit != fitsOnline, &s.clock)
		if fit == keepsPod {
			s.addBystander(&m)
			continue
		}
		s.add(&m)
		if m.outdated && m.online() {
			p.outdatedOnline++
		} else if m.outdated {
			p.outdatedOffline++
		}
	}
	if p.outdatedOnline == 0 {
		return p
	}
	p.deletes = s.choose(set.budget.of(s.members))
	if len(s.stuck) > 0 && len(s.stuck) == s.total.updating {
		p.stalledOn = slices.MinFunc(s.stuck, byName)
	}
	p.reviewAt = s.next
	return p
}

func byName(a, b *member) int { return cmp.Compare(a.object.Name, b.object.Name) }

func (s *survey) groupsOf(m *member) (groups []*group) {
	for _, label := range s.groupLabels {
		if value, ok := m.object.Labels[label]; ok {
			k := groupKey{label, value}
			if s.groups[k] == nil {
				s.groups[k] = &group{}
			}
			groups = append(groups, s.groups[k])
		}
	}
	return groups
}

func (s *survey) add(m *member) {
	s.members++
	s.count(m)
	if m.state == stuck {
		s.stuck = append(s.stuck, m)
	}
	if m.outdated && (m.state == available || m.state == broken) {
		s.candidates = append(s.candidates, m)
	}
}

// addBystander is for a node that takes no part in the roll-out, but whose pod may serve its group.
func (s *survey) addBystander(m *member) {
	if m.state == available {
		s.count(m)
	}
}

func (s *survey) count(m *member) {
	s.total.add(m, 1)
	for _, g := range s.groupsOf(m) {
		g.add(m, 1)
	}
}

func (g *group) add(m *member, n int) {
	switch m.state {
	case available:
		g.available += n
	case settling:
		g.settling += n
	case broken:
		g.broken += n
	case updating, stuck:
		g.updating += n
	case offlineUpdating:
		g.offlineUpdatingSince = later(g.offlineUpdatingSince, m.offlineSince)
		fallthrough
	case offline:
		g.offlineSince = later(g.offlineSince, m.offlineSince)
	}
}

func (g *group) unavailable() int { return g.settling + g.broken + g.updating }

// choose picks the pods to delete, and counts their nodes as updating. Broken pods
// come first, and those that serve alone last, so that a bad template shows itself
// where it costs least.
func (s *survey) choose(budget int) (deletes []*pod) {
	var first, second, last []*member
	for _, m := range s.candidates {
		groups := s.groupsOf(m)
		switch {
		case m.state == broken && !m.pod.silenced:
			first = append(first, m)
		case len(groups) > 0 && !slices.ContainsFunc(groups, func(g *group) bool { return g.available == 1 }):
			second = append(second, m)
		default:
			last = append(last, m)
		}
	}
	for _, rank := range [][]*member{first, second, last} {
		slices.SortFunc(rank, byName)
		for _, m := range rank {
			groups := s.groupsOf(m)
			if !s.total.hasRoom(m, budget) || slices.ContainsFunc(groups, func(g *group) bool { return !s.canSpare(g, m) }) {
				continue
			}
			deletes = append(deletes, m.pod)
			for _, g := range append(groups, &s.total) {
				g.add(m, -1)
				g.updating++
			}
		}
	}
	return deletes
}

// hasRoom reports whether m can be updated with at most limit nodes affected. A broken
// pod is unavailable already, so only the other updates count against it.
func (g *group) hasRoom(m *member, limit int) bool {
	if m.state == broken {
		return g.updating < limit
	}
	return g.unavailable() < limit
}

// canSpare reports whether a group can do without m's pod.
func (s *survey) canSpare(g *group, m *member) bool {
	if !g.hasRoom(m, 1) {
		return false
	}
	// A node that went offline in mid update carries on when it returns.
	awaitedSince := g.offlineUpdatingSince
	servesAlone := m.state == available && g.available == 1 || m.pod.silenced && g.available == 0
	if servesAlone {
		awaitedSince = g.offlineSince
	}
	return awaitedSince.IsZero() || s.reached(later(awaitedSince.Add(peerPatience), m.since.Add(settleTime)))
}
