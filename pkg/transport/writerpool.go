package transport

import (
	"runtime"
	"sync"
	"time"
)

// stallAfter is how long queued links wait for a worker that one link blocks.
const stallAfter = time.Millisecond

// writerPool runs the writers of many links on few goroutines. Most writes are a few
// bytes that the kernel takes at once, and a goroutine for each makes the Broadcast
// of `make bench` cost about 15% more CPU. The zero value is ready, and an idle
// pool has no goroutine.
type writerPool struct {
	mu      sync.Mutex
	queue   []*link
	workers int
}

func (p *writerPool) add(l *link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.queue = append(p.queue, l)
	// Half the cores, since others must read the API server and the nodes meanwhile.
	if p.workers < max(runtime.GOMAXPROCS(0)/2, 1) {
		p.workers++
		go p.work()
	}
}

// work empties the queue. If a link blocks it, a successor takes its place in the pool.
func (p *writerPool) work() {
	successor := time.AfterFunc(time.Hour, p.work) // one timer, since a timer for each write is costly
	defer successor.Stop()
	for l := p.take(); l != nil; l = p.take() {
		successor.Reset(stallAfter)
		l.write()
		if !successor.Stop() {
			return
		}
	}
}

// take returns the next link, or else nil and counts the worker out.
func (p *writerPool) take() (l *link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.queue) == 0 {
		p.workers--
		return nil
	}
	l, p.queue[0] = p.queue[0], nil
	p.queue = p.queue[1:]
	return l
}
