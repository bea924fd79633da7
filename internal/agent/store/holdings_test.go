package store

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"edgeproxy.io/edgeproxy/internal/agent/limits"
	"edgeproxy.io/edgeproxy/internal/agent/responses"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

func selection(n int) transport.Query {
	return transport.Query{Resource: core("things"), LabelSelector: fmt.Sprint("n=", n)}
}

func podNamed(name string) Caller {
	return Caller{Owner: "token system:serviceaccount:ns:" + name + " uid", Token: name}
}

// fewStreams is a link whose proxy allows 40 subscriptions.
type fewStreams struct{ Link }

func (fewStreams) SubscriptionLimits() (all, withToken int) { return 40, 30 }

// open subscribes as a reader would, and lets the sync end. The reader stays if it watches.
func (b *bench) open(caller Caller, n int, watches bool, items ...transport.Item) (*Collection, error) {
	b.mu.Lock()
	c, err := b.collectionFor(collectionKey{caller.Owner, selection(n)})
	if err == nil && watches {
		c.readers++
	}
	b.mu.Unlock()
	if err != nil {
		return nil, err
	}
	return b.sync(caller, selection(n), 10, items...), nil
}

func (b *bench) openMany(caller Caller, count int, watches bool) (opened []*Collection) {
	for n := range count {
		if c, err := b.open(caller, n, watches); err == nil {
			opened = append(opened, c)
		}
	}
	return opened
}

func (b *bench) expectStreams(caller Caller, want int) {
	b.t.Helper()
	if got := b.usage().byOwner[b.holdingsOf(caller.Owner)]; got != want {
		b.t.Errorf("%s has %d subscriptions, want %d", caller.Owner, got, want)
	}
}

func TestAtItsLimitAnOwnerLosesItsNewestUnreadCollection(t *testing.T) {
	b := newBench(t)
	b.holdingsOf(pod.Owner).subscribes.SetLimit(1e9)
	opened := b.openMany(pod, limits.MaxCollections, false)
	b.sweep(sweepEvery)
	last := len(opened) - 1
	opened[last].readers++
	fresh, err := b.open(pod, -1, false)
	check(t, err)
	_, err = b.open(pod, -2, false)
	check(t, err)
	for i, c := range append(opened, fresh) {
		if want := i == last-1 || i == last-2; c.ended() != want {
			t.Errorf("collection %d has ended: %t", i, c.ended())
		}
	}
	for c := range b.holdingsOf(pod.Owner).collections {
		c.readers++
	}
	if _, err := b.open(pod, -3, true); !apierrors.IsTooManyRequests(err) {
		t.Errorf("with every collection in use, another got %v", err)
	}
	if opened := b.openMany(node, limits.MaxCollections+1, true); len(opened) != limits.MaxCollections+1 {
		t.Errorf("the node got %d collections", len(opened))
	}
}

func TestWatchesOfPodsEndUpInEqualParts(t *testing.T) {
	b := newBench(t)
	b.Link = fewStreams{b.Link}
	first := b.openMany(podNamed("a"), 100, true)
	b.expectStreams(podNamed("a"), 30)
	b.openMany(podNamed("b"), 100, true)
	b.openMany(podNamed("c"), 100, true)
	for _, name := range []string{"a", "b", "c"} {
		b.expectStreams(podNamed(name), 10)
	}
	if _, _, _, err := first[29].Events(10); !apierrors.IsTooManyRequests(err) {
		t.Errorf("a watch that lost its subscription got %v", err)
	}

	// Beyond its reserved part the node takes from pods, but leaves each a few.
	b.openMany(node, 16, true)
	b.expectStreams(podNamed("a"), fewSubscriptions)
	b.openMany(node, 20, true)
	b.expectStreams(podNamed("a"), fewSubscriptions)
}

func TestPodsDisplaceOnlyWhatTheNodeHasBeyondItsReserve(t *testing.T) {
	b := newBench(t)
	b.Link = fewStreams{b.Link}
	own := b.sync(node, nodePods, 10)
	opened := b.openMany(node, 100, false)
	b.expectStreams(node, 40)
	b.openMany(pod, 100, true)
	b.expectStreams(node, 10)
	b.expectStreams(pod, 30)
	if !own.streaming() || len(opened) != 100 || !opened[50].complete {
		t.Error("kubelet's pods gave way, or a collection that gave way lost its objects")
	}
}

func TestAnOwnersBytesAreBounded(t *testing.T) {
	b := newBench(t)
	b.CallerBytes = 1 << 20
	large := func(name string) transport.Item { return item(name, strings.Repeat("x", 300<<10), 5) }
	small, _ := b.open(pod, 0, false, item("s", "x", 5))
	unread, _ := b.open(pod, 1, false, large("a"))
	modest, _ := b.open(pod, 2, true, large("a"))
	growing, _ := b.open(pod, 3, true, large("a"))
	other, _ := b.open(podNamed("other"), 1, false, large("a"), large("b"))

	change(growing, large("b"))
	if !unread.ended() || growing.ended() {
		t.Error("the unread collection was not the one to go")
	}
	change(growing, large("c"))
	if !growing.ended() || small.ended() || modest.ended() || other.ended() {
		t.Error("the largest collection was not the only one to go")
	}
	if _, err := b.Acquire(t.Context(), pod, selection(3)); !apierrors.IsTooManyRequests(err) || b.collections[growing.key].subscription != nil {
		t.Errorf("a retry got %v", err)
	}
	if got, want := b.holdingsOf(pod.Owner).bytes, sizeOf(large("a"))+sizeOf(item("s", "x", 5)); got != want {
		t.Errorf("the owner is charged %d bytes, want %d", got, want)
	}

	b.sweep(b.Linger + sweepEvery)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := b.Acquire(ctx, pod, selection(3)); !errors.Is(err, context.Canceled) {
		t.Errorf("after the linger a reader got %v, and not a new subscription", err)
	}
}

