package transport

import "math"

// digest is a hash of a set of objects that does not depend on their order.
type digest struct {
	count int
	sum   uint64
}

// add multiplies, so that the sum changes if two objects swap tags. ID and tag are hashes already.
func (d *digest) add(id ID, tag uint64) {
	d.count++
	d.sum += (uint64(id) | 1) * (tag ^ uint64(id)>>1)
}

// replace takes one object out and puts another in. Either may be nil, or a hold, which does not count.
func (d *digest) replace(id ID, old, next *Object) {
	var gone digest
	if old != nil && !old.isHold {
		gone.add(id, old.tag())
	}
	if next != nil && !next.isHold {
		d.add(id, next.tag())
	}
	d.count, d.sum = d.count-gone.count, d.sum-gone.sum
}

const maxBuckets = 4096

// bucketsFor balances a summary, at 8 bytes a bucket, against an inventory, at
// 16 bytes an object, when a few objects differ.
func bucketsFor(objects int) int {
	return min(max(int(2*math.Sqrt(float64(objects))), 1), maxBuckets)
}

func bucketOf(id ID, buckets int) int { return int(uint64(id) % uint64(buckets)) }

// inventory lists a node's objects in the buckets whose digests differ from the proxy's summary.
type inventory struct {
	differs []byte // a bit for each bucket
	tags    map[ID]uint64
}

func (inv inventory) covers(bucket int) bool { return inv.differs[bucket/8]&(1<<(bucket%8)) != 0 }

func (inv inventory) append(f fields) fields {
	f = f.bytes(inv.differs).int(len(inv.tags))
	for id, tag := range inv.tags {
		f = f.hash(uint64(id)).hash(tag)
	}
	return f
}

func scanInventory(s *scanner) inventory {
	inv := inventory{differs: s.bytes(), tags: map[ID]uint64{}}
	for range s.count(16) {
		id := ID(s.hash())
		inv.tags[id] = s.hash()
	}
	return inv
}
