package access

import (
	"container/list"
	"slices"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
)

// task is one recheck of a grant.
type task struct {
	grant *grant
	// standsFor are the grants that count as checked if this one is given as before.
	standsFor []*grant
}

// round is the rechecks of one caller that fell due together.
type round struct {
	grantee *grantee
	waiting []task
	// user is who a token's bearer was at identified. A token's rechecks run one at a time.
	user       *authenticationv1.UserInfo
	identified time.Time
}

// queue hands out rechecks within its limits, and lets the rounds take
// turns. It is guarded by Checker.mu.
type queue struct {
	limits
	ofPods, ofNodes list.List // of *round
	running         map[shareKey]int
	// paused lasts from a recheck that the API server failed until the next tick. The
	// next would fail too.
	paused bool
}

func newQueue(total, perNode int) *queue {
	return &queue{limits: limits{total, perNode}, running: map[shareKey]int{}}
}

func (q *queue) add(e *grantee, rechecks []task) {
	if len(rechecks) == 0 {
		return
	}
	for _, r := range rechecks {
		r.grant.queued = true
		for _, g := range r.standsFor {
			g.queued, g.vouched = true, true
		}
	}
	rounds := &q.ofNodes
	if e.caller.Token != "" {
		rounds = &q.ofPods
	}
	rounds.PushBack(&round{grantee: e, waiting: rechecks})
}

func (q *queue) full(key shareKey) bool { return q.running[key] >= q.size(key.kind) }

// take returns a recheck that may start, which needs a call of done, or a nil round.
func (q *queue) take() (*round, task) {
	if q.paused || q.full(shareKey{kind: everyone}) {
		return nil, task{}
	}
	if !q.full(shareKey{kind: allPods}) {
		if r, next := q.takeFrom(&q.ofPods); r != nil {
			return r, next
		}
	}
	return q.takeFrom(&q.ofNodes)
}

func (q *queue) takeFrom(rounds *list.List) (*round, task) {
	for element := rounds.Front(); element != nil; element = element.Next() {
		r := element.Value.(*round)
		keys := sharesOf(r.grantee.caller)
		if slices.ContainsFunc(keys, q.full) {
			continue
		}
		for _, key := range keys {
			q.running[key]++
		}
		next := r.waiting[0]
		r.waiting = r.waiting[1:]
		if len(r.waiting) == 0 {
			rounds.Remove(element)
		} else {
			rounds.MoveToBack(element)
		}
		return r, next
	}
	return nil, task{}
}

func (q *queue) done(r *round) {
	for _, key := range sharesOf(r.grantee.caller) {
		q.running[key]--
		if q.running[key] == 0 {
			delete(q.running, key)
		}
	}
}
