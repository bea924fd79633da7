package check

import "testing"

func TestFailover(t *testing.T) {
	own, stale, current := Backend{"a", "here", "10.0.0.1", true}, Backend{"b", "there", "10.0.1.1", true}, Backend{"b", "there", "10.0.1.2", false}
	peer := []string{"there"}
	for name, c := range map[string]struct {
		here   SiteNode
		silent bool
		right  []Backend
	}{
		"a peer that it reaches":            {SiteNode{Roster: peer, Reaches: peer, Met: peer}, false, []Backend{own, current}},
		"the same, with a link":             {SiteNode{Roster: peer, Reaches: peer, Met: peer, Linked: true}, true, []Backend{own, current}},
		"a peer that it has lost":           {SiteNode{Roster: peer, Met: peer}, false, []Backend{own}},
		"the same, which the cluster hears": {SiteNode{Roster: peer, Met: peer, Linked: true}, false, []Backend{own, stale}},
		"the same, which it does not":       {SiteNode{Roster: peer, Met: peer, Linked: true}, true, []Backend{own}},
		"a peer that it never reached":      {SiteNode{Roster: peer}, true, []Backend{own, stale}},
		"a node that has left the site":     {SiteNode{Reaches: peer, Met: peer}, false, []Backend{own, stale}},
	} {
		for _, served := range [][]Backend{{own}, {own, stale}, {own, current}, {current}, {own, current, current}} {
			here := c.here
			here.Running, here.Pods, here.Upstream, here.Served = true, []Backend{own}, []Backend{stale, own}, served
			found := Failover(SiteState{Nodes: map[string]SiteNode{"here": here, "there": {Silent: c.silent, Pods: []Backend{current}}}})
			if right := Describe(served) == Describe(c.right); right != (len(found) == 0) {
				t.Errorf("%s, serving %v: got the violations %v", name, served, found)
			}
		}
	}
}
