package store

import (
	"sync/atomic"
	"time"
)

// kubeletRequests counts those of kubelet's requests that say whether its silence means anything.
type kubeletRequests struct {
	watches atomic.Int32 // of the node's pods, that have caught up
	calls   atomic.Int32 // gets and status patches that wait for the cluster
}

func during(count *atomic.Int32) (end func()) {
	count.Add(1)
	return func() { count.Add(-1) }
}

// KubeletFollows says that kubelet is sent each change of the collection, until end is called.
func (c *Collection) KubeletFollows() (end func()) {
	if !c.feedsLocal() {
		return func() {}
	}
	return during(&c.store.kubelet.watches)
}

// KubeletWaits says that kubelet cannot report on another pod until end is called.
func (s *Store) KubeletWaits() (end func()) { return during(&s.kubelet.calls) }

func (s *Store) sweepDoubts(elapsed time.Duration) {
	if s.kubelet.watches.Load() > 0 && s.kubelet.calls.Load() == 0 {
		s.podsChanged(s.local.KubeletIdled(elapsed, s.link == online)...)
	}
}
