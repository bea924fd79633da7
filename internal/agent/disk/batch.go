package disk

import (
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
)

// Op is one change to the store. The zero Op does nothing.
type Op struct {
	kind        opKind
	bucket, key string
	value       []byte
}

// Put sets a key. The value is not copied, and must never be changed again.
func Put(bucket, key string, value []byte) Op {
	return Op{kind: opPut, bucket: bucket, key: key, value: value}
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
	drop bool          // comes before keys
	keys map[string]Op // the last Put or Delete of each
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
		}
	}
}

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

// ops returns ops that have the batch's effect.
func (b *batch) ops() (ops []Op) {
	if b.erase {
		ops = append(ops, Erase())
	}
	for name, changes := range b.buckets {
		if changes.drop {
			ops = append(ops, Drop(name))
		}
		ops = slices.AppendSeq(ops, maps.Values(changes.keys))
	}
	return ops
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
		case opDelete:
			if delete(c[op.bucket], op.key); len(c[op.bucket]) == 0 {
				delete(c, op.bucket)
			}
		case opDrop:
			delete(c, op.bucket)
		}
	}
}
