// Package delta writes one byte string as edits of another.
//
// A delta is a sequence of operations. Each starts with the uvarint
// length<<1|copy. A literal is followed by its bytes. A copy is followed by a
// zigzag varint: its offset in the base, counted from the end of the last copy.
package delta

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/bits"
)

const (
	gram   = 8  // the shortest copy
	stride = 4  // the base is indexed at every stride-th byte
	nearby = 96 // how far past the last copy a match is looked for directly
)

// ErrMalformed reports a delta that does not fit its base or its limit.
var ErrMalformed = errors.New("malformed delta")

// Append appends the delta that turns base into target.
func Append(dst, base, target []byte) []byte {
	m := matcher{base: base}
	done := 0 // target[:done] is written
	for at := 0; at+gram <= len(target); {
		from, n := m.longest(target[at:])
		if n < gram {
			// New content is likely to go on, so hurry through it.
			at += 1 + (at-done)/64
			continue
		}
		for from > 0 && at > done && base[from-1] == target[at-1] {
			from, at, n = from-1, at-1, n+1
		}
		dst = appendLiteral(dst, target[done:at])
		dst = binary.AppendUvarint(dst, uint64(n)<<1|1)
		dst = binary.AppendVarint(dst, int64(from-m.end))
		at += n
		done, m.end = at, from+n
	}
	return appendLiteral(dst, target[done:])
}

func appendLiteral(dst, literal []byte) []byte {
	if len(literal) == 0 {
		return dst
	}
	return append(binary.AppendUvarint(dst, uint64(len(literal))<<1), literal...)
}

type matcher struct {
	base  []byte
	end   int     // of the last copy
	table []int32 // a gram's hash to its offset plus one
	shift int
}

// longest finds a run of the base with which rest begins.
func (m *matcher) longest(rest []byte) (from, n int) {
	window := m.base[m.end:min(m.end+nearby, len(m.base))]
	if i := bytes.Index(window, rest[:gram]); i >= 0 {
		from = m.end + i
		if n = commonPrefix(m.base[from:], rest); n >= 4*gram {
			return from, n
		}
	}
	if m.table == nil {
		m.index()
	}
	if other := int(m.table[m.hash(rest)]) - 1; other >= 0 {
		if length := commonPrefix(m.base[other:], rest); length > n {
			return other, length
		}
	}
	return from, n
}

func (m *matcher) index() {
	width := bits.Len(uint(len(m.base)/stride)) + 1
	m.table, m.shift = make([]int32, 1<<width), 64-width
	for at := 0; at+gram <= len(m.base); at += stride {
		m.table[m.hash(m.base[at:])] = int32(at + 1)
	}
}

func (m *matcher) hash(b []byte) uint64 {
	return binary.LittleEndian.Uint64(b) * 0x9e3779b97f4a7c15 >> m.shift
}

func commonPrefix(a, b []byte) int {
	n, limit := 0, min(len(a), len(b))
	for n+8 <= limit && binary.LittleEndian.Uint64(a[n:]) == binary.LittleEndian.Uint64(b[n:]) {
		n += 8
	}
	for n < limit && a[n] == b[n] {
		n++
	}
	return n
}

// Apply returns the target of a delta, which may be at most limit bytes long.
func Apply(base, delta []byte, limit int) ([]byte, error) {
	// The first pass checks and measures, so that the result wastes no memory.
	size := 0
	if !walk(base, delta, func(run []byte) bool { size += len(run); return size <= limit }) {
		return nil, ErrMalformed
	}
	target := make([]byte, 0, size)
	walk(base, delta, func(run []byte) bool { target = append(target, run...); return true })
	return target, nil
}

func walk(base, delta []byte, emit func([]byte) bool) bool {
	end := int64(0)
	for len(delta) > 0 {
		op, width := binary.Uvarint(delta)
		if width <= 0 {
			return false
		}
		delta = delta[width:]
		n := int64(op >> 1)

		var run []byte
		if op&1 == 0 {
			if n > int64(len(delta)) {
				return false
			}
			run, delta = delta[:n], delta[n:]
		} else {
			offset, width := binary.Varint(delta)
			size := int64(len(base))
			if width <= 0 || offset < -end || offset > size-end || n > size-end-offset {
				return false
			}
			delta = delta[width:]
			end += offset + n
			run = base[end-n : end]
		}
		if !emit(run) {
			return false
		}
	}
	return true
}
