package store

import (
	"cmp"
	"context"
	"maps"

	"edgeproxy.io/edgeproxy/internal/agent/limits"
)

// The proxy allows a node only so many subscriptions, and pods only a part of them.
// When they run out, one that nobody reads gives way. Failing that, a pod that has
// many loses one to a caller that has fewer.

// fewSubscriptions is how many a pod keeps even if the node needs more than its reserved part.
const fewSubscriptions = 8

// streaming reports whether the collection counts towards the proxy's limit.
func (c *Collection) streaming() bool { return c.subscription != nil && !c.refused() }

// usage is how the link's subscriptions are taken at one moment.
type usage struct {
	byOwner            map[*holdings]int
	all, pods          int
	maxAll, maxForPods int
}

func (s *Store) usage() *usage {
	u := &usage{byOwner: map[*holdings]int{}}
	u.maxAll, u.maxForPods = s.Link.SubscriptionLimits()
	for _, c := range s.collections {
		if c.streaming() {
			u.add(c.holdings, 1)
		}
	}
	return u
}

func (u *usage) add(h *holdings, n int) {
	u.byOwner[h] += n
	u.all += n
	if !h.isNode {
		u.pods += n
	}
}

func (u *usage) podsFull() bool { return u.pods >= u.maxForPods }

func (u *usage) hasRoom(h *holdings) bool { return u.all < u.maxAll && (h.isNode || !u.podsFull()) }

func (u *usage) withinLimits() bool { return u.all <= u.maxAll && u.pods <= u.maxForPods }

// largest returns the eligible owner with the most subscriptions, and the node only if no other is.
func (u *usage) largest(eligible func(*holdings) bool) *holdings {
	rank := func(h *holdings) int {
		if h.isNode {
			return 0
		}
		return u.byOwner[h]
	}
	return greatest(maps.Keys(u.byOwner), eligible, func(a, b *holdings) int { return cmp.Compare(rank(a), rank(b)) })
}

// makeRoomOnLink frees a subscription for an owner if none is left. The node may
// try even if that fails, so that the proxy counts the refusal.
func (s *Store) makeRoomOnLink(h *holdings) error {
	if _, forPods := s.Link.SubscriptionLimits(); len(s.collections) < forPods {
		return nil
	}
	u := s.usage()
	for !u.hasRoom(h) {
		if !u.freeUnread(u.yieldsTo(h)) && !s.freeRead(u, h) {
			if h.isNode {
				return nil
			}
			s.Limits.Reached(limits.Subscriptions, h.owner)
			return tooMany("this node has reached its limit of %d subscriptions, of which pods may have %d", u.maxAll, u.maxForPods)
		}
	}
	return nil
}

// fitLink follows a connect. Readers may have resumed any number of stored collections
// without a link, and this proxy may allow fewer than the last.
func (s *Store) fitLink() {
	u := s.usage()
	for !u.withinLimits() {
		// With too many of the pods' alone, ending the node's would not help.
		if !u.freeUnread(func(h *holdings) bool { return !h.isNode || u.all > u.maxAll }) {
			return
		}
	}
}

// foundNoRoom deals with the proxy's refusal in c.failure. Its readers wait for a few of
// the link's retries if there should be room by then: the end of one caller's
// subscription may reach the proxy after the start of another's.
func (c *Collection) foundNoRoom() {
	const patience = 3
	if c.unread() {
		c.giveWay()
		return
	}
	u := c.store.usage()
	within := u.withinLimits()
	// A proxy of an earlier release does not say its limit, which may be below the default.
	freed := u.freeUnread(u.yieldsTo(c.holdings)) || !within && c.store.freeRead(u, c.holdings)
	c.crowdedOut++
	if (within || freed) && c.crowdedOut <= patience && !c.complete {
		c.failure = nil
	}
}

// yieldsTo says whose unread subscriptions an owner may take: any but the node's reserved ones.
func (u *usage) yieldsTo(wanting *holdings) func(*holdings) bool {
	nodeHasSpare := !u.podsFull() && u.all-u.pods > u.maxAll-u.maxForPods
	return func(h *holdings) bool { return !h.isNode || wanting.isNode || nodeHasSpare }
}

// freeUnread ends a subscription that nobody reads. Its objects stay for an outage.
func (u *usage) freeUnread(eligible func(*holdings) bool) (freed bool) {
	unread := func(c *Collection) bool { return c.streaming() && c.unread() }
	loser := u.largest(func(h *holdings) bool { return eligible(h) && h.leastWanted(unread) != nil })
	if loser == nil {
		return false
	}
	loser.leastWanted(unread).giveWay()
	u.add(loser, -1)
	return true
}

func (c *Collection) giveWay() {
	if c.complete {
		c.sleep()
	} else {
		c.drop(context.Canceled)
	}
}

// freeRead ends a subscription, and with it the watches, of the pod that has the most.
func (s *Store) freeRead(u *usage, wanting *holdings) (freed bool) {
	keeps := u.byOwner[wanting] + 1
	if wanting.isNode {
		keeps = min(keeps, fewSubscriptions)
	}
	loser := u.largest(func(h *holdings) bool { return !h.isNode && u.byOwner[h] > keeps })
	if loser == nil {
		return false
	}
	s.Limits.Reached(limits.Subscriptions, loser.owner)
	loser.leastWanted((*Collection).streaming).drop(tooMany("this node has run out of subscriptions, and this caller had the most"))
	u.add(loser, -1)
	return true
}
