package transport

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// maxCallsOfCaller is how many calls one token may have under way.
const maxCallsOfCaller = 8

// callGate decides whose call the agent sends next. The node's go first. Those of
// the other callers take turns, and keep to the shared part of the proxy's limits,
// so the reserved part stays free also at a proxy that knows nothing of shares.
type callGate struct {
	pace *rate.Limiter // of the other callers

	mu      sync.Mutex
	running map[caller]int
	total   int
	waiting map[caller][]chan struct{} // oldest first; closing one admits its call
	turns   []caller                   // the keys of waiting, but for the node
	timer   *time.Timer                // dispatches when pace allows a call again
}

func newCallGate(requestsPerSecond int) *callGate {
	return &callGate{
		pace:    rate.NewLimiter(rate.Limit(shared(requestsPerSecond)), shared(requestsPerSecond)),
		running: map[caller]int{}, waiting: map[caller][]chan struct{}{},
	}
}

// enter waits until a call may be sent. A success needs a leave.
func (g *callGate) enter(ctx context.Context, who caller, linkDone <-chan struct{}) (err error) {
	admitted := make(chan struct{})
	g.mu.Lock()
	if who != nodeCaller && g.waiting[who] == nil {
		g.turns = append(g.turns, who)
	}
	g.waiting[who] = append(g.waiting[who], admitted)
	g.dispatch()
	g.mu.Unlock()

	select {
	case <-admitted:
		return nil
	case <-linkDone:
		err = ErrOffline
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if i := slices.Index(g.waiting[who], admitted); i >= 0 {
		g.dequeue(who, i)
	} else { // it was admitted meanwhile
		g.release(who)
	}
	return err
}

// leave ends a call.
func (g *callGate) leave(who caller) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.release(who)
}

func (g *callGate) release(who caller) {
	g.total--
	g.running[who]--
	if g.running[who] == 0 {
		delete(g.running, who)
	}
	g.dispatch()
}

func (g *callGate) dequeue(who caller, i int) {
	g.waiting[who] = slices.Delete(g.waiting[who], i, i+1)
	if len(g.waiting[who]) == 0 {
		delete(g.waiting, who)
		g.turns = slices.DeleteFunc(g.turns, func(other caller) bool { return other == who })
	}
}

func (g *callGate) admit(who caller) {
	g.total++
	g.running[who]++
	close(g.waiting[who][0])
	g.dequeue(who, 0)
}

// hasRoom lets a caller have no more calls than are left for the others, so that
// one who comes later does not wait for slow calls to end.
func (g *callGate) hasRoom(who caller) bool {
	left := min(maxCalls-g.total, shared(maxCalls)-(g.total-g.running[nodeCaller]))
	return g.running[who] < min(left, maxCallsOfCaller)
}

func (g *callGate) dispatch() {
	for g.total < maxCalls && g.waiting[nodeCaller] != nil {
		g.admit(nodeCaller)
	}
	for {
		i := slices.IndexFunc(g.turns, g.hasRoom)
		if i < 0 {
			return
		}
		if !g.pace.Allow() {
			g.dispatchLater()
			return
		}
		who := g.turns[i]
		g.turns = append(slices.Delete(g.turns, i, i+1), who)
		g.admit(who)
	}
}

func (g *callGate) dispatchLater() {
	if g.timer != nil {
		return
	}
	seconds := (1 - g.pace.Tokens()) / float64(g.pace.Limit())
	g.timer = time.AfterFunc(max(time.Duration(seconds*float64(time.Second)), time.Millisecond), func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.timer = nil
		g.dispatch()
	})
}
