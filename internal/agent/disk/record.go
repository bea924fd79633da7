package disk

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"math/bits"

	"github.com/cespare/xxhash/v2"
)

// The names in the file. Every release keeps metaBucket and formatKey as they
// are, so that any release can tell a store that it must not touch.
const (
	formatVersion = 1

	metaBucket = "meta"
	formatKey  = "format" // the version, in decimal
	totalKey   = "total"  // the sum of all records' checksums, which shows a lost record

	checksumSize = 8
	maxPlainName = 1024
)

// boltName turns any string into a name that bbolt takes: not empty, not too
// long, and not metaBucket. The record holds the true names.
func boltName(name string) []byte {
	if len(name) > maxPlainName {
		sum := sha256.Sum256([]byte(name))
		return append([]byte{'#'}, sum[:]...)
	}
	return append([]byte{'/'}, name...)
}

// record is one stored value. Encoded, it is the XXH64 of all that follows
// (big-endian), bucket and key (each after its length as a uvarint), prefix and value.
// A parsed record has no prefix.
type record struct {
	bucket, key   string
	prefix, value []byte
}

// size returns the length of the encoded record.
func (r record) size() int {
	return checksumSize + chunkSize(len(r.bucket)) + chunkSize(len(r.key)) + len(r.prefix) + len(r.value)
}

// chunkSize returns what n bytes take together with their length.
func chunkSize(n int) int { return (bits.Len(uint(n)|1)+6)/7 + n }

func (r record) encode() []byte { return r.appendTo(make([]byte, 0, r.size())) }

func (r record) appendTo(dst []byte) []byte {
	start := len(dst)
	dst = append(dst, make([]byte, checksumSize)...)
	dst = appendChunk(dst, r.bucket)
	dst = appendChunk(dst, r.key)
	dst = append(append(dst, r.prefix...), r.value...)
	binary.BigEndian.PutUint64(dst[start:], xxhash.Sum64(dst[start+checksumSize:]))
	return dst
}

// parseRecord returns a record whose value shares data's memory.
func parseRecord(data []byte) (record, error) {
	if len(data) < checksumSize || checksumOf(data) != xxhash.Sum64(data[checksumSize:]) {
		return record{}, errors.New("wrong checksum")
	}
	bucket, rest, hasBucket := cutChunk(data[checksumSize:])
	key, value, hasKey := cutChunk(rest)
	if !hasBucket || !hasKey {
		return record{}, errors.New("a name runs past the end of the record")
	}
	return record{bucket: string(bucket), key: string(key), value: value}, nil
}

// checksumOf returns the checksum that data starts with, or 0 for no record.
func checksumOf(data []byte) uint64 {
	if len(data) < checksumSize {
		return 0
	}
	return binary.BigEndian.Uint64(data)
}
