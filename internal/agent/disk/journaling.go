package disk

import (
	"context"
	"time"
)

// While the disk is slow it is probed, so that an idle agent notices its recovery:
// at the first interval after a slow write, and at the second after a prompt one.
const (
	slowProbeInterval   = time.Second
	promptProbeInterval = 20 * time.Millisecond
)

// receipt stands for the ops that reach the journal in one write.
type receipt struct {
	journaled chan struct{} // closed after that write, even if it failed
	overdue   *time.Timer
}

func (s *Store) newReceipt() *receipt {
	return &receipt{journaled: make(chan struct{}), overdue: time.AfterFunc(maxWait, func() {
		s.speed.missed()
		signal(s.journalDue) // which starts the probes
	})}
}

// AwaitJournal returns when all that Write has queued so far would survive a kill,
// or when the disk counts as slow. That takes at most maxWait. Call it before
// showing a change to a client, and without any lock.
func (s *Store) AwaitJournal() {
	last := s.lastReceipt.Load()
	if last == nil || isClosed(last.journaled) {
		return
	}
	select {
	case <-last.journaled:
	case <-s.speed.whenSlow():
	}
}

// Slow reports whether AwaitJournal has given up waiting for the disk.
func (s *Store) Slow() bool { return isClosed(s.speed.whenSlow()) }

// runJournal writes what is queued to the journal until ctx ends.
func (s *Store) runJournal(ctx context.Context) {
	var probeDue <-chan time.Time
	for {
		probe := false
		select {
		case <-ctx.Done():
			return
		case <-s.journalDue:
		case <-probeDue:
			probe = true
		}
		took := s.writeJournal(probe)
		switch {
		case !s.Slow():
			probeDue = nil
		case took > promptWrite:
			probeDue = time.After(slowProbeInterval)
		default:
			probeDue = time.After(promptProbeInterval)
		}
	}
}

// writeJournal moves the queued ops through the journal to the next commit. A
// probe writes an entry even if there are none.
func (s *Store) writeJournal(probe bool) (took time.Duration) {
	began := time.Now()
	s.journalIO.Lock()
	defer s.journalIO.Unlock()
	s.mu.Lock()
	queued, receipt := s.queued.take(), s.queuedReceipt
	s.queuedReceipt = nil
	s.mu.Unlock()

	due := probe || !queued.empty()
	overflowed := due && s.journal.add(queued.all())
	took = time.Since(began)
	if receipt != nil {
		receipt.overdue.Stop()
		close(receipt.journaled)
	}
	if !due {
		return took
	}
	for op := range queued.all() {
		s.journaled.add(op)
	}
	signal(s.commitDue) // a commit also removes the journal that a probe has made
	s.speed.wrote(took)
	if overflowed {
		s.log.Warn("too many changes wait for a commit, so the journal is left out until the next. If the agent is killed, it may come back with older data than its clients have seen")
	}
	return took
}
