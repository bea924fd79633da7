package certs

import (
	"sync"
	"time"
)

// maxReloadWait is the longest that a caller waits for files to be read.
const maxReloadWait = 250 * time.Millisecond

// Reloader reads files again for callers that can do with what was read before,
// such as a handshake, and so must not hang with the disk.
type Reloader struct {
	read func()

	mu sync.Mutex
	// wait ends when the read under way does, or is overdue. It is nil between reads.
	wait chan struct{}
	// slow says that the last read was overdue.
	slow bool
}

// NewReloader returns a Reloader that makes one call of read at a time.
func NewReloader(read func()) *Reloader { return &Reloader{read: read} }

// Reload starts a read unless one is under way, and waits for it for at most
// maxReloadWait. After a read that took longer, it does not wait for the next.
func (r *Reloader) Reload() {
	r.mu.Lock()
	if r.wait == nil {
		r.wait = make(chan struct{})
		go r.run(r.wait)
	}
	wait, slow := r.wait, r.slow
	r.mu.Unlock()
	if !slow {
		<-wait
	}
}

// run ends with the read, which nothing can interrupt.
func (r *Reloader) run(wait chan struct{}) {
	overdue := time.AfterFunc(maxReloadWait, func() { close(wait) })
	r.read()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.wait, r.slow = nil, !overdue.Stop()
	if !r.slow {
		close(wait)
	}
}
