package store

import (
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

// maxShown bounds the filtered copies that are remembered for one resource.
const maxShown = 4096

// shown is a filtered copy that a live response gave out while no collection
// held the object. Nothing will tell the agent when that object's view changes,
// so it must find out by reading again.
type shown struct {
	cluster uint64
	view    string
}

// LocalVersion returns the version under which to show an object that came in a
// live response. view names what filters made of it, and is empty if they
// changed nothing that a write could damage.
func (s *Store) LocalVersion(resource schema.GroupResource, key types.NamespacedName, cluster uint64, view string) uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	v := s.versionsOf(resource)
	last, known := v.shown[key]
	delete(v.shown, key)
	if view != "" && !s.holds(v, key) {
		if len(v.shown) == maxShown {
			clear(v.shown)
		}
		v.shown[key] = shown{cluster, view}
	}
	if known && last.cluster == cluster && last.view != view {
		return v.assign(key, cluster, v.clock, true, 0) // no copy has this tag
	}
	return v.assign(key, cluster, 0, false, 0)
}

// ShownFiltered reports whether a client may hold a filtered copy of an object
// whose view has changed since, unknown to the agent.
func (s *Store) ShownFiltered(resource schema.GroupResource, key types.NamespacedName) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, known := s.versionsOf(resource).shown[key]
	return known
}

func (s *Store) holds(v *versions, key types.NamespacedName) bool {
	for _, c := range s.collections {
		if c.versions == v && c.items[key] != nil {
			return true
		}
	}
	return false
}
