package transport

import (
	"runtime"
	"sync"
	"time"
)

// crewPatience is how long waiting links let one link keep the crew busy.
const crewPatience = time.Millisecond

// crew runs the writers of many links on few goroutines. Most writes are a few
// bytes that the kernel takes at once, and a goroutine for each would cost a
// good part of the write. A goroutine that a link holds up is left to that link,
// and another takes over. The zero value is ready, and an idle crew has no goroutine.
type crew struct {
	mu    sync.Mutex
	queue []*link
	next  int // in queue
	// workers counts the goroutines of the present shift. Those of an earlier one
	// leave when their link is done.
	workers, shift int
	// started counts the links taken, and checked is its value at the last check.
	started, checked int
	check            *time.Timer // nil unless links have had to wait
}

func (c *crew) add(l *link) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.queue = append(c.queue, l)
	switch {
	case c.workers == 0:
		c.hire()
	case c.check == nil:
		c.checked, c.check = c.started, time.AfterFunc(crewPatience, c.review)
	}
}

func (c *crew) hire() {
	c.workers++
	go c.work(c.shift)
}

func (c *crew) work(shift int) {
	for l := c.take(shift); l != nil; l = c.take(shift) {
		l.write()
	}
}

func (c *crew) take(shift int) *link {
	c.mu.Lock()
	defer c.mu.Unlock()
	if shift != c.shift {
		return nil
	}
	if c.next == len(c.queue) {
		c.workers--
		return nil
	}
	l := c.queue[c.next]
	c.queue[c.next] = nil
	c.next, c.started = c.next+1, c.started+1
	if 2*c.next >= len(c.queue) {
		waiting := copy(c.queue, c.queue[c.next:])
		clear(c.queue[waiting:])
		c.queue, c.next = c.queue[:waiting], 0
	}
	return l
}

func (c *crew) review() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.next == len(c.queue) {
		c.check = nil
		return
	}
	if c.started == c.checked {
		c.shift, c.workers = c.shift+1, 0
	}
	// Half the cores, since others must read the API server and the nodes meanwhile.
	if c.workers < max(runtime.GOMAXPROCS(0)/2, 1) {
		c.hire()
	}
	c.checked = c.started
	c.check.Reset(crewPatience)
}
