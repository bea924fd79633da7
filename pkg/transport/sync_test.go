package transport

import (
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

func noise(n int) string {
	var b strings.Builder
	for b.Len() < n {
		b.WriteString(rand.Text())
	}
	return b.String()
}

func synced(t *testing.T, o *origin, c *testClient) *copyOf {
	t.Helper()
	held := &copyOf{}
	c.Subscribe(SubscribeOptions{Query: things, Sink: held})
	eventually(t, func() error { return held.matches(o, 1) })
	return held
}

func TestUpdatesTravelAsDeltas(t *testing.T) {
	o, body := newOrigin(), noise(25_000)
	o.set("a", thing("a", body+"true", 1, false))
	s := newTestServer(t, o, Limits{})
	c := s.connect(t, "n")
	held := synced(t, o, c)
	s.confirm(t, "n")

	before := c.bytes.Load()
	o.set("a", thing("a", body+"false", 2, false))
	eventually(t, func() error { return held.matches(o, 1) })
	if cost := c.bytes.Load() - before; cost > 150 {
		t.Errorf("a flip in 25 kB cost %d bytes", cost)
	}
}

func TestBookkeepingTravelsOnlyForVerbatimObjects(t *testing.T) {
	o := newOrigin()
	o.set("filtered", thing("filtered", "x", 1, false))
	o.set("verbatim", thing("verbatim", "x", 1, true))
	s := newTestServer(t, o, Limits{})
	held := synced(t, o, s.connect(t, "n"))

	o.set("filtered", thing("filtered", "x", 2, false))
	o.set("verbatim", thing("verbatim", "x", 2, true))
	s.confirm(t, "n")
	items, _, _ := held.state()
	if !strings.Contains(string(items["filtered"].JSON), `"1"`) || !strings.Contains(string(items["verbatim"].JSON), `"2"`) || o.sent.Load() != 3 {
		t.Errorf("after %d objects the node has %s and %s", o.sent.Load(), items["filtered"].JSON, items["verbatim"].JSON)
	}
}

func TestResumeSendsOnlyDifferences(t *testing.T) {
	o, body := newOrigin(), noise(20_000)
	for i := range 2000 {
		o.set(fmt.Sprint(i), thing(fmt.Sprint(i), noise(100), 1, i%2 == 0))
	}
	o.set("big", thing("big", body, 1, false))
	s := newTestServer(t, o, Limits{})
	c := s.connect(t, "n")
	held := synced(t, o, c)

	resume := func(syncs int, change func()) (objects, bytes int64) {
		c.cut(t)
		eventually(t, func() error {
			if s.Session("n") != nil {
				return errors.New("the server has not noticed")
			}
			return nil
		})
		change()
		objects, bytes = o.sent.Load(), c.bytes.Load()
		c.offline.Store(false)
		eventually(t, func() error { return held.matches(o, syncs) })
		return o.sent.Load() - objects, c.bytes.Load() - bytes
	}
	objects, handshake := resume(2, func() { o.set("1", thing("1", string(o.objects["1"].data[12:116]), 2, false)) })
	if objects != 0 {
		t.Errorf("%d objects were sent when only bookkeeping had changed", objects)
	}
	objects, bytes := resume(3, func() {
		o.set("7", nil)
		o.set("new", thing("new", "x", 3, true))
		o.set("big", thing("big", body+"!", 3, false))
	})
	if objects != 3 || bytes-handshake > 4000 {
		t.Errorf("three changes took %d objects and %d bytes", objects, bytes-handshake)
	}
}

func TestFrozenNodeSkipsAheadAndDelaysNobody(t *testing.T) {
	o := newOrigin()
	s := newTestServer(t, o, Limits{})
	frozen, healthy := s.connect(t, "frozen"), s.connect(t, "healthy")
	behind, current := synced(t, o, frozen), synced(t, o, healthy)

	frozen.reading.Lock()
	for i := range 2000 {
		name := fmt.Sprint(i % 10)
		o.set(name, thing(name, noise(2000), i, true))
		// Objects that come and go must leave nothing behind either.
		o.set(fmt.Sprint("brief", i), thing(fmt.Sprint("brief", i), "x", i, true))
		o.set(fmt.Sprint("brief", i), nil)
	}
	eventually(t, func() error { return current.matches(o, 1) })
	stats, before := s.Session("frozen").Stats(), frozen.bytes.Load()
	frozen.reading.Unlock()
	if stats.Backlog == 0 || stats.Backlog > 12 || stats.Lag == 0 {
		t.Errorf("the frozen node has %+v, want a backlog of about its ten objects", stats)
	}
	eventually(t, func() error { return behind.matches(o, 1) })
	if cost := frozen.bytes.Load() - before; cost > 100_000 {
		t.Errorf("catching up on 4 MB of changes to 20 kB of objects took %d bytes", cost)
	}
}

func TestHoldKeepsTheCopyButNotAgainstDeletion(t *testing.T) {
	o := newOrigin()
	for _, name := range []string{"kept", "terminating", "replaced", "deleted"} {
		o.set(name, thing(name, "good", 1, true))
	}
	s := newTestServer(t, o, Limits{})
	c := s.connect(t, "n")
	held := synced(t, o, c)
	hold := func() {
		o.set("kept", Hold{UID: "uid-kept"}.Object(keyOf("kept")))
		o.set("terminating", Hold{"uid-terminating", "2030-01-01T00:00:00Z", 30}.Object(keyOf("terminating")))
		o.set("replaced", Hold{UID: "another"}.Object(keyOf("replaced")))
		o.set("deleted", Hold{UID: "uid-deleted"}.Object(keyOf("deleted")))
		o.set("deleted", nil)
		o.set("never", Hold{UID: "uid-never"}.Object(keyOf("never")))
	}
	check := func(syncs int) {
		t.Helper()
		eventually(t, func() error {
			items, got, _ := held.state()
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
		o.set(name, thing(name, "mended", 2, true))
	}
	eventually(t, func() error { return held.matches(o, 2) })
}

func TestDeltaThatDoesNotFitBringsTheWholeObject(t *testing.T) {
	o, body := newOrigin(), noise(2000)
	first := thing("a", body, 1, true)
	o.set("a", first)
	s := newTestServer(t, o, Limits{})
	// The tag is right and the bytes are not, as after a fault in the node's memory.
	held := &copyOf{}
	s.connect(t, "n").Subscribe(SubscribeOptions{Query: things, Sink: held, Items: []Item{{keyOf("a"), thing("a", noise(2000), 1, true).data, first.tag()}}})
	eventually(t, func() error {
		if _, syncs, _ := held.state(); syncs == 0 {
			return errors.New("not synced")
		}
		return nil
	})
	o.set("a", thing("a", body+"!", 2, true))
	eventually(t, func() error { return held.matches(o, 2) })
}

func TestRefusalsReachTheSink(t *testing.T) {
	o := newOrigin()
	o.refuse = apierrors.NewForbidden(things.Resource.GroupResource(), "", errors.New("no"))
	s := newTestServer(t, o, Limits{Subscriptions: 1})
	c, held := s.connect(t, "n"), &copyOf{}
	failed := func(sink *copyOf, is func(error) bool) {
		t.Helper()
		eventually(t, func() error {
			if _, _, failures := sink.state(); len(failures) == 0 || !is(failures[0]) {
				return fmt.Errorf("the failures are %v", failures)
			}
			return nil
		})
	}
	first := c.Subscribe(SubscribeOptions{Query: things, Sink: held})
	failed(held, apierrors.IsForbidden)

	o.mu.Lock()
	o.refuse = nil
	o.mu.Unlock()
	first.Retry("")
	eventually(t, func() error { return held.matches(o, 1) })

	// Over the limit is transient: the client gets in by itself once there is room.
	second := &copyOf{}
	c.Subscribe(SubscribeOptions{Query: things, Sink: second})
	failed(second, apierrors.IsTooManyRequests)
	first.Close()
	eventually(t, func() error { return second.matches(o, 1) })
}

func TestNewestConnectionWins(t *testing.T) {
	s := newTestServer(t, newOrigin(), Limits{})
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
