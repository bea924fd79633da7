package transport

import (
	"hash/maphash"
	"math"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

const (
	// packedBudget bounds a catalog's packed batches, in bytes.
	packedBudget = 32 << 20
	// packedLife is how long they outlast their last use, at most.
	packedLife = 20 * time.Second
)

// packedBatches keeps the compressed batches of first syncs by their content, so that
// a further node with the same view costs little more than the writing.
type packedBatches struct {
	mu      sync.Mutex
	seed    maphash.Seed
	batches *simplelru.LRU[uint64, []byte] // nil while no first sync is under way
	bytes   int
	expiry  *time.Timer
}

// get returns the packed records of a batch whose transitions have no base. It calls pack if need be.
func (p *packedBatches) get(b batch, pack func() []byte) []byte {
	life := min(packedLife, b.stream.session.server.retention())
	p.mu.Lock()
	if p.batches == nil {
		p.seed, p.bytes, p.expiry = maphash.MakeSeed(), 0, time.AfterFunc(life, p.drop)
		// NewLRU fails only for a size below one.
		p.batches, _ = simplelru.NewLRU(math.MaxInt, func(_ uint64, packed []byte) { p.bytes -= len(packed) })
	}
	p.expiry.Reset(life)
	batches, key := p.batches, b.contentHash(p.seed)
	packed, known := batches.Get(key)
	p.mu.Unlock()
	if known {
		return packed
	}

	packed = pack()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.batches == batches && !batches.Contains(key) {
		batches.Add(key, packed)
		for p.bytes += len(packed); p.bytes > packedBudget; {
			batches.RemoveOldest()
		}
	}
	return packed
}

func (p *packedBatches) drop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.batches = nil
}

func (b batch) contentHash(seed maphash.Seed) uint64 {
	var sum uint64
	for i, t := range b.transitions {
		var lender uint64
		if b.lenders != nil && b.lenders[i] != nil {
			lender = b.lenders[i].subscribe.stream + 1
		}
		sum = maphash.Comparable(seed, [...]uint64{sum, uint64(t.id), t.want.fullHash, t.want.tag(), lender})
	}
	return sum
}
