package store

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"edgeproxy.io/edgeproxy/internal/agent/versions"
	"edgeproxy.io/edgeproxy/internal/wire/catchup"
)

const (
	// eventWait is how long a write's event may trail its response before the proxy is asked.
	eventWait = 25 * time.Millisecond
	// resubscribeWait lies between requests that reach the proxy ahead of the subscription.
	resubscribeWait = 500 * time.Millisecond
	// catchUpWait is how long a read waits for the link, as the API server gives a request.
	catchUpWait = time.Minute
)

// Proxy makes the requests of package catchup for one collection, as its reader.
type Proxy interface {
	// Reach returns the version that the subscription will announce. It fails with a
	// conflict if the proxy does not have the subscription.
	Reach(ctx context.Context, version uint64) (uint64, error)
	Replay(ctx context.Context, after, until uint64) ([]catchup.Event, error)
}

// errNotFollowing says that a collection cannot be brought up to date for now.
var errNotFollowing = errors.New("the collection does not follow the cluster")

// CatchUp waits until the collection has every write that the node has had acknowledged,
// and is not older than a version. If the cluster cannot be asked, the collection serves
// what it has. stale then says whether that is so although the collection follows the proxy.
func (c *Collection) CatchUp(ctx context.Context, proxy Proxy, version uint64) (stale bool, err error) {
	c.store.mu.Lock()
	writes := c.versions.Writes()
	// A raised version says nothing of how far the cluster is, and the client may have the
	// same number from the cluster. So the collection's own version does not count here.
	err = c.reach(ctx, proxy, versions.Writes{Version: max(writes.Version, version), Unversioned: writes.Unversioned})
	if err == nil && !c.ended() {
		c.versions.ClusterWasAt(c.progress.Reached(), writes)
		if version > c.version && version <= max(c.progress.Reached(), c.versions.Highest()) {
			c.version = c.versions.ForList(c.version, version)
			c.store.Disk.Write(c.headerOp())
		}
	}
	c.store.mu.Unlock()
	if apierrors.IsTooManyRequests(err) || apierrors.IsTimeout(err) || ctx.Err() != nil {
		return false, err
	}
	return err != nil && !errors.Is(err, errNotFollowing), c.await(ctx, version)
}

// reach waits until the collection has some writes, or is as new as the cluster was after
// the call. It needs the lock, and releases it meanwhile.
func (c *Collection) reach(ctx context.Context, proxy Proxy, writes versions.Writes) error {
	target, lacks := c.progress.Lacks(writes)
	if !lacks {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, catchUpWait)
	defer cancel()
	if target != 0 && c.waitFor(ctx, eventWait, func() bool { return c.progress.Reached() >= target }) {
		return nil
	}
	for ctx.Err() == nil {
		if !c.canAsk() {
			return errNotFollowing
		}
		syncs := c.progress.Syncs()
		resumed := func() bool { return c.progress.Syncs() != syncs }
		c.store.mu.Unlock()
		promised, err := proxy.Reach(ctx, target)
		c.store.mu.Lock()
		switch {
		case apierrors.IsConflict(err):
			c.waitFor(ctx, resubscribeWait, resumed)
		case err != nil && ctx.Err() == nil:
			return err
		case err == nil:
			c.waitFor(ctx, catchUpWait, func() bool { return c.progress.Reached() >= promised || resumed() })
			if c.progress.Reached() >= promised {
				c.progress.Has(writes)
				return nil
			}
		}
	}
	return apierrors.NewTimeoutError("the link is too busy: this node's copy has not caught up with the cluster", 1)
}

func (c *Collection) canAsk() bool { return !c.ended() && c.upToDate() && c.progress.Announced() }

// waitFor reports whether a condition comes true in time, while the collection follows the
// cluster. It needs the lock, and releases it meanwhile.
func (c *Collection) waitFor(ctx context.Context, limit time.Duration, done func() bool) bool {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for !done() && c.canAsk() && ctx.Err() == nil {
		wake := c.changed()
		c.store.mu.Unlock()
		select {
		case <-wake:
		case <-ctx.Done():
		}
		c.store.mu.Lock()
	}
	return done()
}
