package cache

import (
	"fmt"
	"math"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"edgeproxy.io/edgeproxy/internal/wire/canon"
)

// decodedBudget bounds the decoded forms by the size of their JSON. On the heap
// they take about eight times as much.
const decodedBudget = 2 << 20

// decodedForms keeps the most recently used objects decoded.
type decodedForms struct {
	mu    sync.Mutex
	lru   *simplelru.LRU[*Object, *unstructured.Unstructured]
	bytes int
}

func newDecodedForms() *decodedForms {
	d := &decodedForms{}
	// NewLRU fails only for a size below one.
	d.lru, _ = simplelru.NewLRU(math.MaxInt, func(o *Object, _ *unstructured.Unstructured) { d.bytes -= len(o.JSON()) })
	return d
}

func (d *decodedForms) add(o *Object, u *unstructured.Unstructured) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.lru.Contains(o) {
		return
	}
	d.lru.Add(o, u)
	d.bytes += len(o.JSON())
	for d.bytes > decodedBudget && d.lru.Len() > 1 {
		d.lru.RemoveOldest()
	}
}

func (d *decodedForms) remove(o *Object) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.lru.Remove(o)
}

// Decode returns o as a map. The result is shared and must not be changed.
func (c *Cache) Decode(o *Object) *unstructured.Unstructured {
	c.decoded.mu.Lock()
	u, ok := c.decoded.lru.Get(o)
	c.decoded.mu.Unlock()
	if ok {
		return u
	}
	content, err := canon.Unmarshal(o.JSON())
	if err != nil {
		panic(fmt.Sprintf("cache: the encoding of %s does not decode: %v", o.key, err))
	}
	u = &unstructured.Unstructured{Object: content}
	c.decoded.add(o, u)
	return u
}
