package api

import (
	"context"
	"fmt"
	"sync"

	"golang.org/x/sync/semaphore"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"edgeproxy.io/edgeproxy/internal/agent/limits"
)

// admission bounds the requests of each caller but the node. A request holds a body
// only while it has a seat, and waits for one only behind its own caller's.
type admission struct {
	limits *limits.Reporter

	mu      sync.Mutex
	callers map[string]*seats // those with an open request
}

// seats are one caller's. Lists from the store have their own, so that they do not wait for the link.
type seats struct {
	caller                    string
	open                      int // guarded by admission.mu
	forwarded, lists, streams *semaphore.Weighted
}

// open counts a request until close is called.
func (a *admission) open(caller string) (*seats, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.callers[caller] == nil {
		a.callers[caller] = &seats{
			caller: caller, forwarded: semaphore.NewWeighted(limits.MaxForwarded), lists: semaphore.NewWeighted(limits.MaxLists),
			streams: semaphore.NewWeighted(limits.MaxStreams),
		}
	}
	s := a.callers[caller]
	if s.open >= limits.MaxOpenRequests {
		a.limits.Reached(limits.Requests, caller)
		return nil, apierrors.NewTooManyRequests(fmt.Sprintf("this caller has reached its limit of %d open requests and watches on this node", limits.MaxOpenRequests), 1)
	}
	s.open++
	return s, nil
}

func (a *admission) close(s *seats) {
	if s == nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	s.open--
	if s.open == 0 {
		delete(a.callers, s.caller)
	}
}

// toForward waits for a seat from which to use the link. leave may be called more
// than once. The node's seats are nil, and never make it wait.
func (s *seats) toForward(ctx context.Context) (leave func(), err error) {
	if s == nil {
		return func() {}, nil
	}
	return sit(ctx, s.forwarded)
}

// toList is toForward for encoding a collection.
func (s *seats) toList(ctx context.Context) (leave func(), err error) {
	if s == nil {
		return func() {}, nil
	}
	return sit(ctx, s.lists)
}

func sit(ctx context.Context, pool *semaphore.Weighted) (leave func(), err error) {
	if err := pool.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	return sync.OnceFunc(func() { pool.Release(1) }), nil
}
