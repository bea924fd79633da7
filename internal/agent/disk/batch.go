package disk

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
	drop bool // comes before keys
	keys map[string]change
}

type change struct {
	value   []byte
	deleted bool
}

func (b *batch) add(op Op) {
	switch op.kind {
	case opPut, opDelete:
		b.bucket(op.bucket).keys[op.key] = change{value: op.value, deleted: op.kind == opDelete}
	case opDrop:
		*b.bucket(op.bucket) = bucketChanges{drop: true, keys: map[string]change{}}
	case opErase:
		b.erase = true
	}
}

func (b *batch) bucket(name string) *bucketChanges {
	if b.buckets == nil {
		b.buckets = map[string]*bucketChanges{}
	}
	if b.buckets[name] == nil {
		b.buckets[name] = &bucketChanges{keys: map[string]change{}}
	}
	return b.buckets[name]
}

// extend adds the effect of a batch that was queued after b.
func (b *batch) extend(later batch) {
	b.erase = b.erase || later.erase
	for name, changes := range later.buckets {
		if changes.drop {
			b.add(Drop(name))
		}
		keys := b.bucket(name).keys
		for key, c := range changes.keys {
			keys[key] = c
		}
	}
}

// prune forgets removals of what was never stored. Without it, objects that
// come and go while the disk is full would grow the batch without end.
func (b *batch) prune(hasBucket func(bucket string) bool, hasKey func(bucket, key string) bool) {
	for name, changes := range b.buckets {
		changes.drop = changes.drop && hasBucket(name)
		for key, c := range changes.keys {
			if c.deleted && (changes.drop || !hasKey(name, key)) {
				delete(changes.keys, key)
			}
		}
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
		for key, c := range changes.keys {
			if c.deleted {
				ops = append(ops, Delete(name, key))
			} else {
				ops = append(ops, Put(name, key, c.value))
			}
		}
	}
	return ops
}

// apply makes contents what they will be once ops are committed.
func (c Contents) apply(ops []Op) {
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
