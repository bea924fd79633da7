//go:build !race

package sitemodel

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"edgeproxy.io/edgeproxy/internal/wire/agentstatus"
	"edgeproxy.io/edgeproxy/internal/wire/roster"
)

// awaitState returns how long it takes until every other running node has a peer in a state.
func (w *world) awaitState(peer *node, want agentstatus.PeerState) time.Duration {
	began := time.Now()
	differs := func(n *node) bool {
		return n != peer && n.agent != nil && slices.ContainsFunc(n.agent.site.Status().Peers, func(p agentstatus.Peer) bool {
			return p.Node == peer.name && p.State != want
		})
	}
	for slices.ContainsFunc(w.nodes, differs) && time.Since(began) < w.settleTime {
		time.Sleep(100 * time.Millisecond)
	}
	return time.Since(began)
}

// With the race detector, its 30,000 goroutines would take 7 GB and many minutes.
func TestTheLargestSite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.settleTime = 15 * time.Second // memberlist picks whom to probe at random, so its time has no firm bound
		for range roster.MaxMembers {
			w.add(&node{group: "leeds", exchange: true})
		}
		w.settle("all start")

		surplus := w.add(&node{group: "leeds", exchange: true})
		time.Sleep(time.Second)
		if status := surplus.agent.site.Status(); len(status.Peers) > 0 || !strings.Contains(status.Error, "at most 100 members") {
			t.Errorf("the node that is one too many has the status %+v", status)
		}
		w.stopAgent(surplus)
		w.nodes = w.nodes[:roster.MaxMembers]

		messages := w.cloud.count(0)
		_, bytesBefore := w.network.counts()
		const idle = 30 * time.Second
		time.Sleep(idle)
		_, bytes := w.network.counts()
		t.Logf("MEASURED what an idle member sends to its site: %d bytes a second", (bytes-bytesBefore)/roster.MaxMembers/int(idle.Seconds()))
		if sent := w.cloud.count(0) - messages; sent > 0 {
			t.Errorf("the links of an idle site carried %d messages", sent)
		}

		// Nobody tells the agents that their links have gone.
		for _, n := range w.nodes {
			w.disconnect(n, true)
		}
		w.powerOff(w.nodes[7])
		t.Logf("MEASURED from a power cut until all have noticed: %v", w.awaitState(w.nodes[7], agentstatus.PeerDead))
		changePod(w, w.nodes[8], rand.New(rand.NewPCG(1, 0)))
		w.settle("one loses power, and a pod changes")

		for _, n := range w.nodes[:20] {
			n.side = 1
		}
		w.rewire()
		w.settle("twenty are split off")
		heal(w, nil, nil)
		w.settle("they are back")
	})
}
