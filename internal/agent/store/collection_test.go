package store

import (
	"context"
	"errors"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"pgregory.net/rapid"

	"edgeproxy.io/edgeproxy/internal/agent/versions"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

func TestNeverSyncedIsAnErrorNotAnEmptyList(t *testing.T) {
	b := newBench(t)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := b.Acquire(ctx, node, things); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v, want it to wait for the sync", err)
	}
	// Half a first sync is no better, nor after a restart.
	change(b.collections[collectionKey{node.Owner, things}], item("a", "x", 10))
	b.LinkChanged(transport.ErrOffline)
	for _, b := range []*bench{b, b.restart()} {
		if _, err := b.Acquire(t.Context(), node, things); !apierrors.IsServiceUnavailable(err) {
			t.Errorf("got %v, want 503", err)
		}
		if _, err := b.Find(node.Owner, things.Resource, key("b")); !errors.Is(err, ErrUnknown) {
			t.Errorf("a get gave %v", err)
		}
	}
}

func TestVersionsRiseAndTranslateBack(t *testing.T) {
	b := newBench(t)
	c := b.sync(node, things, 20, item("a", "x", 10), item("b", "x", 15))
	b.expectList(c, 0, "20: a@10 b@15")
	translates := func(name string, local, want uint64) {
		t.Helper()
		if got := b.ClusterVersion(things.Resource.GroupResource(), key(name), local); got != want {
			t.Errorf("%s@%d translates to %d, want %d", name, local, got, want)
		}
	}

	change(c, item("a", "another view", 10))
	b.expectEvents(c, 20, "MODIFIED a@21")
	translates("a", 21, 10)
	translates("a", 10, versions.Stale) // that copy may lack what the view now has
	if got := b.LocalVersion(things.Resource.GroupResource(), key("a"), 10); got != 21 {
		t.Errorf("a live read shows version %d after watchers saw 21", got)
	}

	// The cluster now uses 21 itself. A client with the local 21 has not seen that.
	change(c, item("a", "y", 21))
	translates("a", 22, 21)
	translates("a", 21, 10)

	// A change that is late keeps the version that a live response gave it valid.
	change(c, item("b", "y", 18))
	translates("b", 23, 18)
	translates("b", 18, 18)

	b = b.restart()
	translates("a", 22, 21)
	translates("a", 21, versions.Stale)
	translates("b", 18, 18)
	c = b.sync(node, things, 30, item("a", "z", 30))
	b.expectList(c, 0, "30: a@30 b@23")
	translates("a", 30, 30)
}

func TestHistory(t *testing.T) {
	b := newBench(t)
	c := b.sync(node, things, 20, item("a", "x", 10), item("b", "x", 15))
	change(c, deletion("b"), item("c", "x", 32), item("a#2", "x", 31))
	b.expectEvents(c, 20, "DELETED a@21, ADDED a@31, ADDED c@32, DELETED b@33")
	b.expectList(c, 0, "33: a@31 c@32")
	b.expectList(c, 31, "31: a@31 b@15")
	b.expectList(c, 20, "20: a@10 b@15")
	for version, gone := range map[uint64]bool{19: true, 20: false, 33: false, 34: true} {
		if err := b.watchFrom(c, version); apierrors.IsResourceExpired(err) != gone {
			t.Errorf("resuming from %d gave %v", version, err)
		}
	}

	c.events[0].at = c.events[0].at.Add(-historyAge)
	b.sweep(0)
	if _, _, _, err := c.Events(20); !apierrors.IsResourceExpired(err) {
		t.Errorf("a watcher behind the history got %v", err)
	}

	// After a restart the history is gone, and the disk may be behind what a client saw.
	b = b.restart()
	c, err := b.Acquire(t.Context(), node, things)
	check(t, err)
	if err := b.watchFrom(c, 33); !apierrors.IsResourceExpired(err) {
		t.Errorf("resuming after a restart gave %v", err)
	}
	b.expectList(c, 0, "33: a@31 c@32")
}

// Whatever versions the cluster uses, a watcher from any version ends up with the
// list, and sees versions only rise.
func TestEventsReplayToTheList(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		b := newBench(t)
		defer func() { _ = b.file.Close() }()
		c := b.sync(node, things, 5)
		seenVersions := []uint64{5}
		for range rapid.IntRange(1, 20).Draw(r, "changes") {
			name := rapid.SampledFrom([]string{"a", "a#2", "b"}).Draw(r, "name")
			if rapid.IntRange(0, 3).Draw(r, "delete") == 0 {
				change(c, deletion(name[:1]))
			} else {
				change(c, item(name, rapid.SampledFrom([]string{"x", "yy"}).Draw(r, "content"), rapid.Uint64Range(2, 30).Draw(r, "version")))
			}
			seenVersions = append(seenVersions, c.version)
		}
		last := rapid.SampledFrom(seenVersions).Draw(r, "from")
		items, _, err := c.List(last)
		events, _, _, err2 := c.Events(last)
		if err != nil || err2 != nil {
			r.Fatal(err, err2)
		}
		seen := map[string]*Item{}
		for _, i := range items {
			seen[i.Key.Name] = i
		}
		for _, e := range events {
			if e.Item.Version <= last || (seen[e.Item.Key.Name] == nil) != (e.Type == "ADDED") {
				r.Fatalf("%s of %s after version %d", e.Type, describe([]*Item{e.Item}), last)
			}
			if last, seen[e.Item.Key.Name] = e.Item.Version, e.Item; e.Type == "DELETED" {
				delete(seen, e.Item.Key.Name)
			}
		}
		items, _, _ = c.List(0)
		for _, i := range items {
			if got := seen[i.Key.Name]; got == nil || string(got.Served()) != string(i.Served()) || len(seen) != len(items) {
				r.Fatalf("the watcher has %v, and the list %s", seen, describe(items))
			}
		}
	})
}

func TestOwnersAreKeptApart(t *testing.T) {
	b := newBench(t)
	b.sync(node, things, 20, item("a", "x", 10))
	b.LinkChanged(transport.ErrOffline)
	if _, err := b.Acquire(t.Context(), pod, things); err == nil {
		t.Error("a pod got the node's collection")
	}
	if _, err := b.Find(pod.Owner, things.Resource, key("a")); !errors.Is(err, ErrUnknown) {
		t.Errorf("a pod's get gave %v", err)
	}
	if _, err := b.Find(node.Owner, things.Resource, key("b")); !apierrors.IsNotFound(err) {
		t.Errorf("the node's get of a missing object gave %v", err)
	}
}

// The cluster uses the numbers again that a change of view took, but no collection does.
func TestVersionRaisedInAnotherCollectionDoesNotResume(t *testing.T) {
	b := newBench(t)
	all, one := b.sync(node, things, 20, item("a", "x", 10), item("b", "x", 15)), b.sync(node, named("things", "c"), 20)
	change(all, item("a", "another view", 10), item("b", "another view", 15))
	b.expectEvents(all, 20, "MODIFIED a@21, MODIFIED b@22")
	change(one, item("c", "x", 21))
	change(one, item("c", "y", 24))
	b.expectEvents(one, 20, "ADDED c@23, MODIFIED c@24")
	live := b.RecordLive(things.Resource, key("d"), 25, nil, "", 0)
	for version, gone := range map[uint64]bool{20: false, 21: true, 22: true, 23: false, 24: false, live: false} {
		if err := b.watchFrom(one, version); apierrors.IsResourceExpired(err) != gone {
			t.Errorf("resuming from %d gave %v", version, err)
		}
	}
}
