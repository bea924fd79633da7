package sitemodel

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"edgeproxy.io/edgeproxy/internal/agent/local"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed of TestModel")
	seeds     = flag.Uint64("seeds", 2, "how many seeds it runs")
)

// A step changes the world, or returns "" if it does not apply to the node.
type step func(w *world, n *node, random *rand.Rand) string

func changePod(w *world, n *node, random *rand.Rand) string {
	if n.agent == nil {
		return ""
	}
	pod := &n.pods[random.IntN(len(n.pods))]
	switch choice := random.IntN(4); {
	case choice == 0 && n.linked:
		*pod = w.newPod(n)
	case choice == 1:
		pod.Address = w.newAddress()
	default:
		pod.Ready = !pod.Ready
	}
	w.report(n)
	return fmt.Sprint("has the pod ", *pod)
}

// breaks are the steps by which nobody meets or learns of anybody, so that the truth
// does not depend on how soon the next comes.
var breaks = []step{
	changePod, changePod, changePod,
	func(w *world, n *node, _ *rand.Rand) string { w.powerOff(n); return "loses power" },
	func(w *world, n *node, _ *rand.Rand) string { w.stopAgent(n); return "loses its agent" },
	func(w *world, n *node, _ *rand.Rand) string { w.disconnect(n, false); return "loses its link" },
	func(w *world, _ *node, _ *rand.Rand) string {
		for _, n := range w.nodes {
			w.disconnect(n, false)
		}
		return "and all others lose their links"
	},
	func(w *world, _ *node, _ *rand.Rand) string {
		w.verdict()
		return "and all others get the cluster's verdict"
	},
	func(w *world, n *node, random *rand.Rand) string {
		other := w.nodes[random.IntN(len(w.nodes))]
		w.severed[[2]netip.Addr{n.address, other.address}] = true
		w.rewire()
		return "loses its path to " + other.name
	},
	func(_ *world, n *node, _ *rand.Rand) string {
		if !n.linked {
			return ""
		}
		n.agent.update(func(l *local.Layer) {
			for range 2 {
				l.Sweep(time.Hour, func(string) bool { return false })
			}
		})
		return "forgets what the cluster agrees with"
	},
}

func restart(w *world, n *node, _ *rand.Rand) string {
	w.stopAgent(n)
	w.start(n)
	return "starts without a link"
}

func reconnect(w *world, n *node, _ *rand.Rand) string {
	if n.agent == nil || w.cloud.isDenied(n.name) {
		return ""
	}
	w.connect(n)
	return "connects"
}

// turns are the others. A quiet point follows each.
var turns = []step{
	changePod, restart, restart, restart, reconnect, reconnect, reconnect,
	func(w *world, _ *node, _ *rand.Rand) string {
		for _, n := range w.nodes {
			w.powerOff(n)
		}
		for _, n := range w.nodes {
			w.start(n)
		}
		return "and all others reboot"
	},
	func(w *world, _ *node, random *rand.Rand) string {
		var sides []int
		for _, n := range w.nodes {
			n.side = random.IntN(2)
			sides = append(sides, n.side)
		}
		w.rewire()
		return fmt.Sprint("and all others are split into the sides ", sides)
	},
	heal, heal,
	func(w *world, n *node, random *rand.Rand) string {
		w.setGroup(n, []string{"leeds", "leeds", "york"}[random.IntN(3)])
		return "is put in " + n.group
	},
	func(w *world, n *node, random *rand.Rand) string {
		denied := random.IntN(3) == 0
		if w.cloud.setDenied(n.name, denied); denied {
			w.disconnect(n, false)
		}
		return fmt.Sprint("is denied: ", denied)
	},
	func(w *world, n *node, _ *rand.Rand) string {
		if !n.linked {
			return ""
		}
		w.stopAgent(n)
		n.folder, n.key, n.upstream, n.roster, n.met = w.t.TempDir(), n.key+1, nil, nil, map[string]int{}
		w.start(n)
		w.connect(n)
		return "loses its data folder"
	},
}

func heal(w *world, _ *node, _ *rand.Rand) string {
	for _, n := range w.nodes {
		n.side = 0
	}
	clear(w.severed)
	w.rewire()
	return "and all others have a whole network"
}

// simulate runs a test on synctest's clock, one goroutine at a time. The timers of a bubble
// share one state in Go 1.26's race detector, which can crash when two threads fire them.
func simulate(t *testing.T, test func(*testing.T)) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	synctest.Test(t, test)
}

// A seed fixes the steps and their times, but not the agents' own random choices.
func TestModel(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			simulate(t, func(t *testing.T) { runModel(t, rand.New(rand.NewPCG(seed, 0))) })
		})
	}
}

func runModel(t *testing.T, random *rand.Rand) {
	w := newWorld(t)
	for i, group := range []string{"leeds", "leeds", "leeds", "leeds", "leeds", "york"} {
		w.add(&node{group: group, exchange: i != 0, folder: t.TempDir()})
	}
	w.settle("all start")
	take := func(steps []step) string {
		for {
			n := w.nodes[random.IntN(len(w.nodes))]
			if did := steps[random.IntN(len(steps))](w, n, random); did != "" {
				return n.name + " " + did
			}
		}
	}
	for range 60 {
		var taken []string
		for range random.IntN(3) {
			taken = append(taken, take(breaks))
			time.Sleep(time.Duration(random.IntN(4000)) * time.Millisecond)
		}
		w.settle(strings.Join(append(taken, take(turns)), "; "))
	}

	heal(w, nil, nil)
	w.settle("the network is whole")
	for _, n := range w.nodes {
		w.cloud.setDenied(n.name, false)
		restart(w, n, nil)
		w.connect(n)
	}
	w.settle("all are back")
	for _, n := range w.nodes {
		served, _ := n.agent.serveSlice(n.upstream)
		for _, m := range w.nodes {
			if !slices.Contains(served, m.pods[0]) || !slices.Contains(served, m.pods[1]) || len(served) != 2*len(w.nodes) {
				t.Errorf("%s ends with %v, and %s has %v", n.name, served, m.name, m.pods)
			}
		}
	}
}

func TestPeersThatShareNoNetworkCostTheLinkLittle(t *testing.T) {
	simulate(t, func(t *testing.T) {
		w := newWorld(t)
		w.network.routed = true
		w.network.setBroken(func(_, _ netip.Addr) bool { return true })
		a, b := w.add(&node{group: "leeds", exchange: true}), w.add(&node{group: "leeds", exchange: true, side: 1})
		w.settle("both start")
		time.Sleep(time.Hour)
		before, _ := w.network.counts()
		time.Sleep(time.Hour)
		if dials, _ := w.network.counts(); dials-before > 2 {
			t.Errorf("they dialled %d times in their second hour", dials-before)
		}

		w.disconnect(a, false)
		w.disconnect(b, false)
		changePod(w, b, rand.New(rand.NewPCG(1, 0)))
		w.settle("they lose their links")
		heal(w, nil, nil)
		time.Sleep(w.settleTime)
		w.settle("they get a network")
	})
}
