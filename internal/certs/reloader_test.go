package certs

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestReloadDoesNotHangWithTheDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var delay, reads atomic.Int64
		r := NewReloader(func() {
			reads.Add(1)
			time.Sleep(time.Duration(delay.Load()))
		})
		for i, step := range []struct {
			after, read, wantWait time.Duration
			wantReads             int64
		}{
			{0, time.Millisecond, time.Millisecond, 1},
			{0, time.Hour, maxReloadWait, 2},
			{time.Minute, time.Hour, 0, 2}, // that read still hangs
			{time.Hour, time.Millisecond, 0, 3},
			{time.Second, time.Millisecond, time.Millisecond, 4},
		} {
			time.Sleep(step.after)
			delay.Store(int64(step.read))
			began := time.Now()
			r.Reload()
			synctest.Wait()
			if waited := time.Since(began); waited != step.wantWait || reads.Load() != step.wantReads {
				t.Errorf("step %d: waited %v, with %d reads so far; want %v and %d", i, waited, reads.Load(), step.wantWait, step.wantReads)
			}
		}
	})
}
