// Package versions gives out the resourceVersions that local clients see, and
// translates them back for writes.
//
// An object normally keeps the version that it has in the cluster. But versions
// must rise within a collection and for each object, also when only the view
// changed or etcd was restored. The object is then raised to the next local
// version, and gets an alias that says which of the cluster's that stands for.
//
// Nothing here is safe for concurrent use. The store's lock guards it.
package versions

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/internal/agent/disk"
)

// Stale is what Resource.Cluster returns for an outdated version. No object has
// it, so the API server answers with its own 409.
const Stale = 1

// Untagged stands for the tag of a copy from a live response, which has none.
const Untagged = 0

// Registry has the versions of every resource.
type Registry struct {
	disk      disk.Writer
	resources map[schema.GroupResource]*Resource
}

// NewRegistry returns an empty registry.
func NewRegistry(w disk.Writer) *Registry {
	return &Registry{disk: w, resources: map[schema.GroupResource]*Resource{}}
}

// Of returns the versions of a resource.
func (r *Registry) Of(resource schema.GroupResource) *Resource {
	if r.resources[resource] == nil {
		r.resources[resource] = &Resource{
			name: resource, disk: r.disk, aliases: map[types.NamespacedName]*alias{}, live: map[types.NamespacedName]*liveEntry{},
		}
	}
	return r.resources[resource]
}

// Len counts the resources.
func (r *Registry) Len() int { return len(r.resources) }

// Collection is a set of objects whose versions must stay translatable.
type Collection interface {
	Contains(types.NamespacedName) bool
}

// Sweep lets elapsed pass. It forgets old live copies, and the aliases that
// neither such a copy nor a collection needs.
func (r *Registry) Sweep(elapsed, linger time.Duration, collections map[*Resource][]Collection) {
	for name, v := range r.resources {
		if v.highest == 0 && len(collections[v]) == 0 { // clients may name any resource
			delete(r.resources, name)
		}
		v.sweepLive(elapsed, linger)
		for key, a := range v.aliases {
			a.unchecked += elapsed
			if a.unchecked < linger {
				continue
			}
			a.unchecked = 0
			contains := func(c Collection) bool { return c.Contains(key) }
			if v.live[key] == nil && !slices.ContainsFunc(collections[v], contains) {
				delete(v.aliases, key)
			}
		}
	}
}

// Resource has the versions of one resource, which all its collections share.
type Resource struct {
	name          schema.GroupResource
	disk          disk.Writer
	highest       uint64 // of all versions given out
	highestRaised uint64 // of those that may not be the cluster's
	aliases       map[types.NamespacedName]*alias
	live          map[types.NamespacedName]*liveEntry
}

// alias says that an object's local versions from first to last stand for cluster.
type alias struct {
	cluster, first, last uint64
	// lowest is the first version that this object was ever raised to.
	lowest uint64
	// outdatesCluster says that a client who presents the number cluster has an
	// outdated copy: from before the view changed, or from when that number was a
	// local version.
	outdatesCluster bool
	tag             uint64        // of the copy that was raised
	unchecked       time.Duration // since Sweep last found the alias in use
}

// Highest returns the highest version given out.
func (v *Resource) Highest() uint64 { return v.highest }

// Observe records that one of the cluster's versions was given out.
func (v *Resource) Observe(version uint64) { v.highest = max(v.highest, version) }

// Next returns a local version above all others.
func (v *Resource) Next() uint64 {
	v.highest++
	v.highestRaised = v.highest
	return v.highest
}

// IsFromCluster reports whether a version is certain to be one of the cluster's.
func (v *Resource) IsFromCluster(version uint64) bool {
	return version > v.highestRaised && version <= v.highest
}

// Assign returns the local version, above floor, of a copy that has the version
// cluster. viewChanged says that another copy was served for that version before.
func (v *Resource) Assign(key types.NamespacedName, cluster, tag uint64, viewChanged bool, floor uint64) uint64 {
	a := v.aliases[key]
	if a != nil && a.cluster == cluster {
		sameCopy := tag != Untagged && (a.tag == tag || a.tag == Untagged)
		if !viewChanged || sameCopy { // another collection or a live response raised it first
			a.tag = cmp.Or(a.tag, tag)
			if a.last <= floor {
				a.last = v.Next()
			}
			return a.last
		}
	}
	rises := cluster > floor && (a == nil || cluster > a.last)
	if rises && !viewChanged {
		delete(v.aliases, key)
		v.Observe(cluster)
		return cluster
	}
	local := v.Next()
	next := &alias{cluster: cluster, first: local, last: local, lowest: local, outdatesCluster: viewChanged, tag: tag}
	if a != nil {
		next.lowest = a.lowest
		next.outdatesCluster = viewChanged || cluster >= a.lowest
	}
	v.aliases[key] = next
	return local
}

// Cluster translates the version that a client's write depends on.
func (v *Resource) Cluster(key types.NamespacedName, local uint64) uint64 {
	switch a := v.aliases[key]; {
	case a == nil || local > a.last:
		return local
	case local >= a.first || local == a.cluster && !a.outdatesCluster:
		return a.cluster
	default:
		return Stale
	}
}

// OutdatesCluster is what Restore needs to be told about an object after a restart.
func (v *Resource) OutdatesCluster(key types.NamespacedName) bool {
	a := v.aliases[key]
	return a != nil && a.outdatesCluster
}

// Resume goes on from a version that was given out before the agent started.
func (v *Resource) Resume(version uint64) {
	v.Observe(version)
	v.highestRaised = v.highest
}

// Restore rebuilds an object's alias. It is called for each stored copy.
func (v *Resource) Restore(key types.NamespacedName, cluster, local, tag uint64, outdatesCluster bool) {
	switch a := v.aliases[key]; {
	case cluster == local:
	case a != nil && a.cluster == cluster && a.tag == tag:
		a.first, a.last = min(a.first, local), max(a.last, local)
	case a == nil || a.last < local:
		v.aliases[key] = &alias{cluster: cluster, first: local, last: local, outdatesCluster: outdatesCluster, tag: tag}
	}
}
