package store

import (
	"iter"

	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/pkg/transport"
)

// Upstream is exactly what the proxy sent. It alone is resumed from, and stored. Nearly
// every object is served as it came, so Collection.unserved has only the exceptions.

// upstream returns the proxy's copy of an object.
func (c *Collection) upstream(key types.NamespacedName) (item transport.Item, ok bool) {
	if item, ok := c.unserved[key]; ok {
		return item, item.JSON != nil
	}
	if served := c.items[key]; served != nil {
		return served.Item, true
	}
	return transport.Item{}, false
}

// allUpstream yields the proxy's copy of every object.
func (c *Collection) allUpstream() iter.Seq[transport.Item] {
	return func(yield func(transport.Item) bool) {
		for _, item := range c.unserved {
			if item.JSON != nil && !yield(item) {
				return
			}
		}
		for key, served := range c.items {
			if _, differs := c.unserved[key]; !differs && !yield(served.Item) {
				return
			}
		}
	}
}

func (c *Collection) upstreamKeys() []types.NamespacedName {
	keys := make([]types.NamespacedName, 0, len(c.items))
	for item := range c.allUpstream() {
		keys = append(keys, item.Key)
	}
	return keys
}

// setServed changes the served copy of an object, or removes it if item is nil.
// Upstream stays as it is, and must be the source of an item that is not overlaid.
func (c *Collection) setServed(key types.NamespacedName, item *Item) {
	upstream, exists := c.upstream(key)
	if item == nil {
		delete(c.items, key)
	} else {
		c.items[key] = item
	}
	if exists && (item == nil || item.overlaid) {
		c.unserved[key] = upstream
	} else {
		delete(c.unserved, key)
	}
}
