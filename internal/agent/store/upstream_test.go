package store

import (
	"reflect"
	"slices"
	"testing"

	"edgeproxy.io/edgeproxy/internal/agent/disk"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

func (b *bench) copiesOf(name string) int {
	copies := map[*byte]bool{}
	for _, c := range b.collections {
		copies[&c.items[key(name)].JSON[0]] = true
	}
	return len(copies)
}

func TestCollectionsShareStoredObjects(t *testing.T) {
	b := newBench(t)
	b.sync(node, things, 10, item("a", "x", 5))
	b.sync(pod, things, 10, item("a", "x", 5))
	// This one has the object under a raised version, so its record differs.
	raised := b.sync(node, transport.Query{Resource: things.Resource, LabelSelector: "a=b"}, 10)
	change(raised, item("a", "x", 5))
	b.expectList(raised, 0, "11: a@11")

	b = b.restart()
	if got := b.copiesOf("a"); len(b.collections) != 3 || got != 1 {
		t.Errorf("%d collections have %d copies", len(b.collections), got)
	}
	if received := b.Intern(item("a", "x", 5).JSON); &received[0] != &b.FindAny(things.Resource, key("a")).JSON[0] {
		t.Error("an object from the link does not share the stored copy")
	}
}

func TestWhatIsServedAsItCameHasOneEntry(t *testing.T) {
	b := newBench(t)
	c := b.sync(node, things, 10, item("a", "x", 5), item("b", "x", 6), item("c", "x", 7), item("d", "x", 8))
	change(c, item("a", "x", 5), item("b#2", "y", 11), deletion("c"), deletion("unknown"))
	if got := len(c.upstreamKeys()); got != 3 || len(c.unserved) != 0 {
		t.Errorf("upstream has %d objects, and %d entries of its own", got, len(c.unserved))
	}
}

type recordingDisk struct{ ops []disk.Op }

func (d *recordingDisk) Write(ops ...disk.Op) { d.ops = append(d.ops, ops...) }

func TestOnlyAFirstSyncMayBeCommittedInParts(t *testing.T) {
	b, written := newBench(t), &recordingDisk{}
	b.Disk = written
	c := b.newCollection(collectionKey{node.Owner, things})
	filling := func() bool {
		return slices.ContainsFunc(written.ops, func(op disk.Op) bool { return reflect.DeepEqual(op, c.fillingOp()) })
	}
	change(c, item("a", "x", 5))
	if !filling() {
		t.Error("a first sync has to be committed whole")
	}
	b.sync(node, things, 10, item("b", "x", 6))
	if filling() {
		t.Error("the parts of a first sync stand under a complete header")
	}
	change(c, item("a", "y", 11))
	if filling() {
		t.Error("a complete collection may be committed in parts")
	}
}

// An object can be on disk under a header from before it came; see fillingOp.
func TestVersionsRiseAboveAPartOfAFirstSync(t *testing.T) {
	b := newBench(t)
	c := b.newCollection(collectionKey{node.Owner, things})
	earlier := c.header()
	change(c, item("a", "x", 50))
	b.file.Write(disk.Put(c.bucket, headerKey, earlier))

	b = b.restart()
	if _, err := b.Acquire(t.Context(), node, things); err == nil {
		t.Error("a part of a first sync was served")
	}
	b.expectList(b.sync(node, things, 20), 0, "50: a@50")
}
