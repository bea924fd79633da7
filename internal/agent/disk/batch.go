package disk

import (
	"iter"
	"maps"
	"slices"

	bolt "go.etcd.io/bbolt"
)

type opKind uint8

const (
	opPut opKind = iota + 1
	opDelete
	opDrop
	opErase
	opFilling
)

// Op is one change to the store. The zero Op does nothing.
type Op struct {
	kind        opKind
	bucket, key string
	// The value to store is prefix and then value.
	prefix, value []byte
}

func (op Op) size() int { return len(op.key) + len(op.prefix) + len(op.value) }

func (op Op) record() record { return record{op.bucket, op.key, op.prefix, op.value} }

// Put sets a key. The value is not copied, and must never be changed again.
func Put(bucket, key string, value []byte) Op {
	return Op{kind: opPut, bucket: bucket, key: key, value: value}
}

// PutPrefixed is Put for a value in two parts, which saves a copy of the second.
func PutPrefixed(bucket, key string, prefix, value []byte) Op {
	return Op{kind: opPut, bucket: bucket, key: key, prefix: prefix, value: value}
}

// Delete removes a key, if it is there.
func Delete(bucket, key string) Op { return Op{kind: opDelete, bucket: bucket, key: key} }

// Drop removes every key of a bucket.
func Drop(bucket string) Op { return Op{kind: opDrop, bucket: bucket} }

// Erase says that the batch removes or replaces secret data, whose old bytes
// must then leave the file too.
func Erase() Op { return Op{kind: opErase} }

// batch is the net effect of a run of ops, with at most one entry per key.
type batch struct {
	buckets map[string]*bucketChanges
	erase   bool
}

type bucketChanges struct {
	drop    bool          // comes before keys
	keys    map[string]Op // the last Put or Delete of each
	filling Op            // the last Filling, if any
}

func (b *batch) add(ops ...Op) {
	for _, op := range ops {
		switch op.kind {
		case opPut, opDelete:
			b.bucket(op.bucket).keys[op.key] = op
		case opDrop:
			*b.bucket(op.bucket) = bucketChanges{drop: true, keys: map[string]Op{}}
		case opErase:
			b.erase = true
		case opFilling:
			b.bucket(op.bucket).filling = op
		}
	}
}

// join adds a later batch, which must not be used again.
func (b *batch) join(later batch) {
	b.erase = b.erase || later.erase
	for name, changes := range later.buckets {
		earlier := b.bucket(name)
		if changes.drop {
			*earlier = *changes
			continue
		}
		if len(earlier.keys) == 0 {
			earlier.keys = changes.keys
		} else {
			maps.Copy(earlier.keys, changes.keys)
		}
		if changes.filling.kind == opFilling {
			earlier.filling = changes.filling
		}
	}
}

func (b *batch) empty() bool { return len(b.buckets) == 0 && !b.erase }

func (b *batch) bucket(name string) *bucketChanges {
	if b.buckets == nil {
		b.buckets = map[string]*bucketChanges{}
	}
	if b.buckets[name] == nil {
		b.buckets[name] = &bucketChanges{keys: map[string]Op{}}
	}
	return b.buckets[name]
}

// prune forgets removals of what was never stored. Without it, objects that
// come and go while the disk is full would grow the batch without end.
func (b *batch) prune(stored func(name []byte) *bolt.Bucket) {
	for name, changes := range b.buckets {
		bucket := stored(boltName(name))
		changes.drop = changes.drop && bucket != nil
		maps.DeleteFunc(changes.keys, func(key string, op Op) bool {
			return op.kind == opDelete && (changes.drop || bucket == nil || bucket.Get(boltName(key)) == nil)
		})
		if !changes.drop && len(changes.keys) == 0 {
			delete(b.buckets, name)
		}
	}
}

// all yields ops that have the batch's effect.
func (b *batch) all() iter.Seq[Op] {
	return func(yield func(Op) bool) {
		if b.erase && !yield(Erase()) {
			return
		}
		for name, changes := range b.buckets {
			if changes.drop && !yield(Drop(name)) {
				return
			}
			if changes.filling.kind == opFilling && !yield(changes.filling) {
				return
			}
			for _, op := range changes.keys {
				if !yield(op) {
					return
				}
			}
		}
	}
}

// apply makes contents what they will be once ops are committed.
func (c Contents) apply(ops ...Op) {
	for _, op := range ops {
		switch op.kind {
		case opPut:
			if c[op.bucket] == nil {
				c[op.bucket] = map[string][]byte{}
			}
			c[op.bucket][op.key] = op.value
			if op.prefix != nil {
				c[op.bucket][op.key] = slices.Concat(op.prefix, op.value)
			}
		case opDelete:
			if delete(c[op.bucket], op.key); len(c[op.bucket]) == 0 {
				delete(c, op.bucket)
			}
		case opDrop:
			delete(c, op.bucket)
		}
	}
}
