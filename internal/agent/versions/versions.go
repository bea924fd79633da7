// Package versions gives out the resourceVersions that local clients see, and says
// what each of them means.
//
// Objects and deletions keep the versions that they have in the cluster. But versions
// must rise within a collection and for each object, also when only the view changed
// or etcd was restored. The agent then takes a number above all others: a raised version.
// If the cluster later uses that number itself, the object is raised too. So within a
// resource no number has two meanings.
//
//	versions.go  which numbers are raised
//	alias.go     which version an object gets, and which of the cluster's a write names
//	live.go      the copies that clients got in live responses
//	given.go     where a watch can start, and which writes a list must have
//	progress.go  how far a collection has come in the cluster's history
//
// Nothing here is safe for concurrent use. The store's lock guards it.
package versions

import (
	"slices"
	"sort"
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
			name: resource, disk: r.disk, aliases: map[types.NamespacedName]*aliases{}, live: map[types.NamespacedName]*liveEntry{},
			given: map[uint64]*given{}, lists: map[List]*forwardedList{},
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
		if v.highest == 0 && v.writes == (Writes{}) && len(collections[v]) == 0 { // clients may name any resource
			delete(r.resources, name)
		}
		v.sweepLive(elapsed, linger)
		v.sweepGiven(elapsed)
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
	name    schema.GroupResource
	disk    disk.Writer
	highest uint64 // of all versions given out
	// raised has the raised versions above uncertain, in rising order. Of those up to
	// uncertain, which are from before the agent started or long ago, any may be raised.
	raised    []span
	uncertain uint64
	// listVersion is the last raised version that no object has.
	listVersion uint64
	now         Moment

	aliases map[types.NamespacedName]*aliases
	live    map[types.NamespacedName]*liveEntry
	given   map[uint64]*given
	lists   map[List]*forwardedList
	writes  Writes
}

// span is the numbers from first to last.
type span struct{ first, last uint64 }

// maxSpans bounds Resource.raised.
const maxSpans = 1024

// Highest returns the highest version given out.
func (v *Resource) Highest() uint64 { return v.highest }

// observe records that one of the cluster's versions was given out.
func (v *Resource) observe(version uint64) { v.highest = max(v.highest, version) }

// Next returns a raised version.
func (v *Resource) Next() uint64 {
	v.highest++
	if n := len(v.raised); n > 0 && v.raised[n-1].last == v.highest-1 {
		v.raised[n-1].last = v.highest
		return v.highest
	}
	if len(v.raised) == maxSpans {
		v.uncertain, v.raised = max(v.uncertain, v.raised[0].last), v.raised[1:]
	}
	v.raised = append(v.raised, span{v.highest, v.highest})
	return v.highest
}

// IsRaised reports whether a version is known to be raised.
func (v *Resource) IsRaised(version uint64) bool {
	i := sort.Search(len(v.raised), func(i int) bool { return v.raised[i].last >= version })
	return i < len(v.raised) && v.raised[i].first <= version
}

func (v *Resource) mayBeRaised(version uint64) bool {
	return version <= v.uncertain || v.IsRaised(version)
}

// IsFromCluster reports whether a version is certain to be one of the cluster's.
func (v *Resource) IsFromCluster(version uint64) bool {
	return version <= v.highest && !v.mayBeRaised(version)
}

// ForList returns the version of a list that is at the local version current, and is to
// be no lower than atLeast.
func (v *Resource) ForList(current, atLeast uint64) uint64 {
	switch {
	case current >= atLeast:
		return current
	case !v.IsRaised(atLeast):
		v.observe(atLeast)
		return atLeast
	case v.listVersion != v.highest:
		v.listVersion = v.Next()
	}
	return v.listVersion
}

// ForFirstList is ForList for a collection that has no history yet. It does not share a
// raised version with a response, since a watch from that may need earlier events.
func (v *Resource) ForFirstList(current, reached uint64) uint64 {
	version := v.ForList(current, max(reached, Stale+1))
	if version == current && version != v.listVersion && v.IsRaised(version) && v.given[version] != nil {
		return v.ForList(0, version)
	}
	return version
}

// Resume goes on from a version that was given out before the agent started.
func (v *Resource) Resume(version uint64) {
	v.observe(version)
	v.uncertain = v.highest
}
