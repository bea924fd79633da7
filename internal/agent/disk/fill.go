package disk

import (
	"maps"
	"slices"

	bolt "go.etcd.io/bbolt"
)

// bbolt holds all that a transaction writes in memory, twice, and maps the pages around
// each one that it changes. So a part ends at either of these.
const (
	partBytes = 512 << 10
	partPages = 64
)

// Filling says that a bucket is not in use yet, so that it is valid with any of the batch's
// changes while key has the value interim. A large batch is then committed in parts: first
// interim and the bucket's other keys, and last the key itself with the rest of the batch.
// The same Write must put or delete the key.
func Filling(bucket, key string, interim []byte) Op {
	return Op{kind: opFilling, bucket: bucket, key: key, value: interim}
}

// goesInParts reports whether the changes may go ahead of their batch, and are worth it.
// After a drop they may not: the file still has the bucket's predecessor.
func (c *bucketChanges) goesInParts() bool {
	if c.filling.kind != opFilling || c.drop {
		return false
	}
	size := 0
	for _, op := range c.keys {
		size += op.size()
	}
	return size > partBytes || len(c.keys) > partPages
}

// commitParts commits what may go ahead of a batch, and takes it out of the batch.
func (f *file) commitParts(b *batch) (written bool, err error) {
	for name, changes := range b.buckets {
		if !changes.goesInParts() {
			continue
		}
		// On a full disk the parts fail, and the batch is not reached.
		if _, err := f.update(func(w *writer) error { b.prune(w.tx.Bucket); return nil }); err != nil {
			return written, err
		}
		interim := Put(name, changes.filling.key, changes.filling.value)
		keys := slices.Sorted(maps.Keys(changes.keys))
		keys = slices.DeleteFunc(keys, func(key string) bool { return key == interim.key })
		for len(keys) > 0 {
			var count int
			changed, err := f.update(func(w *writer) (err error) {
				count, err = w.part(interim, changes, keys)
				return err
			})
			if err != nil {
				return written, err
			}
			written = written || changed
			for _, key := range keys[:count] {
				delete(changes.keys, key)
			}
			keys = keys[count:]
		}
	}
	return written, nil
}

// part writes interim and the changes of the first few keys, and returns how many.
func (w *writer) part(interim Op, changes *bucketChanges, keys []string) (count int, err error) {
	bucket, err := w.tx.CreateBucketIfNotExists(boltName(interim.bucket))
	if err != nil {
		return 0, err
	}
	if err := w.set(bucket, interim); err != nil {
		return 0, err
	}
	for size := 0; count < len(keys) && size < partBytes && changedPages(w.tx) < partPages; count++ {
		op := changes.keys[keys[count]]
		if err := w.set(bucket, op); err != nil {
			return 0, err
		}
		size += op.size()
	}
	return count, nil
}

func changedPages(tx *bolt.Tx) int64 {
	stats := tx.Stats()
	return stats.GetNodeCount()
}
