package store

import (
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/internal/agent/disk"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// sink is a collection as a transport.Sink, whose methods are not for readers.
type sink struct{ *Collection }

func (c sink) Failed(err error) {
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	if c.ended() || c.retained.dormant {
		return
	}
	c.store.Log.Debug("a subscription failed", "resource", c.key.Query.Resource.Resource, "error", err)
	c.failure = err
	switch {
	case transport.OutOfSubscriptions(err):
		c.foundNoRoom()
	case transport.Transient(err):
	case apierrors.IsUnauthorized(err):
		c.unauthorized()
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
	if c.ended() || c.retained.dormant {
		return
	}
	defer c.notify()
	c.supersedeResponses(u)
	before := c.upstreamBytes
	if c.progress.Rewinds(u.Position.Version(transport.SourceOf(c.key.Query.Resource))) {
		c.forgetOrder()
	}
	ops := c.apply(u.Items, u.Deleted)
	c.progress.Commit(u)
	c.position, c.failure, c.crowdedOut = u.Position, nil, 0
	if !c.complete {
		ops = append(ops, c.fillingOp())
	}
	if u.Synced {
		c.synced(u.Kind)
	}
	if !u.Partial {
		c.settled = c.version
	}
	// A new position alone is not worth a write to a flash disk.
	if len(u.Items) > 0 || !c.syncedSinceStart {
		c.store.Disk.Write(append(ops, c.headerOp())...)
	}
	c.syncedSinceStart = c.syncedSinceStart || u.Synced
	if c.upstreamBytes > before {
		c.enforceBytes()
	}
}

// apply takes the proxy's changes, serves them, and returns what to write to disk.
func (c *Collection) apply(changes []transport.Item, deleted map[types.NamespacedName]uint64) (ops []disk.Op) {
	var keys, units []types.NamespacedName
	replaces := false
	for _, next := range changes {
		replaces = replaces || c.items.Contains(next.Key)
		keys, units = append(keys, next.Key), append(units, c.setUpstream(next)...)
	}
	if c.feedsLocal() {
		c.feedLocal(changes)
	}
	steps := c.changesIn(units)
	for _, next := range changes {
		if old := c.items[next.Key]; next.JSON == nil && old != nil {
			steps = append(steps, removalOf(old, deleted[next.Key]))
		}
	}
	ops = c.publishAll(steps)
	if replaces && c.key.Query.Resource.Resource == "secrets" {
		ops = append(ops, disk.Erase())
	}
	c.upstreamChanged(keys)
	return ops
}

func (c *Collection) synced(kind string) {
	if !c.syncedSinceStart {
		// Clients may hold versions from before the agent started, or from an earlier
		// collection for this query. What happened after those is not in the history.
		c.version = c.versions.ForFirstList(c.version, c.progress.Reached())
		if !c.complete {
			c.trimmed, c.listed = c.version, true
		}
		c.floor = c.version
	}
	c.kind, c.complete = kind, true
}
