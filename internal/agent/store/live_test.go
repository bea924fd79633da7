package store

import (
	"math"
	"strconv"
	"testing"
	"time"

	"edgeproxy.io/edgeproxy/internal/agent/versions"
	"edgeproxy.io/edgeproxy/internal/wire/viewhash"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// show plays a live response with a filtered copy.
func (b *bench) show(i transport.Item, want uint64) {
	b.t.Helper()
	if got := b.RecordLive(things.Resource, i.Key, clusterVersion(i.JSON), i.JSON, viewhash.Of(i.JSON), math.MaxUint64); got != want {
		b.t.Errorf("%s is shown under version %d, want %d", i.JSON, got, want)
	}
}

func (b *bench) expectWrite(name string, local, cluster uint64, view string) {
	b.t.Helper()
	gotCluster, gotView := b.ClusterVersion(things.Resource.GroupResource(), key(name), local), b.ViewHash(things.Resource, key(name), local)
	if gotCluster != cluster || gotView != view {
		b.t.Errorf("a write from %s@%d goes out with %d and %q, want %d and %q", name, local, gotCluster, gotView, cluster, view)
	}
}

func TestLiveCopiesOutlastRestartsAndExpire(t *testing.T) {
	first, second := item("a", "x", 10), item("a", "another view", 10)
	b := newBench(t)
	b.show(first, 10)
	b = b.restart()
	b.expectWrite("a", 10, 10, viewhash.Of(first.JSON))
	b.show(first, 10)
	b.show(second, 11)

	b = b.restart()
	b.LinkChanged(nil)
	b.sweep(versions.DurableLinger)
	b.expectWrite("a", 10, versions.Stale, "")
	b.expectWrite("a", 11, 10, viewhash.Of(second.JSON))
	b.show(first, 12)

	b.sweep(versions.DurableLinger + time.Second)
	b.restart().expectWrite("a", 12, 12, "")
}

func TestOneChangeOfViewRaisesOnce(t *testing.T) {
	b := newBench(t)
	b.show(item("a", "x", 10), 10)
	c := b.sync(node, things, 20, item("a", "x", 10))
	b.expectList(c, 0, "20: a@10")

	// The collection hears of it first, and then a live read does.
	change(c, item("a", "yy", 10))
	b.show(item("a", "yy", 10), 21)
	b.show(item("a", "zzz", 10), 22)
	change(c, item("a", "zzz", 10))
	b.expectList(c, 0, "22: a@22")

	// The node was not sent version 30, whose only change was hidden.
	b.show(item("a", "zzz", 30), 30)
	change(c, item("a", "wider", 30))
	b.expectList(c, 0, "31: a@31")
	b.expectWrite("a", 31, 30, viewhash.Of(item("a", "wider", 30).JSON))
	if got := b.ClusterVersion(things.Resource.GroupResource(), key("a"), 30); got != versions.Stale {
		t.Errorf("the filtered copy translates to %d", got)
	}
}

func TestHarmlessCopiesDoNotDisplaceFilteredOnes(t *testing.T) {
	b := newBench(t)
	filtered := item("a", "x", 10)
	b.show(filtered, 10)
	for i := range 2 * versions.MaxLive {
		b.RecordLive(things.Resource, key(strconv.Itoa(i)), 5, nil, "", math.MaxUint64)
	}
	b.expectWrite("a", 10, 10, viewhash.Of(filtered.JSON))
	b.show(item("b", "x", 11), 11)
	if n := b.versions.Of(things.Resource.GroupResource()).LiveCopies(); n != versions.MaxLive {
		t.Errorf("%d copies are remembered", n)
	}
}