func TestWhatIsStoredOpensWholePastTheLimits(t *testing.T) {
	b := newBench(t)
	for n := range limits.MaxCollections + 10 {
		b.sync(pod, selection(n), 10, item("a", strings.Repeat("x", 4<<10), 5))
	}
	b = b.restart()
	b.CallerBytes = 1 << 20
	for n := range limits.MaxCollections + 10 {
		c, err := b.Acquire(t.Context(), pod, selection(n))
		check(t, err)
		b.expectList(c, 0, "10: a@5")
		c.Release()
	}
}

func TestAnOwnersHistoriesAreBounded(t *testing.T) {
	b := newBench(t)
	opened, content := b.openMany(pod, 8, true), strings.Repeat("x", 512<<10)
	quiet := opened[0]
	change(quiet, item("a", "small", 11))
	for version := range uint64(40) {
		for _, c := range opened[1:] {
			change(c, item("a", content[version:], 20+version))
		}
	}
	if got := b.holdingsOf(pod.Owner).historyBytes; got > 2*limits.HistoryBytes || got < limits.HistoryBytes/2 {
		t.Errorf("the histories take %d bytes", got)
	}
	b.expectEvents(quiet, 10, "ADDED a@11")
}

func TestAnOwnersResponsesAreBoundedAndDelayNoOthersRechecks(t *testing.T) {
	b, _ := withPods(t, "a")
	greedy := b.issue("a", "signed")
	for n := range limits.MaxResponses + 1 {
		b.readLive(greedy, getOf("secrets", fmt.Sprint(n)), okWith("kept"))
	}
	b.expectCached(greedy, getOf("secrets", fmt.Sprint(limits.MaxResponses-1)), "kept")
	b.expectCached(greedy, getOf("secrets", fmt.Sprint(limits.MaxResponses)), "nothing")

	b.readLive(node, getOf("secrets", "own"), okWith("kept"))
	for round, greedyDue := range []bool{true, false} { // its first rechecks never end
		due := b.beginRechecks(b.sweep(responses.RecheckConfidential))
		if len(due[node.Owner]) != 1 || len(due[greedy.Owner]) > 0 != greedyDue {
			t.Errorf("in round %d the node has %d rechecks, and the pod %d", round, len(due[node.Owner]), len(due[greedy.Owner]))
		}
		b.recheckAll(t.Context(), node.Owner, due[node.Owner])
	}
}

func TestAnOwnersTokensAreBounded(t *testing.T) {
	b, _ := withPods(t, "a")
	issued := b.issue("a", "signed")
	b.Tokens.SetIdentity("idlest", pod.Owner)
	b.sweep(sweepEvery)
	for n := range limits.MaxTokens {
		b.Tokens.SetIdentity(fmt.Sprint(n), pod.Owner)
	}
	b.sweep(sweepEvery)
	for token, want := range map[string]bool{issued.Token: true, "idlest": false, "0": true} {
		if _, _, known := b.Tokens.Identity(token); known != want {
			t.Errorf("the token %.10s is known: %t", token, known)
		}
	}
}

func TestAfterAnOutageTheSubscriptionsFitTheLinkAgain(t *testing.T) {
	b := newBench(t)
	b.Link = fewStreams{b.Link}
	b.openMany(node, 20, false)
	b.openMany(pod, 100, false)
	b.LinkChanged(transport.ErrOffline)
	b.openMany(pod, 100, false)
	b.expectStreams(pod, 100)
	b.LinkChanged(nil)
	if u := b.usage(); u.all != 40 {
		t.Errorf("%d subscriptions are resumed on a link for 40", u.all)
	}
}

func TestAReaderWaitsForRoomThatIsOnItsWay(t *testing.T) {
	b := newBench(t)
	b.Link = fewStreams{b.Link}
	b.openMany(pod, 30, true)
	b.openMany(node, 9, true)
	c := b.newCollection(collectionKey{node.Owner, things})
	c.readers++
	c.subscribe("")

	throttled, full := apierrors.NewTooManyRequests("slow down", 1), apierrors.NewTooManyRequests("node n has reached its limit of 40 subscriptions", 1)
	for i, step := range []struct{ refusal, want error }{{full, nil}, {throttled, throttled}, {full, nil}, {full, nil}, {full, full}} {
		sink{c}.Failed(step.refusal)
		if _, err := c.ready(); !errors.Is(err, step.want) {
			t.Errorf("after refusal %d the reader gets %v, want %v", i, err, step.want)
		}
	}
}
