package apiprobe

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

type behaviour func(context.Context) error

func answers(context.Context) error { return nil }

func refuses(context.Context) error { return errors.New("connection refused") }

func answersAfter(delay time.Duration) behaviour {
	return func(ctx context.Context) error {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(delay):
			return nil
		}
	}
}

func swallows(ctx context.Context) error { return answersAfter(time.Hour)(ctx) }

// fakeServer is a running Probe, in a synctest bubble, with the server that it asks.
type fakeServer struct {
	*Probe
	usual, anew   atomic.Pointer[behaviour]
	asked, closed atomic.Int64
}

func (s *fakeServer) set(usual, anew behaviour) {
	s.usual.Store(&usual)
	s.anew.Store(&anew)
}

func withProbe(t *testing.T, name string, test func(*testing.T, *fakeServer)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			s := &fakeServer{}
			s.set(answers, answers)
			s.Probe = newProbe(route{
				ask:      func(ctx context.Context) error { s.asked.Add(1); return (*s.usual.Load())(ctx) },
				askAnew:  func(ctx context.Context) error { return (*s.anew.Load())(ctx) },
				closeAll: func() { s.closed.Add(1); s.usual.Store(s.anew.Load()) },
			}, slog.New(slog.DiscardHandler))
			var running sync.WaitGroup
			running.Go(func() { s.Run(t.Context()) })
			t.Cleanup(running.Wait)
			time.Sleep(interval + time.Millisecond) // the worst moment: just after an answer
			test(t, s)
		})
	})
}

func (s *fakeServer) require(t *testing.T, cutOff bool, closed int64) {
	t.Helper()
	if (s.Err() != nil) != cutOff || s.closed.Load() != closed {
		t.Fatalf("got %v after %d closings, want cut off to be %t after %d", s.Err(), s.closed.Load(), cutOff, closed)
	}
}

func (s *fakeServer) requireNeverCutOff(t *testing.T, closed int64) {
	t.Helper()
	time.Sleep(time.Minute)
	if s.require(t, false, closed); len(s.Changed()) > 0 {
		t.Error("the replica was cut off for a while")
	}
}

func TestProbe(t *testing.T) {
	for name, fault := range map[string]behaviour{"refused": refuses, "silent": swallows} {
		withProbe(t, name+" for good", func(t *testing.T, s *fakeServer) {
			s.set(fault, fault)
			time.Sleep(8 * time.Second)
			s.require(t, true, 0)
			time.Sleep(time.Minute)
			s.set(answers, answers)
			time.Sleep(interval)
			s.require(t, false, 0)
		})
		withProbe(t, name+" for 4 s at a time", func(t *testing.T, s *fakeServer) {
			for range 20 {
				s.set(fault, fault)
				time.Sleep(3990 * time.Millisecond)
				s.set(answers, answers)
				time.Sleep(2300 * time.Millisecond)
			}
			s.requireNeverCutOff(t, 0)
		})
	}
	withProbe(t, "a slow server", func(t *testing.T, s *fakeServer) {
		s.set(answersAfter(4500*time.Millisecond), answers)
		s.requireNeverCutOff(t, 0)
	})
	withProbe(t, "only the open connections are dead", func(t *testing.T, s *fakeServer) {
		s.set(swallows, answers)
		s.requireNeverCutOff(t, 1)
	})
	withProbe(t, "they stay dead after a cut", func(t *testing.T, s *fakeServer) {
		s.set(swallows, swallows)
		time.Sleep(20 * time.Second)
		s.require(t, true, 0)
		s.set(swallows, answers)
		time.Sleep(interval + headStart)
		s.require(t, false, 1)
	})
}

func TestConfirm(t *testing.T) {
	withProbe(t, "callers share a request", func(t *testing.T, s *fakeServer) {
		before := s.asked.Load()
		for range 100 {
			if err := s.Confirm(t.Context()); err != nil {
				t.Fatal(err)
			}
		}
		if asked := s.asked.Load() - before; asked != 1 {
			t.Errorf("it asked %d times", asked)
		}
	})
	withProbe(t, "it knows before the rounds do", func(t *testing.T, s *fakeServer) {
		s.set(refuses, refuses)
		if s.Confirm(t.Context()) == nil {
			t.Error("it passes")
		}
		s.require(t, false, 0)
	})
	withProbe(t, "it waits for the other replicas to see the server again", func(t *testing.T, s *fakeServer) {
		s.set(refuses, refuses)
		time.Sleep(10 * time.Second)
		s.set(answers, answers)
		time.Sleep(2 * interval)
		if s.require(t, false, 0); s.Confirm(t.Context()) == nil {
			t.Error("it passes at once")
		}
		time.Sleep((settleRounds + 1) * interval)
		if err := s.Confirm(t.Context()); err != nil {
			t.Error(err)
		}
	})
}
