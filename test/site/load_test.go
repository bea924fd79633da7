//go:build node

package site

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"
)

// load makes requests until the test ends, which then fails if any of them did.
type load struct {
	mu     sync.Mutex
	phases []*phase
}

// phase holds the results of the requests that began in one part of a scenario.
type phase struct {
	name    string
	began   time.Time
	tallies map[string]tally // by kind of request
}

type tally struct {
	made, failed int
	first, last  time.Duration // of the failures, into the phase
	firstErr     error
}

// startLoad repeats each kind of request five times a second.
func (s scenario) startLoad(requests map[string]func(context.Context) error) *load {
	l := &load{}
	l.enter("before")
	var workers sync.WaitGroup
	for kind, request := range requests {
		workers.Go(func() {
			for ctx := s.Context(); ctx.Err() == nil; s.pass(200 * time.Millisecond) {
				// The end of the test does not cut a request short, which would count as a failure.
				l.record(kind, func() error { return request(context.WithoutCancel(ctx)) })
			}
		})
	}
	s.Cleanup(func() {
		workers.Wait()
		l.report(s)
	})
	return l
}

func (l *load) enter(name string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.phases = append(l.phases, &phase{name: name, began: time.Now(), tallies: map[string]tally{}})
}

func (l *load) record(kind string, request func() error) {
	l.mu.Lock()
	p := l.phases[len(l.phases)-1]
	l.mu.Unlock()
	at := time.Since(p.began)
	err := request()

	l.mu.Lock()
	defer l.mu.Unlock()
	t := p.tallies[kind]
	t.made++
	if err != nil {
		if t.failed == 0 {
			t.first, t.firstErr = at, err
		}
		t.failed++
		t.last = at
	}
	p.tallies[kind] = t
}

func (l *load) report(s scenario) {
	var summary []string
	for _, p := range l.phases {
		made := 0
		for kind, t := range p.tallies {
			made += t.made
			if t.failed > 0 {
				s.Errorf("in %s, %s failed %d of %d times, from %.1f s to %.1f s into it; at first with: %v",
					p.name, kind, t.failed, t.made, t.first.Seconds(), t.last.Seconds(), t.firstErr)
			}
		}
		summary = append(summary, fmt.Sprintf("%s (from %s) %d", p.name, p.began.Format(time.TimeOnly), made))
	}
	s.Log("requests made: " + strings.Join(summary, ", "))
}
