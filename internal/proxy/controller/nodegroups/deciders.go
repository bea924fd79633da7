package nodegroups

import (
	"sync"
	"sync/atomic"

	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/util/sets"

	"edgeproxy.io/edgeproxy/internal/kube/nodegroup"
	"edgeproxy.io/edgeproxy/pkg/cache"
)

// Deciders tells the write guards, in every replica, by which labels a node could choose its group.
type Deciders struct {
	groups  *cache.Store
	current atomic.Bool // whether keys reflects the store

	mu   sync.Mutex
	keys sets.Set[string] // of every group's matchLabels
}

// NewDeciders follows the NodeGroups until the cache is closed.
func NewDeciders(c *cache.Cache) *Deciders {
	d := &Deciders{}
	c.Listen(func(change cache.Change) {
		if change.Resource == nodegroup.Resource() {
			d.current.Store(false)
		}
	})
	d.groups = c.Acquire(nodegroup.Resource())
	return d
}

// Has reports whether a label can decide a node's group. While the groups are unknown, any can.
func (d *Deciders) Has(label string) bool {
	if label == nodegroup.Label || label == nodegroup.RecordLabel || !d.groups.Synced() || d.groups.Refusal() != nil {
		return true
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.current.Swap(true) {
		d.keys = sets.New[string]()
		for _, group := range d.groups.List(cache.Query{}) {
			for key := range gjson.GetBytes(group.JSON(), "spec.matchLabels").Map() {
				d.keys.Insert(key)
			}
		}
	}
	return d.keys.Has(label)
}
