package sitemodel

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/internal/agent/local"
	"edgeproxy.io/edgeproxy/test/fault/check"
	"edgeproxy.io/edgeproxy/test/rig"
)

// world is the truth. Only the test's own goroutine uses it.
type world struct {
	t       *testing.T
	cloud   *cloud
	network *network
	nodes   []*node
	// settleTime is how long, by the simulated clock, the site may take to follow anything.
	settleTime time.Duration
	// endpoints are the cluster's.
	endpoints []check.Backend
	// severed are the pairs of nodes between which alone the network is broken.
	severed map[[2]netip.Addr]bool
	serial  int
	began   time.Time
	steps   []string
}

type node struct {
	name        string
	address     netip.Addr
	certificate *rig.Certificate
	group       string
	exchange    bool
	folder      string // empty for no disk

	agent          *agent // nil while it does not run
	boot           string
	powered        bool
	linked, silent bool
	side           int // of a split network
	pods, upstream []check.Backend

	// key counts the node's data folders, and announced is the one that the cluster knows, or 0.
	key, announced int
	// roster has the members that it last heard of, each with its key. met are those that it has reached.
	roster, met map[string]int
}

func newWorld(t *testing.T) *world {
	w := &world{t: t, cloud: newCloud(t), network: newNetwork(), settleTime: 9 * time.Second, severed: map[[2]netip.Addr]bool{}, began: time.Now()}
	t.Cleanup(func() {
		for _, n := range w.nodes {
			w.stopAgent(n)
		}
		time.Sleep(time.Minute) // for memberlist's timers
	})
	return w
}

func (w *world) next() int { w.serial++; return w.serial }

func (w *world) newAddress() string {
	n := w.next()
	return fmt.Sprintf("10.1.%d.%d", n/256, n%256)
}

func (w *world) newPod(n *node) check.Backend {
	return check.Backend{Pod: fmt.Sprint("pod-", w.next()), Node: n.name, Address: w.newAddress(), Ready: true}
}

// add starts a node with two pods and a link.
func (w *world) add(n *node) *node {
	n.name, n.address = fmt.Sprintf("node-%03d", len(w.nodes)), netip.AddrFrom4([4]byte{192, 0, 2, byte(1 + len(w.nodes))})
	n.certificate = rig.Must(w.cloud.ca.Issue(rig.NodeSpec(n.name)))(w.t)
	n.pods, n.key, n.met = []check.Backend{w.newPod(n), w.newPod(n)}, 1, map[string]int{}
	n.boot, n.powered = "first", true
	w.nodes = append(w.nodes, n)
	w.setGroup(n, n.group)
	n.agent = w.startAgent(n)
	w.connect(n)
	return n
}

func (w *world) setGroup(n *node, group string) {
	n.group = group
	w.cloud.setField(n.name, map[string]any{rig.GroupLabel: group}, "metadata", "labels")
}

func (w *world) connect(n *node) {
	n.linked, n.silent = true, false
	w.cloud.setReady(n.name, "True")
	w.cloud.connect(n.name, w.next()%2, n.agent.notice)
	n.agent.linkChanged(nil)
	w.report(n)
}

// disconnect tells the agent unless the link goes silently.
func (w *world) disconnect(n *node, silently bool) {
	n.linked = false
	w.cloud.disconnect(n.name)
	if n.agent != nil && !silently {
		n.agent.linkChanged(errors.New("no link"))
	}
}

func (w *world) stopAgent(n *node) {
	if n.agent != nil {
		w.disconnect(n, true)
		n.agent.stop()
		n.agent = nil
	}
}

func (w *world) powerOff(n *node) {
	n.powered = false
	w.rewire()
	w.stopAgent(n)
}

// start brings a node back without a link. After a power cut, its pods have new addresses.
func (w *world) start(n *node) {
	if !n.powered {
		n.powered, n.boot = true, fmt.Sprint(w.next())
		for i := range n.pods {
			n.pods[i].Address = w.newAddress()
		}
		w.rewire()
	}
	n.agent = w.startAgent(n)
	w.disconnect(n, false)
	w.report(n)
}

