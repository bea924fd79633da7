package rollout

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

// modelNode is the truth about one node, kept apart from what the tracker makes of it.
type modelNode struct {
	name           string
	online         bool
	changed        time.Time // when it went offline or returned
	version, state string    // of its pod; empty if it has none
}

type model struct {
	*cluster
	random  *rand.Rand
	budget  int
	version string
	all     []*modelNode
}

func (m *model) setPod(n *modelNode, version, state string) {
	n.version, n.state = version, state
	if state == "" {
		m.do(n.name + "=")
	} else {
		m.do(n.name + "=" + version + "," + state)
	}
}

func (m *model) setOnline(n *modelNode, online bool) {
	if n.online == online {
		return
	}
	n.online, n.changed = online, m.now
	m.put(m.nodes, m.newNode(n.name, online))
	if !online && n.state == "ready" {
		m.setPod(n, n.version, "silenced")
	}
}

// advance takes one step of a node's kubelet, or of the DaemonSet controller.
func (m *model) advance(n *modelNode) {
	switch {
	case !n.online:
	case n.state == "deleted":
		m.setPod(n, "", "")
	case n.state == "":
		m.setPod(n, m.version, "unready")
	case n.state == "silenced", n.state == "unready" && n.version != "bad":
		m.setPod(n, n.version, "ready")
	}
}

func (m *model) disturb() {
	n := m.all[m.random.IntN(len(m.all))]
	switch m.random.IntN(12) {
	case 0:
		m.setOnline(n, false)
	case 1, 2:
		m.setOnline(n, true)
	case 3:
		if n.online && n.state == "ready" {
			m.setPod(n, n.version, "failing")
		}
	case 4:
		m.version = []string{"v1", "v2", "bad"}[m.random.IntN(3)]
		m.release(m.version)
	case 5: // a new leader
		m.forget(m.set())
		m.updateSet(key{Namespace: m.ds.Namespace, Name: m.ds.Name}, false, m.now)
	}
}

// step lets time pass, in which every deleted pod on an online node ends, and acts on a plan if one is due.
func (m *model) step(disturb func()) {
	for _, n := range m.all {
		if n.state == "deleted" || n.state == "silenced" || m.random.IntN(2) == 0 {
			m.advance(n)
		}
	}
	m.do(fmt.Sprint(1+m.random.IntN(25), "s"))
	disturb()
	m.absorb(m.now)
	due := m.set().due(m.now)
	before := m.set().plan
	deletes := m.replan()
	if !due {
		if len(deletes) > 0 {
			m.t.Fatalf("the pods on %v could be deleted, but no pass was due", deletes)
		}
		m.set().plan = before
	}
	for _, n := range m.all {
		if slices.Contains(deletes, n.name) {
			m.check(n)
			m.setPod(n, n.version, "deleted")
		}
	}
}

func (m *model) check(victim *modelNode) {
	fail := func(why string) {
		for _, n := range m.all {
			m.t.Logf("%+v", *n)
		}
		m.t.Fatalf("at %s the pod on %s is deleted for %s, although %s", m.now, victim.name, m.version, why)
	}
	if !victim.online || victim.version == m.version || victim.state == "silenced" || victim.state == "deleted" {
		fail("it is offline, current, silenced or deleted")
	}
	var updating, unavailable int
	var covered, awaited bool
	for _, n := range m.all {
		peer := n != victim && n.name[0] == victim.name[0] && n.name[0] != 'x'
		inUpdate := n.state == "deleted" || n.state == "" || n.version == m.version && n.state != "ready" && n.state != "silenced"
		justGone := !n.online && m.now.Sub(n.changed) < peerPatience
		if peer && inUpdate && (n.online || justGone) {
			fail(n.name + " of its group is being updated")
		}
		if peer && n.online && n.state != "ready" && victim.state == "ready" {
			fail("the pod on " + n.name + " of its group is not Ready")
		}
		covered, awaited = covered || peer && n.online, awaited || peer && justGone
		if n.online && inUpdate {
			updating++
		}
		if n.online && n.state != "ready" {
			unavailable++
		}
	}
	if updating >= m.budget || victim.state == "ready" && unavailable >= m.budget {
		fail("the budget is used up")
	}
	if victim.state == "ready" && awaited && !covered {
		fail("it is the last of a group whose other node may soon return")
	}
}

func TestModel(t *testing.T) {
	for seed := range uint64(100) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			m := &model{random: rand.New(rand.NewPCG(seed, 0)), budget: 1 + int(seed%4), version: "v1"}
			m.cluster = newCluster(t, fmt.Sprint(m.budget))
			m.release(m.version)
			for _, name := range []string{"a1", "a2", "b1", "b2", "b3", "c1", "x1", "x2"} {
				n := &modelNode{name: name, online: true}
				m.all = append(m.all, n)
				m.setPod(n, m.version, "ready")
			}
			for range 200 {
				m.step(m.disturb)
			}

			// Whatever has happened, a good template reaches every node that stays online.
			m.version = "fixed"
			m.release(m.version)
			for range 200 {
				m.step(func() {})
			}
			for _, n := range m.all {
				if n.online && (n.version != m.version || n.state != "ready") {
					t.Errorf("the roll-out is stuck at %+v", *n)
				}
			}
		})
	}
}
