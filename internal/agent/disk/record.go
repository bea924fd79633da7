package disk

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"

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
// (big-endian), bucket and key (each after its length as a uvarint), and value.
type record struct {
	bucket, key string
	value       []byte
}

func (r record) encode() []byte {
	data := make([]byte, checksumSize, checksumSize+2*binary.MaxVarintLen32+len(r.bucket)+len(r.key)+len(r.value))
	data = appendChunk(data, r.bucket)
	data = appendChunk(data, r.key)
	data = append(data, r.value...)
	binary.BigEndian.PutUint64(data, xxhash.Sum64(data[checksumSize:]))
	return data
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