// report is kubelet's word on a node's pods. With a link, it reaches the cluster.
func (w *world) report(n *node) {
	if n.linked {
		w.endpoints = append(slices.DeleteFunc(w.endpoints, func(b check.Backend) bool { return b.Node == n.name }), n.pods...)
		w.distribute()
	}
	n.agent.update(func(l *local.Layer) {
		for _, b := range n.pods {
			l.Report(local.Report{Pod: keyOf(b), UID: types.UID(b.Pod), Status: statusOf(b), Delivered: n.linked})
		}
	})
}

// verdict is the cluster's on each node that has no link.
func (w *world) verdict() {
	for _, n := range w.nodes {
		if n.silent = !n.linked; n.silent {
			w.cloud.setReady(n.name, "Unknown")
		}
		for i, b := range w.endpoints {
			w.endpoints[i].Ready = b.Ready && (b.Node != n.name || n.linked)
		}
	}
	w.distribute()
}

func (w *world) distribute() {
	for _, n := range w.nodes {
		if !n.linked {
			continue
		}
		own := func(all []check.Backend) []check.Backend {
			return slices.DeleteFunc(slices.Clone(all), func(b check.Backend) bool { return b.Node != n.name })
		}
		if before, after := own(n.upstream), own(w.endpoints); !slices.Equal(before, after) {
			n.agent.setPods(n.name, before, after)
		}
		n.upstream = slices.Clone(w.endpoints)
	}
}

// paths returns which of them are broken now.
func (w *world) paths() (broken func(a, b netip.Addr) bool) {
	sides, severed := map[netip.Addr]int{}, maps.Clone(w.severed)
	for i, n := range w.nodes {
		if sides[n.address] = n.side; !n.powered {
			sides[n.address] = -1 - i
		}
	}
	return func(a, b netip.Addr) bool {
		return sides[a] != sides[b] || severed[[2]netip.Addr{a, b}] || severed[[2]netip.Addr{b, a}]
	}
}

func (w *world) rewire() { w.network.setBroken(w.paths()) }

// truth works out who has learnt of whom by now.
func (w *world) truth() check.SiteState {
	for _, n := range w.nodes {
		if n.linked && n.exchange {
			n.announced = n.key
		}
	}
	for _, n := range w.nodes {
		if !n.linked || !n.exchange {
			continue
		}
		n.roster = map[string]int{}
		for _, m := range w.nodes {
			if m != n && m.group == n.group && m.announced != 0 && !w.cloud.isDenied(m.name) {
				n.roster[m.name] = m.announced
			}
		}
		maps.DeleteFunc(n.met, func(name string, key int) bool { return n.roster[name] != key })
	}
	state, broken := check.SiteState{At: time.Since(w.began), Nodes: map[string]check.SiteNode{}}, w.paths()
	for _, n := range w.nodes {
		var reaches []string
		for _, m := range w.nodes {
			knowEachOther := n.roster[m.name] == m.key && m.roster[n.name] == n.key
			if knowEachOther && n.agent != nil && m.agent != nil && !broken(n.address, m.address) {
				reaches, n.met[m.name] = append(reaches, m.name), m.key
			}
		}
		state.Nodes[n.name] = check.SiteNode{
			Running: n.agent != nil, Linked: n.linked, Silent: n.silent, Pods: n.pods, Upstream: n.upstream,
			Roster: slices.Collect(maps.Keys(n.roster)), Met: slices.Collect(maps.Keys(n.met)), Reaches: reaches,
		}
	}
	return state
}

// settle lets the site follow a step, and compares each node's endpoints with the truth.
func (w *world) settle(step string) {
	w.t.Helper()
	w.steps = append(w.steps, step)
	time.Sleep(w.settleTime)
	synctest.Wait()
	state := w.truth()
	for _, serve := range []func(*agent, []check.Backend) ([]check.Backend, error){(*agent).serveSlice, (*agent).serveEndpoints} {
		for _, n := range w.nodes {
			if entry := state.Nodes[n.name]; entry.Running {
				entry.Served = rig.Must(serve(n.agent, n.upstream))(w.t)
				state.Nodes[n.name] = entry
			}
		}
		if found := check.Failover(state); len(found) > 0 {
			n := w.nodes[slices.IndexFunc(w.nodes, func(n *node) bool { return n.name == found[0].Observer })]
			var status []byte
			if n.agent.site != nil {
				status = encode(n.agent.site.Status())
			}
			w.t.Fatalf("%d violations, the first of them %.2000s\nIts status is %.2000s\nThe steps were:\n%s", len(found), found[0], status, strings.Join(w.steps, "\n"))
		}
	}
}
