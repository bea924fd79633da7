// Package disk keeps the agent's state across restarts, in one bbolt file.
//
// The file is read once, by Open. After that the agent works from memory and
// the store only follows it, so a slow or full disk never holds the agent up.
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

// Contents maps bucket to key to value. It has no empty buckets.
type Contents map[string]map[string][]byte

// Store writes changes to the file in batches. It is safe for concurrent use.
type Store struct {
	log     *slog.Logger
	wake    chan struct{}
	commits atomic.Uint64

	// mu is never held while waiting for the disk.
	mu      sync.Mutex
	pending batch
	journal journal
	failure error

	// io is held during all I/O, and is taken before mu.
	io       sync.Mutex
	file     file
	unlock   func() error // nil once closed
	eraseDue bool
	erased   time.Time
}

// Open locks path's folder against other agents and returns what the file
// holds. A damaged file is set aside and counts as empty. A full disk is not
// an error here: see Err.
func Open(path string, log *slog.Logger) (*Store, Contents, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, nil, fmt.Errorf("make the data folder: %w", err)
	}
	unlock, err := lockFolder(filepath.Dir(path))
	if err != nil {
		return nil, nil, err
	}
	s := &Store{log: log, wake: make(chan struct{}, 1), file: file{path: path}, journal: newJournal(path), unlock: unlock}
	contents, err := s.start()
	if err != nil {
		return nil, nil, errors.Join(err, unlock())
	}
	return s, contents, nil
}

func (s *Store) start() (Contents, error) {
	path := s.file.path
	contents, err := load(path)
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
	recovered := s.journal.read()
	contents.apply(recovered...)
	s.pending.add(recovered...)
	s.journal.gap = true // so that the old journal is replaced in one step
	s.journal.restart(recovered)
	if _, err := s.flush(true); errors.Is(err, fs.ErrPermission) {
		return nil, err
	} else if err != nil {
		s.signal()
	}
	s.erased = time.Time{}
	return contents, nil
}

// Write queues ops and returns without waiting for the disk. They are
// committed together, and never before those of an earlier call.
func (s *Store) Write(ops ...Op) {
	if len(ops) == 0 {
		return
	}
	s.mu.Lock()
	s.pending.add(ops...)
	s.journal.add(ops)
	s.mu.Unlock()
	s.signal()
}

func (s *Store) signal() {
	select {
	case s.wake <- struct{}{}:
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
		case <-s.wake:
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
			s.signal()
		}
	}
	_, err := s.flush(true)
	return err
}

// Close commits what is still queued and releases the folder. Later writes
// are not stored.
func (s *Store) Close() error {
	_, err := s.flush(true)
	s.io.Lock()
	defer s.io.Unlock()
	if s.unlock != nil {
		s.mu.Lock()
		s.journal.close()
		s.journal.gap = true
		s.mu.Unlock()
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
	s.io.Lock()
	defer s.io.Unlock()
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
	s.mu.Lock()
	taken := s.pending
	s.pending = batch{}
	s.mu.Unlock()

	written, err := s.file.commit(&taken)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		taken.add(s.pending.ops()...)
		s.pending = taken
		return err
	}
	s.journal.restart(s.pending.ops())
	if written {
		s.commits.Add(1)
	}
	s.eraseDue = s.eraseDue || taken.erase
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
