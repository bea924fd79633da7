package disk

import (
	"bytes"

	"github.com/cespare/xxhash/v2"
)

// copies has the values that a start has read so far, by hash. Several buckets often
// hold the same object.
type copies map[uint64][]byte

// of returns a copy of a value, which equal values share.
func (c copies) of(value []byte) []byte {
	sum := xxhash.Sum64(value)
	if known, ok := c[sum]; !ok || !bytes.Equal(known, value) {
		c[sum] = bytes.Clone(value)
	}
	return c[sum]
}
