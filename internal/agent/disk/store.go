// Package disk keeps the agent's state across restarts, in one bbolt file.
//
// The file is read once, by Open. After that the agent works from memory and
// the store only follows it, so a slow or full disk never holds the agent up.
//
// An op passes three stages: Write queues it, a goroutine adds it to the journal,
// and Run commits it. No commit gets ahead of the journal, which a restart lays
// over the file.
//
// pages.go parses bbolt's pages because bbolt 1.5's own API is not safe on a damaged
// file. With it alone, the damage tests kill the process, and no recover helps: a
// cursor follows a loop of pages until memory runs out, before any checksum is seen,
// and Tx.Check faults on a goroutine of its own. Erasing through Tx.Page works, but
// touches every page: 13 ms of CPU against 8 for a file of 35 MB.
package disk

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	// batchDelay is how long changes gather, to share one commit.
	batchDelay = 500 * time.Millisecond
	// maxRetryDelay bounds the back-off after a failed commit.
	maxRetryDelay = 8 * time.Second
	// eraseInterval is the least time between two erasures.
	eraseInterval = 5 * time.Second
	// damagedSuffix is added to the name of a file that is set aside.
	damagedSuffix = ".damaged"
)

// Contents maps bucket to key to value. It has no empty buckets. Equal values may
// share memory, and must not be changed.
type Contents map[string]map[string][]byte

// Store writes changes to the file in batches. It is safe for concurrent use.
type Store struct {
	log                   *slog.Logger
	journalDue, commitDue chan struct{}
	commits               atomic.Uint64
	speed                 speed
	lastReceipt           atomic.Pointer[receipt]
	stopJournal           func()

	// mu is never held while waiting for the disk. No request needs the other two locks.
	mu            sync.Mutex
	queued        backlog
	queuedReceipt *receipt // nil if nothing has been queued
	closed        bool
	failure       error

	// journalIO is held during the journal's I/O, and is taken before mu.
	journalIO sync.Mutex
	journal   journal
	journaled backlog

	// fileIO is held during the file's I/O, and is taken before journalIO.
	fileIO sync.Mutex
	// committing stays from one commit to the next if the first fails.
	committing batch
	file       file
	unlock     func() error // nil once closed
	eraseDue   bool
	erased     time.Time
}

// Open locks path's folder against other agents and returns what the file
// holds. A damaged file is set aside and counts as empty. A full disk is not
// an error here: see Err. The store must be closed.
func Open(path string, log *slog.Logger) (*Store, Contents, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, nil, fmt.Errorf("make the data folder: %w", err)
	}
	unlock, err := lockFolder(filepath.Dir(path))
	if err != nil {
		return nil, nil, err
	}
	s := &Store{
		log: log, journalDue: make(chan struct{}, 1), commitDue: make(chan struct{}, 1), speed: speed{log: log, slow: make(chan struct{})},
		file: file{path: path}, journal: newJournal(path), unlock: unlock,
	}
	contents, err := s.start()
	if err != nil {
		return nil, nil, errors.Join(err, unlock())
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { s.runJournal(ctx) })
	s.stopJournal = func() {
		cancel()
		running.Wait()
	}
	return s, contents, nil
}

func (s *Store) start() (Contents, error) {
	path := s.file.path
	values := copies{}
	contents, err := load(path, values)
	switch {
	case err == nil:
		s.file.exists = true
		s.eraseDue = true // The last run may have died between a commit and its erasure.
		if err := os.Chmod(path, 0o600); err != nil {
			s.log.Warn("cannot make the store private", "error", err)
		}
	case errors.Is(err, errDamaged):
		s.log.Warn("the store is damaged; setting it aside and rebuilding it from the proxy",
			"file", path, "movedTo", path+damagedSuffix, "error", err)
		// Even a rename can fail on a full disk. The new file then replaces this one.
		if err := errors.Join(os.Chmod(path, 0o600), os.Rename(path, path+damagedSuffix)); err != nil {
			s.log.Warn("cannot keep the damaged store", "error", err)
		}
	case !errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("open the store %s: %w", path, err)
	}
	if contents == nil {
		contents = Contents{}
		s.journal.remove() // it adds to a file that is gone
	}
	recovered := s.journal.read(values)
	contents.apply(recovered...)
	s.committing.add(recovered...)
	s.queued, s.journaled = newBacklog(contents), newBacklog(contents)
	s.journal.gap = true // so that the old journal is replaced in one step
	s.journal.restart(&s.committing)
	if _, err := s.flush(true); errors.Is(err, fs.ErrPermission) {
		return nil, err
	} else if err != nil {
		signal(s.commitDue)
	}
	s.erased = time.Time{}
	return contents, nil
}

