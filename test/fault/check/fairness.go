package check

import "fmt"

// What a proxy may hold above its baseline. Queueing the updates of a Trial, or
// keeping a goroutine or a buffer for each of its connections, takes far more.
const (
	HeapSlack      = 2 << 20
	GoroutineSlack = 10
)

// Usage is what a proxy holds after a garbage collection.
type Usage struct {
	Heap       int64 // bytes
	Goroutines int
}

// Checkpoint is a pause in a Trial.
type Checkpoint struct {
	Usage
	// Written is the counter of the last write. Healthy and Slow are the highest
	// that each of the two nodes had received.
	Written, Healthy, Slow uint64
}

// Trial is the history of a proxy with one healthy node and one that is slow or
// misbehaves. At each checkpoint the healthy one has been waited for.
type Trial struct {
	Baseline Usage
	During   []Checkpoint
	// After is taken once the slow node has recovered.
	After Checkpoint
}

// Fairness checks that the slow node cost bounded memory and held nobody up, and
// that it lost nothing in the end.
func Fairness(trial Trial) (found []Violation) {
	report := func(c Checkpoint, format string, args ...any) {
		found = append(found, Violation{Promise: "Fairness", Problem: fmt.Sprintf("after write #%d, ", c.Written) + fmt.Sprintf(format, args...)})
	}
	for _, c := range append([]Checkpoint{trial.After}, trial.During...) {
		if c.Healthy < c.Written {
			report(c, "the healthy node is held up at #%d", c.Healthy)
		}
		if c.Heap > trial.Baseline.Heap+HeapSlack {
			report(c, "the heap has grown from %d to %d bytes", trial.Baseline.Heap, c.Heap)
		}
		if c.Goroutines > trial.Baseline.Goroutines+GoroutineSlack {
			report(c, "the goroutines have grown from %d to %d", trial.Baseline.Goroutines, c.Goroutines)
		}
	}
	if trial.After.Slow < trial.After.Written {
		report(trial.After, "the slow node has recovered only to #%d", trial.After.Slow)
	}
	return found
}
