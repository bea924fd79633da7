package cel

import (
	"fmt"
	"runtime"
	"time"

	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
	"github.com/google/cel-go/interpreter"
)

// CEL counts a call's cost once the call has returned, and counts many as 1
// whatever their operands. So each evaluation also has a budget:
//
//   - Time, which is checked between steps. It is the processor time of the thread,
//     so waiting on a busy machine uses none.
//   - Data, which keeps each step short. Every list, map and string that the expression
//     builds counts with all that is in it, shared or not. No value is then too large to
//     compare or print. The calls that do more than that are counted before they run.
const (
	maxTime = time.Second
	maxData = 32 << 20

	// valueBytes is what a value counts beside its text.
	valueBytes = 32
	// clockInterval spares short evaluations, which are nearly all, the thread's clock.
	clockInterval = 5 * time.Millisecond

	// budgetVariable holds the evaluation's budget. Its name cannot be typed.
	budgetVariable = "@budget"
)

// budget is what one evaluation has used. It stops the evaluation with a panic,
// which CEL turns into an error that no || can absorb.
type budget struct {
	data int64

	began     time.Time
	nextCheck time.Duration // after began
	onThread  bool          // whether the goroutine is locked to its thread
	threadAt  time.Duration // the thread's clock when it was locked
}

func newBudget() *budget { return &budget{began: time.Now(), nextCheck: clockInterval} }

func budgetOf(variables interpreter.Activation) *budget {
	b, _ := variables.ResolveName(budgetVariable)
	return b.(*budget)
}

// release must be called on the goroutine that evaluated.
func (b *budget) release() {
	if b.onThread {
		runtime.UnlockOSThread()
	}
}

func (b *budget) checkTime() {
	elapsed := time.Since(b.began)
	if elapsed < b.nextCheck {
		return
	}
	b.nextCheck = elapsed + clockInterval
	if !b.onThread {
		runtime.LockOSThread()
		b.onThread, b.threadAt = true, threadTime()
	}
	if threadTime()-b.threadAt > maxTime {
		stop(fmt.Sprintf("it passed the time limit of %s; simplify it", maxTime))
	}
}

func (b *budget) use(bytes int64) {
	if b.data += bytes; b.data > maxData {
		stop(fmt.Sprintf("it passed the limit of %d MiB on the data that it builds and works through; simplify it", maxData>>20))
	}
}

func stop(why string) {
	panic(interpreter.EvalCancelledError{Cause: interpreter.ContextCancelled, Message: why})
}

// useValue counts a CEL value, or a part of the object, with all that is in it.
// Each value counts perValue beside its text.
func (b *budget) useValue(value any, perValue int64) { b.useNested(value, perValue, 0) }

func (b *budget) useNested(value any, perValue, depth int64) {
	// Printing or flattening copies a value once for each level above it.
	const levelsPerCount = 16
	times := 1 + depth/levelsPerCount
	b.use(times * (perValue + length(value)))

	switch v := value.(type) {
	case *types.Optional:
		if v.HasValue() {
			b.useNested(v.GetValue(), perValue, depth+1)
		}
	case []any:
		for _, item := range v {
			b.useNested(item, perValue, depth+1)
		}
	case map[string]any:
		for key, item := range v {
			b.use(times * int64(len(key)))
			b.useNested(item, perValue, depth+1)
		}
	case traits.Lister:
		for it := v.Iterator(); it.HasNext() == types.True; {
			b.useNested(it.Next(), perValue, depth+1)
		}
	case traits.Mapper:
		if native, ok := v.Value().(map[string]any); ok {
			b.useNested(native, perValue, depth)
			return
		}
		for it := v.Iterator(); it.HasNext() == types.True; {
			key := it.Next()
			b.useNested(key, perValue, depth+1)
			b.useNested(v.Get(key), perValue, depth+1)
		}
	}
}

// length returns the bytes in a string, and 0 for what is not one.
func length(value any) int64 {
	switch v := value.(type) {
	case string:
		return int64(len(v))
	case types.String:
		return int64(len(v))
	case types.Bytes:
		return int64(len(v))
	default:
		return 0
	}
}

// items returns the size of a list, and 0 for what is not one.
func items(value ref.Val) int64 {
	if list, ok := value.(traits.Lister); ok {
		size, _ := list.Size().(types.Int)
		return int64(size)
	}
	return 0
}