// Write queues ops and returns without waiting for the disk. They are
// committed together, and never before those of an earlier call.
func (s *Store) Write(ops ...Op) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(ops) == 0 || s.closed {
		return
	}
	s.queued.add(ops...)
	if s.queuedReceipt == nil {
		s.queuedReceipt = s.newReceipt()
		s.lastReceipt.Store(s.queuedReceipt)
		signal(s.journalDue)
	}
}

func signal(due chan<- struct{}) {
	select {
	case due <- struct{}{}:
	default:
	}
}

// Run commits what Write queues until ctx ends, and then once more. It returns
// an error only if that last commit fails.
func (s *Store) Run(ctx context.Context) error {
	initial := wait.Backoff{Duration: batchDelay, Cap: maxRetryDelay, Factor: 2, Steps: math.MaxInt}
	backoff := initial
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
			continue
		case <-s.commitDue:
		}
		select {
		case <-ctx.Done():
			continue
		case <-time.After(backoff.Step()):
		}
		finished, err := s.flush(false)
		if err == nil {
			backoff = initial
		}
		if !finished {
			signal(s.commitDue)
		}
	}
	_, err := s.flush(true)
	return err
}

// Close commits what is still queued and releases the folder. Later writes
// are not stored.
func (s *Store) Close() error {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.stopJournal()
	_, err := s.flush(true)
	s.fileIO.Lock()
	defer s.fileIO.Unlock()
	if s.unlock != nil {
		s.journalIO.Lock()
		s.journal.close()
		s.journalIO.Unlock()
		err = errors.Join(err, s.unlock())
		s.unlock = nil
	}
	return err
}

// Err returns why the file is behind, or nil if the last write worked.
func (s *Store) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failure
}

// Commits counts the batches written since Open. A batch that changes nothing
// is not written.
func (s *Store) Commits() uint64 { return s.commits.Load() }

// flush writes the queue, and reports whether that left nothing to do.
func (s *Store) flush(eraseNow bool) (finished bool, err error) {
	s.fileIO.Lock()
	defer s.fileIO.Unlock()
	if s.unlock == nil {
		return true, nil
	}
	err = s.commit()
	if err == nil && s.eraseDue && (eraseNow || time.Since(s.erased) >= eraseInterval) {
		if err = s.file.zeroFreePages(); err == nil {
			s.eraseDue, s.erased = false, time.Now()
		}
	}
	if err != nil {
		err = fmt.Errorf("write the store %s: %w", s.file.path, err)
	}
	s.report(err)
	return err == nil && !s.eraseDue, err
}

func (s *Store) commit() error {
	s.writeJournal(false)
	s.journalIO.Lock()
	s.committing.join(s.journaled.take())
	s.journalIO.Unlock()

	written, err := s.file.commit(&s.committing)
	if err != nil {
		return err
	}
	if written {
		s.commits.Add(1)
	}
	s.eraseDue = s.eraseDue || s.committing.erase
	s.committing = batch{}

	s.journalIO.Lock()
	defer s.journalIO.Unlock()
	s.journal.restart(&s.journaled.batch)
	return nil
}

// report logs the start and the end of a spell of failures, and nothing between.
func (s *Store) report(err error) {
	was := s.Err()
	if err != nil && was == nil {
		s.log.Error("cannot write to disk; serving from memory and retrying. Check for a full disk: a restart without the link would serve old data", "error", err)
	} else if err == nil && was != nil {
		s.log.Info("the store on disk has caught up", "file", s.file.path)
	}
	s.mu.Lock()
	s.failure = err
	s.mu.Unlock()
}
