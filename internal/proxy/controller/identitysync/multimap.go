package identitysync

import (
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"

	"edgeproxy.io/edgeproxy/pkg/cache"
)

// multimap indexes a store by a field that the cache does not. It trails the
// store by a moment, but is updated before the work for a change is queued.
type multimap[V comparable] struct {
	mu   sync.Mutex
	keys map[V]sets.Set[cache.Key]
}

func (m *multimap[V]) update(c cache.Change, valueOf func(*cache.Object) (V, bool)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.keys == nil {
		m.keys = map[V]sets.Set[cache.Key]{}
	}
	if c.Old != nil {
		if value, ok := valueOf(c.Old); ok && m.keys[value].Delete(c.Key()).Len() == 0 {
			delete(m.keys, value)
		}
	}
	if c.New != nil {
		if value, ok := valueOf(c.New); ok {
			if m.keys[value] == nil {
				m.keys[value] = sets.New[cache.Key]()
			}
			m.keys[value].Insert(c.Key())
		}
	}
}

func (m *multimap[V]) get(value V) []cache.Key {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.keys[value].UnsortedList()
}
