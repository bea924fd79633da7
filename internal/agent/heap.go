package agent

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	// gcPercent trades CPU, of which the agent uses almost none, for memory.
	gcPercent = 40
	// A burst allocates burstBytes. It has ended when a second allocates less than quietBytes.
	burstBytes = 4 << 20
	quietBytes = 256 << 10
)

// keepHeapSmall returns garbage to the kernel after each burst of work, until ctx ends.
// After a first sync that is half of the agent's memory, which the runtime would keep for minutes.
func keepHeapSmall(ctx context.Context) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	var atLastReturn, atLastTick uint64
	wait.UntilWithContext(ctx, func(context.Context) {
		metrics.Read(sample)
		allocated := sample[0].Value.Uint64()
		if allocated-atLastReturn > burstBytes && allocated-atLastTick < quietBytes {
			debug.FreeOSMemory()
			atLastReturn = allocated
		}
		atLastTick = allocated
	}, time.Second)
}
