package access

import (
	"context"
	"sync"
)

// slots bounds the reviews that are under way, so that no caller can take them all.
//
// A review takes a slot in each share that it belongs to, the narrowest first. So
// few of one caller's reviews ever queue where others do, however many it has.
type slots struct {
	limits limits

	mu     sync.Mutex
	shares map[shareKey]*share // those in use
}

// limits give a node perNode slots, and its pods as many. One pod may take half
// of those, and all pods together half of total.
type limits struct{ total, perNode int }

type shareKind int

const (
	onePod shareKind = iota
	podsOfOneNode
	allPods
	oneNode
	everyone
)

type shareKey struct {
	kind   shareKind
	caller Caller
}

type share struct {
	taken chan struct{} // a semaphore
	users int           // who have a slot or wait for one; guarded by slots.mu
}

func newSlots(total, perNode int) *slots {
	return &slots{limits: limits{total, perNode}, shares: map[shareKey]*share{}}
}

func (s limits) size(kind shareKind) int {
	switch kind {
	case onePod:
		return max(s.perNode/2, 1)
	case podsOfOneNode, oneNode:
		return s.perNode
	case allPods:
		return s.total / 2
	default:
		return s.total
	}
}

// sharesOf returns a caller's shares, the narrowest first.
func sharesOf(caller Caller) []shareKey {
	if caller.Token == "" {
		return []shareKey{{oneNode, caller}, {kind: everyone}}
	}
	return []shareKey{{onePod, caller}, {podsOfOneNode, Caller{Node: caller.Node}}, {kind: allPods}, {kind: everyone}}
}

// acquire waits for a slot until ctx ends.
func (s *slots) acquire(ctx context.Context, caller Caller) (release func(), err error) {
	keys, taken := sharesOf(caller), 0
	release = func() {
		for _, key := range keys[:taken] {
			s.leave(key, true)
		}
	}
	for _, key := range keys {
		select {
		case s.join(key).taken <- struct{}{}:
			taken++
		case <-ctx.Done():
			s.leave(key, false)
		}
		if ctx.Err() != nil {
			release()
			return nil, context.Cause(ctx)
		}
	}
	return release, nil
}

func (s *slots) join(key shareKey) *share {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.shares[key] == nil {
		s.shares[key] = &share{taken: make(chan struct{}, s.limits.size(key.kind))}
	}
	s.shares[key].users++
	return s.shares[key]
}

func (s *slots) leave(key shareKey, hasSlot bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	share := s.shares[key]
	if hasSlot {
		<-share.taken
	}
	share.users--
	if share.users == 0 {
		delete(s.shares, key)
	}
}
