package enrol

import (
	"net"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/time/rate"
)

// Requests a second, and the bursts above that.
const (
	callerRate, callerBurst                   = 5, 20
	unauthenticatedRate, unauthenticatedBurst = 20, 100

	maxCallers = 4096
)

// limits bounds the work that enrolment puts on the API server. Callers with a
// token are unauthenticated until it has answered, so they also share one
// allowance, which nodes that renew do not depend on.
type limits struct {
	unauthenticated *rate.Limiter

	mu      sync.Mutex
	callers *lru.Cache[limitKey, *rate.Limiter]
}

type limitKey struct{ node, host string }

func newLimits() (*limits, error) {
	callers, err := lru.New[limitKey, *rate.Limiter](maxCallers)
	return &limits{unauthenticated: rate.NewLimiter(unauthenticatedRate, unauthenticatedBurst), callers: callers}, err
}

// allow charges a request to node or, if that is empty, to the address.
func (l *limits) allow(node, address string) bool {
	if node != "" {
		return l.of(limitKey{node: node}).Allow()
	}
	host, _, _ := net.SplitHostPort(address)
	return l.of(limitKey{host: host}).Allow() && l.unauthenticated.Allow()
}

func (l *limits) of(key limitKey) *rate.Limiter {
	l.mu.Lock()
	defer l.mu.Unlock()
	limiter, ok := l.callers.Get(key)
	if !ok {
		limiter = rate.NewLimiter(callerRate, callerBurst)
		l.callers.Add(key, limiter)
	}
	return limiter
}
