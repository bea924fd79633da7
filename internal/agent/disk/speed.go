package disk

import (
	"log/slog"
	"sync"
	"time"
)

const (
	// maxWait is the longest that a change waits for the journal before the disk counts as slow.
	maxWait = 250 * time.Millisecond
	// promptWrite is how long a write to the journal may take as a rule. One that
	// only reaches the page cache takes a hundredth of it.
	promptWrite = 10 * time.Millisecond
)

// speed decides whether the disk is worth waiting for. What a write takes beyond
// promptWrite adds to a debt, and what it takes less pays that off. The disk is
// slow from when the debt reaches maxWait until none is left.
type speed struct {
	log *slog.Logger

	mu   sync.Mutex
	debt time.Duration
	// slow is closed while the disk is slow.
	slow chan struct{}
}

// whenSlow returns a channel that is closed once the disk is slow.
func (s *speed) whenSlow() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.slow
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// wrote accounts for a write that took this long.
func (s *speed) wrote(took time.Duration) { s.charge(took - promptWrite) }

// missed accounts for a change that has waited for maxWait.
func (s *speed) missed() { s.charge(maxWait) }

func (s *speed) charge(amount time.Duration) {
	s.mu.Lock()
	s.debt = min(max(s.debt+amount, 0), maxWait)
	wasSlow := isClosed(s.slow)
	slowed, recovered := !wasSlow && s.debt == maxWait, wasSlow && s.debt == 0
	if slowed {
		close(s.slow)
	} else if recovered {
		s.slow = make(chan struct{})
	}
	s.mu.Unlock()

	// The log may be on the same disk.
	if slowed {
		s.log.Warn("the disk is slow; answering without waiting for it. If the agent is killed, it may come back with older data than its clients have seen")
	} else if recovered {
		s.log.Info("the disk is prompt again")
	}
}
