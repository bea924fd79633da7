package store

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/watch"

	"edgeproxy.io/edgeproxy/internal/agent/disk"
	"edgeproxy.io/edgeproxy/internal/agent/versions"
)

// step is a change to what a collection serves.
type step struct {
	item    *Item
	removes bool
	// cluster is the version of the item or of its deletion, or 0 if that is not known.
	cluster uint64
}

func removalOf(item *Item, version uint64) step {
	if version <= item.ClusterVersion() {
		version = 0
	}
	return step{item, true, version}
}

// publishAll takes some steps, at most one for each object, and returns what to write to disk.
func (c *Collection) publishAll(steps []step) (ops []disk.Op) {
	// The cluster's changes come first and in its order, so that they keep their versions.
	rank := func(s step) int {
		switch {
		case c.progress.IsNews(s.cluster):
			return 0
		case s.cluster != 0:
			return 1
		default:
			return 2
		}
	}
	slices.SortStableFunc(steps, func(a, b step) int { return cmp.Or(rank(a)-rank(b), cmp.Compare(a.cluster, b.cluster)) })
	for _, s := range steps {
		if s.removes {
			c.remove(s.item, s.cluster)
			ops = append(ops, disk.Delete(c.bucket, s.item.Key.String()))
		} else {
			c.publish(s.item)
			ops = append(ops, c.itemOp(s.item))
		}
	}
	return ops
}

// publish gives a served copy its version, and tells the watchers.
func (c *Collection) publish(item *Item) {
	old := c.items[item.Key]
	if old != nil && old.sameAs(item) {
		item.Version, item.since = old.Version, old.since // only its tag is new
		c.setServed(item.Key, item)
		return
	}
	if old != nil && old.UID() != item.UID() {
		c.remove(old, 0)
		old = nil
	}

	cluster, floor := item.ClusterVersion(), c.version
	if !c.complete {
		floor = c.predecessorVersion // nobody has seen a version of this collection
	}
	servedBefore := c.complete && old != nil && old.ClusterVersion() == cluster
	differsFromLive := c.differsFromLive(item)
	if differsFromLive {
		c.versions.NotLive(item.Key, cluster, item.Tag)
	}
	viewChanged := servedBefore || item.overlaid || differsFromLive
	item.Version, item.since = c.versions.Assign(item.Key, cluster, item.Tag, viewChanged, floor), c.versions.Now()
	c.setServed(item.Key, item)
	c.version = max(c.version, item.Version)
	event := Event{Type: watch.Modified, Item: item, previous: old, cluster: c.progress.Take(cluster)}
	if old == nil {
		event.Type = watch.Added
	}
	c.record(event)
}

// remove takes an object away. cluster is the version of that change, or 0.
func (c *Collection) remove(old *Item, cluster uint64) {
	c.setServed(old.Key, nil)
	switch {
	case !c.complete:
		return
	case cluster == 0:
		c.version = c.versions.Next()
	default:
		c.version = c.versions.Assign(old.Key, cluster, versions.Untagged, false, c.version)
	}
	c.record(Event{Type: watch.Deleted, Item: old.at(c.version), previous: old, cluster: c.progress.Take(cluster)})
}
