package store

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"

	"edgeproxy.io/edgeproxy/internal/agent/limits"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// itemOverhead is roughly what an object takes besides its JSON.
const itemOverhead = 256

// holdings are one owner's collections, and what they take. store.mu guards them.
type holdings struct {
	owner        string
	isNode       bool
	collections  map[*Collection]bool
	bytes        int // the sum of Collection.upstreamBytes
	historyBytes int
	subscribes   *rate.Limiter
}

func (s *Store) holdingsOf(owner string) *holdings {
	if s.holdings[owner] == nil {
		s.holdings[owner] = &holdings{
			owner: owner, isNode: owner == s.Node.Owner, collections: map[*Collection]bool{},
			subscribes: rate.NewLimiter(limits.SubscribesPerSecond, limits.MaxCollections),
		}
	}
	return s.holdings[owner]
}

// sweepHoldings forgets the owners that hold nothing and have their whole burst again.
func (s *Store) sweepHoldings() {
	maps.DeleteFunc(s.holdings, func(_ string, h *holdings) bool {
		return len(h.collections) == 0 && h.subscribes.Tokens() >= limits.MaxCollections
	})
}

func sizeOf(item transport.Item) int { return itemOverhead + len(item.JSON) }

func (c *Collection) addBytes(n int) {
	c.upstreamBytes += n
	c.holdings.bytes += n
}

// unread reports whether a collection may give way. kubelet's pods never do: the
// local layer and all that is kept for pods rest on them.
func (c *Collection) unread() bool { return c.readers == 0 && !c.isOwnPods() }

// leastWanted returns the one of an owner's collections that gives way first, or nil.
// One that has only just been read comes last, since a watch may follow its list.
// Otherwise the newest goes, because a pod cannot start without what it read first.
func (h *holdings) leastWanted(eligible func(*Collection) bool) *Collection {
	return greatest(maps.Keys(h.collections), eligible, func(a, b *Collection) int {
		return cmp.Or(cmp.Compare(min(a.idle, 1), min(b.idle, 1)), cmp.Compare(a.created, b.created))
	})
}

func greatest[T any](all iter.Seq[*T], eligible func(*T) bool, compare func(a, b *T) int) (found *T) {
	for candidate := range all {
		if eligible(candidate) && (found == nil || compare(candidate, found) > 0) {
			found = candidate
		}
	}
	return found
}

func tooMany(format string, args ...any) error {
	return apierrors.NewTooManyRequests(fmt.Sprintf(format, args...), 1)
}

// admit makes room for a reader whose collection needs a new subscription, or has yet
// to be made if it is nil.
func (s *Store) admit(h *holdings, c *Collection) error {
	if !h.isNode && !h.subscribes.Allow() {
		s.Limits.Reached(limits.Subscribes, h.owner)
		return tooMany("this caller lists or watches more than %d new selections a second", limits.SubscribesPerSecond)
	}
	if c == nil && !h.isNode && len(h.collections) >= limits.MaxCollections {
		s.Limits.Reached(limits.Subscriptions, h.owner)
		victim := h.leastWanted((*Collection).unread)
		if victim == nil {
			return tooMany("this caller has reached its limit of %d subscriptions on this node", limits.MaxCollections)
		}
		victim.drop(context.Canceled)
	}
	return s.makeRoomOnLink(h)
}

// enforceBytes follows an update that made a collection grow. The owner's unread
// collections give way, the largest first, and then the largest of the others.
func (c *Collection) enforceBytes() {
	s, h := c.store, c.holdings
	if h.isNode || h.bytes <= s.CallerBytes {
		return
	}
	s.Limits.Reached(limits.Bytes, h.owner)
	bySize := slices.SortedFunc(maps.Keys(h.collections), func(a, b *Collection) int { return cmp.Compare(b.upstreamBytes, a.upstreamBytes) })
	// Small ones free next to nothing, and a pod may need them to start.
	small := s.CallerBytes / 4 / limits.MaxCollections
	for _, other := range bySize {
		if h.bytes > s.CallerBytes && other != c && other.unread() && other.upstreamBytes > small {
			other.drop(context.Canceled)
		}
	}
	for _, other := range bySize {
		if h.bytes > s.CallerBytes && !other.ended() {
			other.bar()
		}
	}
}

// bar drops a collection that is too large. An empty one takes its place for the
// linger, or each retry of its reader would download as much again.
func (c *Collection) bar() {
	cause := tooMany("this selection of %s takes its caller past the %s that the agent holds for one; select less, or raise the agent's --caller-limit",
		c.key.Query.Resource.GroupResource(), resource.NewQuantity(int64(c.store.CallerBytes), resource.BinarySI))
	c.drop(cause)
	next := c.store.newCollection(c.key)
	next.failure, next.barred = cause, true
}
