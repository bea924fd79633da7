package store

import (
	"cmp"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

// StaleVersion is what ClusterVersion returns for an outdated version. No object
// has it, so the API server answers with its own 409.
const StaleVersion = 1

// versions gives out the resourceVersions of one resource.
//
// An object normally keeps the version that it has in the cluster. But versions
// must rise within a collection and for each object, also when only the view
// changed or etcd was restored. The object then gets the next local version,
// and an alias by which writes are translated back.
type versions struct {
	resource schema.GroupResource
	clock    uint64 // the highest version given out
	raised   uint64 // the highest that may not be the cluster's
	aliases  map[types.NamespacedName]*alias
	shown    map[types.NamespacedName]*remembered
}

// untagged is the tag of a copy from a live response.
const untagged = 0

type alias struct {
	// The local versions from since to local stand for cluster.
	cluster, since, local uint64
	// lowest is the first version that this object was raised to.
	lowest uint64
	// outdatesCluster says that a client who presents cluster itself has an
	// outdated copy: from before the view changed, or from when it was a local one.
	outdatesCluster bool
	tag             uint64
	made            time.Time
}

func (s *Store) versionsOf(resource schema.GroupResource) *versions {
	v := s.versions[resource]
	if v == nil {
		v = &versions{resource: resource, aliases: map[types.NamespacedName]*alias{}, shown: map[types.NamespacedName]*remembered{}}
		s.versions[resource] = v
	}
	return v
}

// next returns a version above all others.
func (v *versions) next() uint64 {
	v.clock++
	v.raised = v.clock
	return v.clock
}

// assign returns the local version, above floor, of an object that has the
// version cluster. viewChanged says that it had that before, with other content.
func (v *versions) assign(key types.NamespacedName, cluster, tag uint64, viewChanged bool, floor uint64) uint64 {
	a := v.aliases[key]
	switch {
	case a != nil && a.cluster == cluster && (!viewChanged || tag != untagged && (a.tag == tag || a.tag == untagged)):
		// Another collection or a live read got here first.
		if a.tag = cmp.Or(a.tag, tag); a.local <= floor {
			a.local = v.next()
		}
		return a.local
	case !viewChanged && cluster > floor && (a == nil || cluster > a.local):
		delete(v.aliases, key)
		v.clock = max(v.clock, cluster)
		return cluster
	}
	local := v.next()
	next := &alias{cluster: cluster, since: local, local: local, lowest: local, outdatesCluster: viewChanged, tag: tag, made: time.Now()}
	if a != nil {
		next.lowest = a.lowest
		next.outdatesCluster = viewChanged || cluster >= a.lowest
	}
	v.aliases[key] = next
	return local
}

// LocalVersion is Show for what cannot be written back as the object itself.
func (s *Store) LocalVersion(resource schema.GroupResource, key types.NamespacedName, cluster uint64) uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.versionsOf(resource).assign(key, cluster, untagged, false, 0)
}

// ClusterVersion translates the version that a client's write depends on.
func (s *Store) ClusterVersion(resource schema.GroupResource, key types.NamespacedName, local uint64) uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch a := s.versionsOf(resource).aliases[key]; {
	case a == nil || local > a.local:
		return local
	case local >= a.since || local == a.cluster && !a.outdatesCluster:
		return a.cluster
	default:
		return StaleVersion
	}
}
