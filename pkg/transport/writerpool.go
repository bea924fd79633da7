package transport

import (
	"runtime"
	"sync"
	"time"
)

// stallCheckEvery is how long queued links wait for a writer that one link blocks.
const stallCheckEvery = time.Millisecond

// writerPool runs the writers of many links on few goroutines. Most writes are a few
// bytes that the kernel takes at once, and a goroutine for each makes the Broadcast
// of `make bench` cost about 15% more CPU. A goroutine that a link blocks is left to that
// link, and another takes over. The zero value is ready, and an idle pool has no goroutine.
type writerPool struct {
	mu    sync.Mutex
	queue []*link
	next  int // in queue
	// workers counts the goroutines of the present generation. Those of an earlier one
	// leave when their link is done.
	workers, generation int
	// started counts the links taken, and checked is its value at the last check.
	started, checked int
	check            *time.Timer // nil unless links have had to wait
}

func (p *writerPool) add(l *link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.queue = append(p.queue, l)
	switch {
	case p.workers == 0:
		p.startWorker()
	case p.check == nil:
		p.checked, p.check = p.started, time.AfterFunc(stallCheckEvery, p.checkForStall)
	}
}

func (p *writerPool) startWorker() {
	p.workers++
	go p.work(p.generation)
}

func (p *writerPool) work(generation int) {
	for l := p.take(generation); l != nil; l = p.take(generation) {
		l.write()
	}
}

func (p *writerPool) take(generation int) *link {
	p.mu.Lock()
	defer p.mu.Unlock()
	if generation != p.generation {
		return nil
	}
	if p.next == len(p.queue) {
		p.workers--
		return nil
	}
	l := p.queue[p.next]
	p.queue[p.next] = nil
	p.next, p.started = p.next+1, p.started+1
	if 2*p.next >= len(p.queue) {
		waiting := copy(p.queue, p.queue[p.next:])
		clear(p.queue[waiting:])
		p.queue, p.next = p.queue[:waiting], 0
	}
	return l
}

func (p *writerPool) checkForStall() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.next == len(p.queue) {
		p.check = nil
		return
	}
	if p.started == p.checked {
		p.generation, p.workers = p.generation+1, 0
	}
	// Half the cores, since others must read the API server and the nodes meanwhile.
	if p.workers < max(runtime.GOMAXPROCS(0)/2, 1) {
		p.startWorker()
	}
	p.checked = p.started
	p.check.Reset(stallCheckEvery)
}
