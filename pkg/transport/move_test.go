package transport

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// Behind a load balancer, the replica that a node leaves may be the one that takes it.
func TestMoveHasNoLossOfTheLink(t *testing.T) {
	h := newFakeHandler()
	h.set("a", testObject("a", "first", 1, true))
	replicas := []*testServer{newTestServer(t, h, Limits{}), newTestServer(t, h, Limits{})}
	var target, connects atomic.Int64
	var cause atomic.Pointer[string]
	c, err := NewClient(ClientOptions{
		Servers: []string{"wss://balancer.test:443"}, TLS: func() (*tls.Config, error) { return replicas[0].tlsAs("edge"), nil },
		Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
			if _, limited := ctx.Deadline(); limited {
				t.Error("the look-up and the dial share a time limit with the handshake")
			}
			return Dial(ctx, network, replicas[target.Load()].http.Listener.Addr().String())
		},
		LinkChanged: func(err error) {
			if connects.Add(1); err != nil {
				t.Errorf("the link was lost: %v", err)
			}
		},
		CutOff: func(state CutOff) {
			if state.Cause != "" {
				cause.Store(&state.Cause)
			}
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	var running sync.WaitGroup
	running.Go(func() { c.Run(t.Context()) })
	t.Cleanup(running.Wait)
	sink := &recordingSink{}
	c.Subscribe(SubscribeOptions{Query: testQuery, Sink: sink})
	eventually(t, func() error { return sink.matches(h, 1) })

	for i, to := range []int64{0, 1, 1, 0} {
		old := replicas[target.Swap(to)].Session("edge")
		old.SetCutOff(CutOff{Cause: strings.Repeat("€", maxUrgent)})
		<-old.Context().Done()
		h.set("a", testObject("a", fmt.Sprint("after move ", i), i+2, true))
		eventually(t, func() error { return sink.matches(h, i+2) })
		if got := connects.Load(); got != int64(i+2) || replicas[to].Session("edge") == nil {
			t.Fatalf("move %d made %d connects, or none to replica %d", i, got, to)
		}
	}
	if got := *cause.Load(); got != strings.Repeat("€", maxCause/3) {
		t.Errorf("the cause is %q", got)
	}
}

func TestSearchPlan(t *testing.T) {
	var plan searchPlan
	attempts := func(period time.Duration) (n int) {
		for period -= plan.delay(); period > 0; period -= plan.delay() {
			plan.failures++
			n++
		}
		return n
	}
	for _, step := range []struct {
		state       CutOff
		changed     bool
		period      time.Duration
		least, most int
	}{
		{CutOff{"lost", PeersUnknown}, true, 9 * time.Second, quickAttempts, quickAttempts + 5},
		{CutOff{"lost", PeersUnknown}, false, time.Hour, 120, 250},
		{CutOff{"lost", NoPeerReady}, false, time.Hour, 11, 48},
		{CutOff{"lost", PeerReady}, true, 9 * time.Second, quickAttempts, quickAttempts + 5},
		{CutOff{"lost", PeerReady}, false, 0, 0, 0},
		{CutOff{}, true, 0, 0, 0},
		{CutOff{"lost", NoPeerReady}, true, 9 * time.Second, 1, 3},
	} {
		if changed := plan.update(step.state); changed != step.changed {
			t.Errorf("%v: changed is %t", step.state, changed)
		}
		if n := attempts(step.period); n < step.least || n > step.most {
			t.Errorf("%v: %d attempts in %s, want %d to %d", step.state, n, step.period, step.least, step.most)
		}
	}
}
