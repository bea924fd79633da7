package disk

import (
	"encoding/binary"
	"hash/maphash"
)

// backlog is a batch that waits for the journal or the file. It leaves out the
// removal of what was never taken from it. So however long the disk hangs, it has
// one op for each key that exists, and one for each that existed at the last take.
type backlog struct {
	batch
	seed maphash.Seed
	// taken has, by bucket, the hashes of the keys that exist after all ops taken so far.
	taken map[string]map[keyHash]struct{}
}

// keyHash takes half as much of a set as a uint64, which is padded there.
type keyHash [8]byte

func (b *backlog) hash(key string) (sum keyHash) {
	binary.LittleEndian.PutUint64(sum[:], maphash.String(b.seed, key))
	return sum
}

// newBacklog returns an empty backlog that follows contents.
func newBacklog(contents Contents) backlog {
	b := backlog{seed: maphash.MakeSeed(), taken: map[string]map[keyHash]struct{}{}}
	for bucket, values := range contents {
		for key := range values {
			b.record(Put(bucket, key, nil))
		}
	}
	return b
}

func (b *backlog) add(ops ...Op) {
	for _, op := range ops {
		switch {
		case op.kind == opDrop && b.taken[op.bucket] == nil:
			delete(b.buckets, op.bucket)
		case op.kind == opDelete && !b.wasTaken(op.bucket, op.key):
			b.cancel(op.bucket, op.key)
		default:
			b.batch.add(op)
		}
	}
}

func (b *backlog) wasTaken(bucket, key string) bool {
	_, found := b.taken[bucket][b.hash(key)]
	return found
}

// cancel forgets the op on a key, if there is one.
func (b *backlog) cancel(bucket, key string) {
	changes := b.buckets[bucket]
	if changes == nil {
		return
	}
	delete(changes.keys, key)
	if !changes.drop && len(changes.keys) == 0 {
		delete(b.buckets, bucket)
	}
}

// take empties the backlog. The caller must not lose the ops.
func (b *backlog) take() batch {
	taken := b.batch
	b.batch = batch{}
	for op := range taken.all() {
		b.record(op)
	}
	return taken
}

func (b *backlog) record(op Op) {
	switch op.kind {
	case opPut:
		if b.taken[op.bucket] == nil {
			b.taken[op.bucket] = map[keyHash]struct{}{}
		}
		b.taken[op.bucket][b.hash(op.key)] = struct{}{}
	case opDelete:
		delete(b.taken[op.bucket], b.hash(op.key))
		if len(b.taken[op.bucket]) == 0 {
			delete(b.taken, op.bucket)
		}
	case opDrop:
		delete(b.taken, op.bucket)
	}
}
