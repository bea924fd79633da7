package transport

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// fill has a caller ask for so many calls that never end, and returns how many were admitted.
func fill(ctx context.Context, g *callGate, who caller, calls int) int64 {
	var admitted atomic.Int64
	for range calls {
		go func() {
			if g.enter(ctx, who, nil) == nil {
				admitted.Add(1)
			}
		}()
	}
	synctest.Wait()
	return admitted.Load()
}

func TestSlowCallsLeaveRoomForOtherCallers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newCallGate(1000)
		for pod, want := range []int64{8, 8, 8, 8, 8, 4, 2, 1, 1, 0} {
			if got := fill(t.Context(), g, caller(1+2*pod), 100); got != want {
				t.Errorf("pod %d got %d calls, want %d", pod, got, want)
			}
		}
		if got := fill(t.Context(), g, nodeCaller, 100); got != 16 {
			t.Errorf("the node got %d calls, want 16", got)
		}
	})
}

func TestPodsShareTheirPartOfTheRateEqually(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Second)
		defer cancel()
		g := newCallGate(100)
		var calls [2]atomic.Int64
		var loops sync.WaitGroup
		for pod, n := range []int{32, 1} {
			for range n {
				loops.Go(func() {
					for who := caller(1 + 2*pod); g.enter(ctx, who, nil) == nil; g.leave(who) {
						calls[pod].Add(1)
					}
				})
			}
		}
		loops.Wait()
		if greedy, modest := calls[0].Load(), calls[1].Load(); greedy+modest > 75*101 || modest < 75*100/2-100 {
			t.Errorf("in 100 s, 32 loops made %d calls and one loop %d; want 75 a second, in equal parts", greedy, modest)
		}
		if g.total != 0 || len(g.running)+len(g.waiting)+len(g.turns) > 0 {
			t.Errorf("the idle gate keeps %+v", g)
		}
	})
}

// ungated sends calls as an earlier agent does, with no regard for shares.
func (p *manualPair) ungated(token string, calls int) (pending []*call) {
	for range calls {
		pending = append(pending, p.conn.startCall(Request{Method: http.MethodGet, URI: "/", Token: token}))
	}
	return pending
}

func answeredWith(code int, calls []*call) (n int) {
	for _, c := range calls {
		if len(c.response) > 0 && (<-c.response).Code == code {
			n++
		}
	}
	return n
}

func TestTheProxyReservesRequestsForTheNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newManualPair(t)
		p.server.opts.Limits.RequestsPerSecond, p.handler.forward = 100, echo
		p.connect()
		defer p.session.stop()
		pod := p.ungated("token", 1000)
		p.settle()
		node := p.ungated("", 1000)
		p.settle()
		if pod, node := answeredWith(http.StatusOK, pod), answeredWith(http.StatusOK, node); pod != 150 || node != 50 {
			t.Errorf("of a burst of 200 the pod got %d, and then the node %d", pod, node)
		}
	})
}

func TestTheProxyReservesCallsUnderWayForTheNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, tokens := newManualPair(t), make(chan string, 200)
		p.handler.forward = func(ctx context.Context, r Request) Response {
			tokens <- r.Token
			<-ctx.Done()
			return echo(ctx, r)
		}
		p.connect()
		defer p.session.stop()
		for _, c := range []struct {
			token string
			want  int
		}{{"token", 48}, {"", 64}} {
			p.ungated(c.token, 100)
			for _, message := range takeQueued(p.conn.link) {
				if err := p.client.compressor.readMessage(message, p.session.handle); err != nil {
					t.Fatal(err)
				}
			}
			synctest.Wait()
			if len(tokens) != c.want {
				t.Errorf("after those of %q, %d calls are under way, want %d", c.token, len(tokens), c.want)
			}
		}
	})
}

func TestTheProxyReservesSubscriptionsForTheNode(t *testing.T) {
	p := newManualPair(t) // it allows 8
	p.connect()
	defer p.session.stop()
	for _, c := range []struct {
		token string
		want  int
	}{{"token", 6}, {"", 2}} {
		sink := &recordingSink{}
		for range 7 {
			defer p.client.Subscribe(SubscribeOptions{Query: testQuery, Token: c.token, Sink: sink}).Close()
		}
		p.settle()
		if _, syncs, failures := sink.state(); syncs != c.want || !OutOfSubscriptions(failures[0]) {
			t.Errorf("%q got %d subscriptions and %v, want %d", c.token, syncs, failures, c.want)
		}
	}
}

func TestLargeResponsesOfPodsDoNotEndTheLink(t *testing.T) {
	p, body := newManualPair(t), []byte(randomText(10<<20))
	p.handler.forward = echo
	p.connect()
	defer p.session.stop()
	for pod := range 3 {
		for i := range maxCallsOfCaller {
			p.session.respond(servedCall{id: uint64(i), caller: callerOf(fmt.Sprint(pod)), reads: true}, Response{Code: http.StatusOK, Body: body})
		}
	}
	if _, queued := p.session.link.queuedForCalls(callerOf("0")); p.session.Err() != nil || queued > maxQueuedLarge {
		t.Fatalf("%d bytes are queued, and the link has the error %v", queued, p.session.Err())
	}
	if err := p.session.admit(nodeCaller, Request{}); err != nil {
		t.Errorf("the node is refused: %v", err)
	}
	if err := p.session.admit(callerOf("modest"), Request{}); err != nil {
		t.Errorf("another pod is refused: %v", err)
	}
	read, write := p.session.noRoom(servedCall{reads: true}), p.session.noRoom(servedCall{})
	if _, retried := apierrors.SuggestsClientDelay(write); !apierrors.IsTooManyRequests(read) || retried {
		t.Errorf("a read gets %v, and a write %v", read, write)
	}
}

func TestTheAgentLearnsTheLimits(t *testing.T) {
	c := newTestServer(t, newFakeHandler(), Limits{Subscriptions: 40}).connect(t, "n")
	if all, withToken := c.SubscriptionLimits(); all != 40 || withToken != 30 {
		t.Errorf("got %d and %d", all, withToken)
	}
	if got := termsOf(http.Header{termsHeader: {"later=1&channels&requests=x"}}); got != (terms{interleaves: true}) {
		t.Errorf("a later release's terms are read as %+v", got)
	}
}

func TestANewerTokenReachesARunningStream(t *testing.T) {
	h, sink := newFakeHandler(), &recordingSink{}
	subscription := newTestServer(t, h, Limits{}).connect(t, "n").Subscribe(SubscribeOptions{Query: testQuery, Token: "first", Sink: sink})
	eventually(t, func() error { return sink.matches(h, 1) })
	stream := h.openStreams()[0]
	subscription.Renew("second")
	eventually(t, func() error {
		if stream.Token() != "second" {
			return errors.New("the stream has the first token")
		}
		return nil
	})
	told := make(chan string)
	stream.OnToken(func() { told <- stream.Token() })
	before := <-told
	subscription.Renew("third")
	if after := <-told; before != "second" || after != "third" {
		t.Errorf("the handler was told of %q and %q", before, after)
	}
	if _, syncs, _ := sink.state(); syncs != 1 {
		t.Errorf("the subscription synced %d times", syncs)
	}
}
