package store

import (
	"cmp"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"edgeproxy.io/edgeproxy/internal/agent/disk"
	"edgeproxy.io/edgeproxy/internal/agent/versions"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// sink is a collection as a transport.Sink, whose methods are not for readers.
type sink struct{ *Collection }

func (c sink) Failed(err error) {
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	if c.ended() {
		return
	}
	c.store.Log.Debug("a subscription failed", "resource", c.key.Query.Resource.Resource, "error", err)
	c.failure = err
	switch {
	case transport.Transient(err):
	case apierrors.IsUnauthorized(err):
		// Tokens expire routinely, so the objects stay for a reader with a newer one.
		c.store.Tokens.ForgetIdentity(c.subscribedToken)
		if c.newestToken != c.subscribedToken {
			c.subscribe(c.newestToken)
		}
	default:
		c.withdraw(err)
		if apierrors.IsForbidden(err) {
			c.store.responses.Recheck(c.key.Owner, c.key.Query.Resource)
		}
	}
	c.notify()
}

func (c sink) Update(u transport.Update) {
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	if c.ended() {
		return
	}
	defer c.notify()
	// In the cluster's order, so that as many as possible keep their versions.
	slices.SortStableFunc(u.Items, func(a, b transport.Item) int {
		return cmp.Compare(orderOf(a), orderOf(b))
	})
	c.supersedeResponses(u)
	ops := make([]disk.Op, 0, len(u.Items)+2)
	for _, next := range u.Items {
		old := c.items[next.Key]
		ops = append(ops, c.apply(old, next))
		if old != nil && c.key.Query.Resource.Resource == "secrets" {
			ops = append(ops, disk.Erase())
		}
	}
	c.position, c.failure = u.Position, nil
	if u.Synced {
		c.synced(u.Kind)
	}
	// A new position alone is not worth a write to a flash disk.
	if len(u.Items) > 0 || !c.syncedSinceStart {
		c.store.Disk.Write(append(ops, c.headerOp())...)
	}
	c.syncedSinceStart = c.syncedSinceStart || u.Synced
}

// orderOf puts deletions last: they have no version, and 0 - 1 wraps around.
func orderOf(item transport.Item) uint64 { return clusterVersion(item.JSON) - 1 }

func (c *Collection) apply(old *Item, next transport.Item) disk.Op {
	if next.JSON == nil {
		c.remove(old)
		return disk.Delete(c.bucket, next.Key.String())
	}
	item := &Item{Item: next}
	if old != nil && slices.Equal(old.JSON, next.JSON) {
		item.Version = old.Version // only its tag is new
		c.items[next.Key] = item
		return c.itemOp(item)
	}
	if old != nil && old.UID() != item.UID() {
		c.remove(old)
		old = nil
	}

	cluster, floor := clusterVersion(next.JSON), c.version
	if !c.complete {
		floor = c.predecessorVersion // nobody has seen a version of this collection
	}
	viewChanged := c.complete && old != nil && clusterVersion(old.JSON) == cluster || c.differsFromLive(item)
	item.Version = c.versions.Assign(next.Key, cluster, next.Tag, viewChanged, floor)
	c.items[next.Key], c.version = item, max(c.version, item.Version)
	if old == nil {
		c.record(Event{watch.Added, item, nil})
	} else {
		c.record(Event{watch.Modified, item, old})
	}
	return c.itemOp(item)
}

func (c *Collection) remove(old *Item) {
	if old == nil {
		return
	}
	delete(c.items, old.Key)
	if c.complete {
		c.version = c.versions.Next()
		c.record(Event{watch.Deleted, old.at(c.version), old})
	}
}

func (c *Collection) synced(kind string) {
	if !c.syncedSinceStart {
		// Clients may hold versions from before the agent started, or from an earlier
		// collection for this query. What happened after those is not in the history.
		c.version = max(c.version, c.position.Version(transport.SourceOf(c.key.Query.Resource)), versions.Stale+1)
		if !c.complete {
			c.version = max(c.version, c.versions.Highest())
			c.trimmed, c.listed = c.version, true
		}
		c.versions.Observe(c.version)
		c.floor = c.version
	}
	c.kind, c.complete = kind, true
}
