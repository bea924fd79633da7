//go:build linux

package disk

import (
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"
)

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// comeAndGo writes keys and buckets that are gone at once.
func comeAndGo(s *Store, after func()) {
	for i := range 1000 {
		name := fmt.Sprint("passing-", i)
		s.Write(Put("pods", name, nil), Put(name, "k", nil), Put("pods", "new", []byte(name)))
		after()
		s.Write(Delete("pods", name), Drop(name))
		after()
	}
}

func TestHungJournal(t *testing.T) {
	path := storePath(t)
	s, _, _ := open(t, path)
	flush(t, s, Put("pods", "old", nil))
	// Opening a FIFO hangs until it has a reader.
	check(t, syscall.Mkfifo(path+journalSuffix, 0o600))
	s.Write(Put("pods", "first", nil))
	s.AwaitJournal()
	if !s.Slow() {
		t.Error("the wait ended without the journal, and the disk does not count as slow")
	}
	s.Write(Delete("pods", "old"))
	comeAndGo(s, s.AwaitJournal)
	s.mu.Lock()
	if n := len(slices.Collect(s.queued.all())); n > 3 {
		t.Errorf("%d ops wait for the journal, for three keys", n)
	}
	s.mu.Unlock()

	reader, err := os.Open(path + journalSuffix)
	check(t, err)
	defer func() { _ = reader.Close() }()
	go func() { _, _ = io.Copy(io.Discard, reader) }()
	eventually(t, "the idle store finds its disk prompt", func() bool { return !s.Slow() })
	flush(t, s)
	expectStored(t, path, Contents{"pods": {"first": nil, "new": []byte("passing-999")}})
}

func TestHungCommit(t *testing.T) {
	path := storePath(t)
	s, _, _ := open(t, path)
	flush(t, s, Put("pods", "old", nil))
	s.fileIO.Lock()
	defer s.fileIO.Unlock()
	s.Write(Delete("pods", "old"))
	comeAndGo(s, func() { s.writeJournal(false) })
	s.journalIO.Lock()
	defer s.journalIO.Unlock()
	if n := len(slices.Collect(s.journaled.all())); n != 2 {
		t.Errorf("%d ops wait for a commit, for two keys", n)
	}
	if got, want := killedCopy(t, path, slices.Clone), (Contents{"pods": {"new": []byte("passing-999")}}); !same(got, want) {
		t.Errorf("a kill leaves %q, want %q", got, want)
	}
}

// Commits and the journal's restarts run beside the writes here.
func TestAKillLeavesAllThatWasAwaited(t *testing.T) {
	r := rand.New(rand.NewPCG(5, 6))
	path, want := storePath(t), Contents{}
	s, _, _ := open(t, path)
	for range 12 {
		committed := make(chan error)
		go func() {
			_, err := s.flush(false)
			committed <- err
		}()
		for range r.IntN(60) {
			op := randomOp(r)
			want.model(op)
			s.Write(op)
		}
		check(t, <-committed)
		if s.AwaitJournal(); s.Slow() { // as it may be on a loaded machine
			s.writeJournal(false)
		}
		s.journalIO.Lock() // no probe may change the folder while it is copied
		got := killedCopy(t, path, slices.Clone)
		s.journalIO.Unlock()
		if !same(got, want) {
			t.Fatal("a kill lost what AwaitJournal had waited for")
		}
	}
}

func TestWhenTheDiskCountsAsSlow(t *testing.T) {
	const almost = maxWait - time.Millisecond
	prompt := func(n int) []time.Duration { return slices.Repeat([]time.Duration{0}, n) }
	for name, c := range map[string]struct {
		writes []time.Duration
		want   bool
	}{
		"all prompt":                 {slices.Repeat([]time.Duration{promptWrite}, 1000), false},
		"one just under the bound":   {[]time.Duration{almost}, false},
		"two just under the bound":   {[]time.Duration{almost, almost}, true},
		"every other one":            {[]time.Duration{almost, 0, almost}, true},
		"all a little late":          {slices.Repeat([]time.Duration{2 * promptWrite}, 25), true},
		"a rare late one":            {slices.Repeat(append(prompt(25), almost), 10), false},
		"hung, and partly recovered": {append([]time.Duration{time.Hour}, prompt(24)...), true},
		"hung, and recovered":        {append([]time.Duration{time.Hour}, prompt(25)...), false},
	} {
		s := speed{log: slog.New(slog.DiscardHandler), slow: make(chan struct{})}
		for _, took := range c.writes {
			s.wrote(took)
		}
		if got := isClosed(s.whenSlow()); got != c.want {
			t.Errorf("%s: slow is %t", name, got)
		}
	}
}
