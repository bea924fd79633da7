// Package footprint keeps the agent's memory small on small devices.
package footprint

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// gcPercent trades a little CPU, of which the agent uses almost none, for memory.
	gcPercent = 40
	// A burst is this much allocation since the last clean-up. It has ended when
	// a period passes with less than quiet.
	burst  = 4 << 20
	quiet  = 256 << 10
	period = time.Second
)

// Keep gives memory back after each burst of work, such as the start or a first
// sync, until ctx ends. Left alone, the runtime would take minutes over it.
func Keep(ctx context.Context) {
	if os.Getenv("GOGC") == "" {
		defer debug.SetGCPercent(debug.SetGCPercent(gcPercent))
	}
	releaseProgram()
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	tick := time.NewTicker(period)
	defer tick.Stop()
	for cleaned, last := uint64(0), uint64(0); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		metrics.Read(sample)
		allocated := sample[0].Value.Uint64()
		if allocated-cleaned > burst && allocated-last < quiet {
			debug.FreeOSMemory()
			cleaned = allocated
		}
		last = allocated
	}
}
