package store

import (
	"context"
	"sync"
	"time"

	"edgeproxy.io/edgeproxy/internal/agent/responses"
	"edgeproxy.io/edgeproxy/internal/agent/retention"
)

const (
	// retainedBudget bounds the collections that stay only because a living pod once read them.
	retainedBudget = 16 << 20
	// minRetainedBytes is the least that one of them counts for. It bounds their
	// number, as the proxy allows a node only so many subscriptions.
	minRetainedBytes = 32 << 10
)

// retained is what decides whether a collection outlives its linger.
type retained struct {
	readers retention.Readers
	// firstRead is 0 if that was before the agent started.
	firstRead responses.Moment
	verdict   retention.Verdict
	// pinned says that the collection has the only answer to a get that is needed.
	pinned bool
	// dormant says that the subscription was closed to spare the link.
	dormant bool
	// asleep is for how long the collection has been without a subscription.
	asleep time.Duration
}

// addReader records that a caller was given the collection.
func (c *Collection) addReader(caller Caller) {
	if caller.Token == "" {
		return
	}
	if c.retained.firstRead == 0 && len(c.retained.readers.Pods) == 0 {
		c.retained.firstRead = c.store.responses.Now()
	}
	if c.retained.readers.Add(caller.reader().PodUID) {
		c.store.Disk.Write(c.headerOp())
	}
}

// lingered reports whether the collection has been without a reader for the linger.
func (c *Collection) lingered() bool {
	return c.readers == 0 && c.idle > c.store.Linger && !c.isOwnPods()
}

// age lets elapsed pass, and finds out whether a lingered collection is needed.
func (c *Collection) age(elapsed time.Duration, needs *retention.Needs) {
	r := &c.retained
	if c.readers == 0 {
		c.idle += elapsed
	}
	if c.subscription == nil {
		r.asleep += elapsed
	}
	if needs.Settle(&r.readers, c.key.Owner) {
		c.store.Disk.Write(c.headerOp())
	}
	r.pinned = false
	r.verdict.Update(elapsed, c.store.Linger, func() bool {
		switch {
		case !c.lingered():
			return false // it stays anyway
		case c.key.Owner == c.store.Node.Owner:
			return needs.Query(c.key.Query)
		default:
			return c.complete && needs.Living(r.readers)
		}
	})
}

// staysSubscribed reports whether the collection will go on following the cluster.
func (c *Collection) staysSubscribed() bool {
	return !c.lingered() || c.retained.verdict.Needed() && retention.Confidential(c.key.Query.Resource)
}

// sweepLingered drops the lingered collections that are not needed or do not fit
// the budget, and maintains the rest. It returns how many did not fit.
func (s *Store) sweepLingered() (evicted int) {
	var claims []retention.Claim[*Collection]
	total, room := 0, sync.OnceValue(s.usage)
	for _, c := range s.collections {
		r := &c.retained
		if !c.lingered() {
			continue
		}
		if !r.verdict.Needed() && !r.pinned || c.barred {
			c.drop(context.Canceled)
			continue
		}
		c.maintain(room)
		if c.key.Owner != s.Node.Owner {
			claim := retention.Claim[*Collection]{Thing: c, Share: r.readers.Share(c.key.Owner), Bytes: max(c.upstreamBytes, minRetainedBytes), Order: uint64(r.firstRead)}
			claims, total = append(claims, claim), total+claim.Bytes
		}
	}
	if total <= retainedBudget {
		return 0
	}
	for _, c := range retention.Evict(claims, total-retainedBudget) {
		c.drop(context.Canceled)
		evicted++
	}
	return evicted
}

// maintain looks after a collection that stays without a reader. Secrets and
// ConfigMaps stay subscribed, so that withdrawn access removes them promptly. Any
// other would stream changes that nobody reads, so it only syncs now and then.
// Neither takes the room of another subscription.
func (c *Collection) maintain(room func() *usage) {
	confidential := retention.Confidential(c.key.Query.Resource)
	switch {
	case c.subscription == nil:
		due := confidential || c.retained.asleep >= responses.RecheckOthers
		if due && room().hasRoom(c.holdings) && c.subscribeForPods() {
			room().add(c.holdings, 1)
		}
	case c.refused() && c.subscribeForPods():
	case !confidential && (c.syncedSinceStart || c.refused()):
		c.sleep()
	}
}

// subscribeForPods subscribes with a token that has not been refused, if there is
// one. That of the last reader expires, but kubelet keeps its pod's fresh.
func (c *Collection) subscribeForPods() bool {
	token := c.store.Tokens.ForPods(c.key.Owner, c.retained.readers.Pods)
	if token == "" && !c.refused() {
		token = c.lastToken
	}
	missing := token == "" && c.key.Owner != c.store.Node.Owner
	if missing || c.refused() && token == c.subscribedToken {
		return false
	}
	c.subscribe(token)
	return true
}

// sleep makes the collection like one from the disk, which its next reader resumes.
func (c *Collection) sleep() {
	c.subscription.Close()
	c.subscription, c.failure, c.syncedSinceStart, c.renewal = nil, nil, false, renewal{}
	c.retained.dormant, c.retained.asleep = true, 0
}
