package retention

import (
	"cmp"
	"slices"
)

// Claim is one thing's part of a budget.
type Claim[T any] struct {
	Thing T
	// Share is whom it counts against; see Readers.Share.
	Share string
	// Bytes is above 0.
	Bytes int
	// Order rises with the time of the first read.
	Order uint64
}

// Evict returns what must go to free excess bytes, or all claims if that is too
// little. It always takes from the largest share, so that a greedy reader cannot
// displace a modest one. Within that it takes what was first read last, since a
// pod cannot start without what it read at its start.
func Evict[T any](claims []Claim[T], excess int) (evicted []T) {
	type share struct {
		claims []Claim[T]
		bytes  int
	}
	var shares []*share
	byName := map[string]*share{}
	for _, claim := range claims {
		s := byName[claim.Share]
		if s == nil {
			s = &share{}
			byName[claim.Share], shares = s, append(shares, s)
		}
		s.claims, s.bytes = append(s.claims, claim), s.bytes+claim.Bytes
	}
	for _, s := range shares {
		slices.SortFunc(s.claims, func(a, b Claim[T]) int {
			return cmp.Or(cmp.Compare(a.Order, b.Order), cmp.Compare(a.Bytes, b.Bytes))
		})
	}
	for excess > 0 && len(evicted) < len(claims) {
		largest := slices.MaxFunc(shares, func(a, b *share) int { return cmp.Compare(a.bytes, b.bytes) })
		last := len(largest.claims) - 1
		victim := largest.claims[last]
		largest.claims = largest.claims[:last]
		largest.bytes, excess = largest.bytes-victim.Bytes, excess-victim.Bytes
		evicted = append(evicted, victim.Thing)
	}
	return evicted
}
