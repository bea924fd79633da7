// Package intern keeps equal byte slices in memory once.
package intern

import (
	"bytes"
	"hash/maphash"
	"maps"
	"sync"
	"unsafe"
	"weak"
)

// minSweep is the least number of entries at which those of freed slices are removed.
const minSweep = 1024

// Pool finds slices by their content. It keeps none of them alive, so nothing has
// to be released. It is safe for concurrent use.
type Pool struct {
	seed maphash.Seed

	mu      sync.Mutex
	entries map[uint64]entry
	sweepAt int
}

// entry is a weak slice.
type entry struct {
	first  weak.Pointer[byte]
	length int
}

// bytes returns the slice, or nil if it has been freed.
func (e entry) bytes() []byte {
	first := e.first.Value()
	if first == nil {
		return nil
	}
	return unsafe.Slice(first, e.length)
}

// NewPool returns an empty pool.
func NewPool() *Pool {
	return &Pool{seed: maphash.MakeSeed(), entries: map[uint64]entry{}, sweepAt: minSweep}
}

// Bytes returns an earlier slice that equals data and is still in use, or else data.
// Neither may be changed afterwards.
func (p *Pool) Bytes(data []byte) []byte {
	if len(data) == 0 {
		return data
	}
	sum := maphash.Bytes(p.seed, data)
	p.mu.Lock()
	defer p.mu.Unlock()
	if earlier := p.entries[sum].bytes(); bytes.Equal(earlier, data) {
		return earlier
	}
	if len(p.entries) >= p.sweepAt {
		maps.DeleteFunc(p.entries, func(_ uint64, e entry) bool { return e.bytes() == nil })
		p.sweepAt = max(minSweep, len(p.entries)*3/2)
	}
	p.entries[sum] = entry{weak.Make(&data[0]), len(data)}
	return data
}
