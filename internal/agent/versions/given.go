package versions

import (
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/pkg/transport"
)

// A client may watch any selection from a version that it has just been given. That
// does not hold for ever, as the cluster's history has no record of changes of view.
const (
	givenFor = 2 * time.Minute
	maxGiven = 1024
	maxLists = 64
)

// given is a version that a client has just been given.
type given struct {
	// point is the cluster's version after which a watch from it must have every change.
	point uint64
	age   time.Duration
}

// Give records that a client has got a local version for what the cluster had at a version.
func (v *Resource) Give(local, cluster uint64) {
	if !v.IsRaised(local) && local > v.uncertain {
		cluster = local
	}
	if earlier := v.given[local]; earlier != nil {
		cluster = min(cluster, earlier.point)
	} else if len(v.given) == maxGiven {
		delete(v.given, slices.Min(slices.Collect(maps.Keys(v.given))))
	}
	if cluster != 0 {
		v.given[local] = &given{point: cluster}
	}
}

// Withdraw undoes Give, for the versions of a collection that has ended.
func (v *Resource) Withdraw(local uint64) { delete(v.given, local) }

// Point returns the cluster's version after which a watch from a local one begins, or 0 if
// that is not known. recent says that a client has just been given the version.
func (v *Resource) Point(local uint64) (point uint64, recent bool) {
	switch g := v.given[local]; {
	case g != nil:
		return g.point, true
	case v.IsFromCluster(local):
		return local, false
	default:
		return 0, false
	}
}

// List names one owner's list.
type List struct {
	Owner string
	Query transport.Query
}

// forwardedList is what a client got in place of a collection's list.
type forwardedList struct {
	local uint64
	views map[types.NamespacedName]string
	age   time.Duration
}

// GiveList returns the local version of a forwarded list, and records the view hash of each
// of its objects. At the limit, a watch from that version may have to list again.
func (v *Resource) GiveList(list List, cluster uint64, views map[types.NamespacedName]string) uint64 {
	if v.lists[list] == nil && len(v.lists) == maxLists {
		for other, l := range v.lists {
			v.Withdraw(l.local)
			delete(v.lists, other)
			break
		}
	}
	local := v.ForList(0, cluster)
	v.Give(local, cluster)
	v.lists[list] = &forwardedList{local: local, views: views}
	return local
}

// Listed returns what GiveList recorded for a list at a local version, or nil.
func (v *Resource) Listed(list List, local uint64) map[types.NamespacedName]string {
	if l := v.lists[list]; l != nil && l.local == local {
		return l.views
	}
	return nil
}

// ForgetList undoes that record, for an owner who has listed from a collection since.
func (v *Resource) ForgetList(list List) { delete(v.lists, list) }

func (v *Resource) sweepGiven(elapsed time.Duration) {
	maps.DeleteFunc(v.given, func(_ uint64, g *given) bool {
		g.age += elapsed
		return g.age > givenFor
	})
	maps.DeleteFunc(v.lists, func(_ List, l *forwardedList) bool {
		l.age += elapsed
		return l.age > givenFor
	})
}

// Writes sums up the writes to a resource that the node's clients have had acknowledged.
type Writes struct {
	// Version is the highest of their versions in the cluster.
	Version uint64
	// Unversioned counts those whose response had none, such as deletions.
	Unversioned uint64
}

// Acknowledge records a write. version is the cluster's, or 0.
func (v *Resource) Acknowledge(version uint64) {
	v.writes.Version = max(v.writes.Version, version)
	if version == 0 {
		v.writes.Unversioned++
	}
}

// Writes returns the writes so far.
func (v *Resource) Writes() Writes { return v.writes }

// ClusterWasAt records the cluster's version at some time after the writes before. If it is
// lower than theirs, etcd was restored and no list can have them.
func (v *Resource) ClusterWasAt(version uint64, before Writes) {
	if v.writes.Version == before.Version {
		v.writes.Version = min(v.writes.Version, version)
	}
}
