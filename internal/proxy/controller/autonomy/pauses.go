package autonomy

import (
	"sync"
	"time"

	"edgeproxy.io/edgeproxy/pkg/cache"
)

// pauseLength is how long a pod on a tainted node has no limit before it gets a
// new one. The taint eviction controller reads only a pod's latest state, so it
// would miss a briefer step and leave the old countdown running.
const pauseLength = 3 * time.Second

// pauses times that step for each pod. A new leader starts every pause again.
type pauses struct {
	mu   sync.Mutex
	ends map[cache.Key]pause
}

type pause struct {
	pod pod
	end time.Time
}

// remaining starts a pause unless the pod has one in this state, and returns what is left of it.
func (ps *pauses) remaining(key cache.Key, p pod) time.Duration {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if ps.ends == nil {
		ps.ends = map[cache.Key]pause{}
	}
	if ps.ends[key].pod != p {
		ps.ends[key] = pause{pod: p, end: time.Now().Add(pauseLength)}
	}
	return time.Until(ps.ends[key].end)
}

func (ps *pauses) forget(key cache.Key) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	delete(ps.ends, key)
}
