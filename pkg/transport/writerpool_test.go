package transport

import (
	"sync"
	"testing"
)

func TestBlockedLinksDelayNoOthers(t *testing.T) {
	var c writerPool
	var served sync.WaitGroup
	release := make(chan struct{})
	defer close(release)
	for i := range 200 {
		l := newManualPair(t).idleLink()
		served.Add(1)
		l.wake(nodeCaller)
		l.pull = func(caller) ([]byte, bool) {
			served.Done()
			if i%10 == 0 {
				<-release
			}
			return nil, false
		}
		c.add(l)
	}
	served.Wait() // or the test times out
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.queue) > 0 {
		t.Errorf("%d links still wait", len(c.queue))
	}
}
