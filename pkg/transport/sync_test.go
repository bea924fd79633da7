package transport

import (
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

func randomText(n int) string {
	var b strings.Builder
	for b.Len() < n {
		b.WriteString(rand.Text())
	}
	return b.String()
}

func subscribeAndSync(t *testing.T, h *fakeHandler, c *testClient) *recordingSink {
	t.Helper()
	sink := &recordingSink{}
	c.Subscribe(SubscribeOptions{Query: testQuery, Sink: sink})
	eventually(t, func() error { return sink.matches(h, 1) })
	return sink
}

func TestUpdatesTravelAsDeltas(t *testing.T) {
	h, body := newFakeHandler(), randomText(25_000)
	h.set("a", testObject("a", body+"true", 1, false))
	s := newTestServer(t, h, Limits{})
	c := s.connect(t, "n")
	sink := subscribeAndSync(t, h, c)
	s.confirm(t, "n")

	before := c.bytes.Load()
	h.set("a", testObject("a", body+"false", 2, false))
	eventually(t, func() error { return sink.matches(h, 1) })
	if cost := c.bytes.Load() - before; cost > 150 {
		t.Errorf("a flip in 25 kB cost %d bytes", cost)
	}
}

func TestBookkeepingTravelsOnlyForVerbatimObjects(t *testing.T) {
	h := newFakeHandler()
	h.set("filtered", testObject("filtered", "x", 1, false))
	h.set("verbatim", testObject("verbatim", "x", 1, true))
	s := newTestServer(t, h, Limits{})
	sink := subscribeAndSync(t, h, s.connect(t, "n"))

	h.set("filtered", testObject("filtered", "x", 2, false))
	h.set("verbatim", testObject("verbatim", "x", 2, true))
	s.confirm(t, "n")
	items, _, _ := sink.state()
	if !strings.Contains(string(items["filtered"].JSON), `"1"`) || !strings.Contains(string(items["verbatim"].JSON), `"2"`) || h.sent.Load() != 3 {
		t.Errorf("after %d objects the node has %s and %s", h.sent.Load(), items["filtered"].JSON, items["verbatim"].JSON)
	}
}

func TestResumeSendsOnlyDifferences(t *testing.T) {
	h, body := newFakeHandler(), randomText(20_000)
	for i := range 2000 {
		h.set(fmt.Sprint(i), testObject(fmt.Sprint(i), randomText(100), 1, i%2 == 0))
	}
	h.set("big", testObject("big", body, 1, false))
	s := newTestServer(t, h, Limits{})
	c := s.connect(t, "n")
	sink := subscribeAndSync(t, h, c)

	resume := func(syncs int, change func()) (objects, bytes int64) {
		c.cut(t)
		eventually(t, func() error {
			if s.Session("n") != nil {
				return errors.New("the server has not noticed")
			}
			return nil
		})
		change()
		objects, bytes = h.sent.Load(), c.bytes.Load()
		c.offline.Store(false)
		eventually(t, func() error { return sink.matches(h, syncs) })
		return h.sent.Load() - objects, c.bytes.Load() - bytes
	}
	objects, handshake := resume(2, func() { h.set("1", testObject("1", string(h.objects["1"].data[12:116]), 2, false)) })
	if objects != 0 {
		t.Errorf("%d objects were sent when only bookkeeping had changed", objects)
	}
	objects, bytes := resume(3, func() {
		h.set("7", nil)
		h.set("new", testObject("new", "x", 3, true))
		h.set("big", testObject("big", body+"!", 3, false))
	})
	if objects != 3 || bytes-handshake > 4000 {
		t.Errorf("three changes took %d objects and %d bytes", objects, bytes-handshake)
	}
}

func TestFrozenNodeSkipsAheadAndDelaysNobody(t *testing.T) {
	h := newFakeHandler()
	s := newTestServer(t, h, Limits{})
	frozen, healthy := s.connect(t, "frozen"), s.connect(t, "healthy")
	behind, current := subscribeAndSync(t, h, frozen), subscribeAndSync(t, h, healthy)

	frozen.reading.Lock()
	for i := range 2000 {
		name := fmt.Sprint(i % 10)
		h.set(name, testObject(name, randomText(2000), i, true))
		// Objects that come and go must leave nothing behind either.
		h.set(fmt.Sprint("brief", i), testObject(fmt.Sprint("brief", i), "x", i, true))
		h.set(fmt.Sprint("brief", i), nil)
	}
	eventually(t, func() error { return current.matches(h, 1) })
	stats, before := s.Session("frozen").Stats(), frozen.bytes.Load()
	frozen.reading.Unlock()
	if stats.Backlog == 0 || stats.Backlog > 12 || stats.Lag == 0 {
		t.Errorf("the frozen node has %+v, want a backlog of about its ten objects", stats)
	}
	eventually(t, func() error { return behind.matches(h, 1) })
	if cost := frozen.bytes.Load() - before; cost > 100_000 {
		t.Errorf("catching up on 4 MB of changes to 20 kB of objects took %d bytes", cost)
	}
}

func TestHoldKeepsTheCopyButNotAgainstDeletion(t *testing.T) {
	h := newFakeHandler()
	for _, name := range []string{"kept", "terminating", "replaced", "deleted"} {
		h.set(name, testObject(name, "good", 1, true))
	}
	s := newTestServer(t, h, Limits{})
	c := s.connect(t, "n")
	sink := subscribeAndSync(t, h, c)
	hold := func() {
		h.set("kept", Hold{UID: "uid-kept"}.Object(keyOf("kept")))
		h.set("terminating", Hold{"uid-terminating", "2030-01-01T00:00:00Z", 30}.Object(keyOf("terminating")))
		h.set("replaced", Hold{UID: "another"}.Object(keyOf("replaced")))
		h.set("deleted", Hold{UID: "uid-deleted"}.Object(keyOf("deleted")))
		h.set("deleted", nil)
		h.set("never", Hold{UID: "uid-never"}.Object(keyOf("never")))
	}
	check := func(syncs int) {
		t.Helper()
		eventually(t, func() error {
			items, got, _ := sink.state()
			terminating := string(items["terminating"].JSON)
			if got < syncs || len(items) != 2 || !strings.Contains(string(items["kept"].JSON), "good") ||
				!strings.Contains(terminating, `"deletionGracePeriodSeconds":30,"deletionTimestamp":"2030-01-01T00:00:00Z"`) || !strings.Contains(terminating, "good") {
				return fmt.Errorf("after %d syncs the node has %d objects, among them %s", got, len(items), terminating)
			}
			return nil
		})
	}
	hold()
	check(1)
	c.cut(t)
	c.offline.Store(false)
	check(2)

	for _, name := range []string{"kept", "terminating", "replaced", "never"} {
		h.set(name, testObject(name, "mended", 2, true))
	}
	eventually(t, func() error { return sink.matches(h, 2) })
}

func TestDeltaThatDoesNotFitBringsTheWholeObject(t *testing.T) {
	h, body := newFakeHandler(), randomText(2000)
	first := testObject("a", body, 1, true)
	h.set("a", first)
	s := newTestServer(t, h, Limits{})
	// The tag is right and the bytes are not, as after a fault in the node's memory.
	sink := &recordingSink{}
	s.connect(t, "n").Subscribe(SubscribeOptions{Query: testQuery, Sink: sink, Items: []Item{{keyOf("a"), testObject("a", randomText(2000), 1, true).data, first.tag()}}})
	eventually(t, func() error {
		if _, syncs, _ := sink.state(); syncs == 0 {
			return errors.New("not synced")
		}
		return nil
	})
	h.set("a", testObject("a", body+"!", 2, true))
	eventually(t, func() error { return sink.matches(h, 2) })
}

func TestRefusalsReachTheSink(t *testing.T) {
	h := newFakeHandler()
	h.refuse = apierrors.NewForbidden(testQuery.Resource.GroupResource(), "", errors.New("no"))
	s := newTestServer(t, h, Limits{Subscriptions: 1})
	c, sink := s.connect(t, "n"), &recordingSink{}
	failed := func(sink *recordingSink, is func(error) bool) {
		t.Helper()
		eventually(t, func() error {
			if _, _, failures := sink.state(); len(failures) == 0 || !is(failures[0]) {
				return fmt.Errorf("the failures are %v", failures)
			}
			return nil
		})
	}
	first := c.Subscribe(SubscribeOptions{Query: testQuery, Sink: sink})
	failed(sink, apierrors.IsForbidden)

	h.mu.Lock()
	h.refuse = nil
	h.mu.Unlock()
	first.Retry("")
	eventually(t, func() error { return sink.matches(h, 1) })

	// Over the limit is transient: the client gets in by itself once there is room.
	second := &recordingSink{}
	c.Subscribe(SubscribeOptions{Query: testQuery, Sink: second})
	failed(second, apierrors.IsTooManyRequests)
	first.Close()
	eventually(t, func() error { return second.matches(h, 1) })
}

func TestNewestConnectionWins(t *testing.T) {
	s := newTestServer(t, newFakeHandler(), Limits{})
	older := s.connect(t, "n")
	older.offline.Store(true)
	s.confirm(t, "n")
	first := s.Session("n")
	s.connect(t, "n")
	older.awaitLink(t, false)
	if !errors.Is(first.Err(), errReplaced) || len(s.Sessions()) != 1 || s.Session("n") == first {
		t.Errorf("the older session ended with %v, and %d are left", first.Err(), len(s.Sessions()))
	}
}
