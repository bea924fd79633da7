package versions

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// Collections and responses need not agree on which version of an object is the latest,
// so an object has an alias for each of several, and an alias knows several views.
const (
	maxAliases = 8
	maxViews   = 4
)

// aliases are those of one object that has been raised. Its methods take nil for none.
type aliases struct {
	all []*alias
	// lowest and highest bound the versions that it has been raised to.
	lowest, highest uint64
	unchecked       time.Duration // since Sweep last found them in use
}

// alias says which local versions stand for one of the cluster's.
type alias struct {
	cluster uint64
	view
	// outdated are the views before the present one. A write from them is refused.
	outdated []view
	// outdatesCluster says that a client who presents the number cluster has an
	// outdated copy: from before the view changed, or from when that number was a
	// local version.
	outdatesCluster bool
}

// view is one copy of a version of an object.
type view struct {
	tag    uint64
	locals []uint64 // in rising order, and never empty
}

func (w view) last() uint64 { return w.locals[len(w.locals)-1] }

func (o *aliases) list() []*alias {
	if o == nil {
		return nil
	}
	return o.all
}

func (o *aliases) find(cluster uint64) *alias {
	if i := slices.IndexFunc(o.list(), func(a *alias) bool { return a.cluster == cluster }); i >= 0 {
		return o.all[i]
	}
	return nil
}

// highestBefore returns the highest local version of the object's states before cluster.
func (o *aliases) highestBefore(cluster uint64) (local uint64) {
	for _, a := range o.list() {
		if a.cluster < cluster {
			local = max(local, a.last())
		}
	}
	return local
}

// add gives an object a new alias. At the limit it replaces that of the earliest state.
func (v *Resource) add(key types.NamespacedName, a *alias) *alias {
	o := v.aliases[key]
	if o == nil {
		o = &aliases{lowest: a.last()}
		v.aliases[key] = o
	}
	if len(o.all) == maxAliases {
		slices.SortFunc(o.all, func(a, b *alias) int { return cmp.Compare(a.cluster, b.cluster) })
		o.all = o.all[1:]
	}
	o.all, o.highest = append(o.all, a), max(o.highest, a.last())
	return a
}

// outdated returns a version for a copy of an object from which no write may succeed.
func (v *Resource) outdated(key types.NamespacedName) uint64 {
	local := v.Next()
	if v.aliases[key] == nil {
		v.aliases[key] = &aliases{lowest: local}
	}
	v.aliases[key].highest = local
	return local
}

// mayHaveHad reports whether an object may ever have been raised to a version.
func (v *Resource) mayHaveHad(o *aliases, version uint64) bool {
	return o != nil && o.lowest <= version && version <= o.highest && v.mayBeRaised(version)
}

// Assign returns the local version, above floor, of a copy or a deletion that has the version
// cluster. viewChanged says that another copy was served for that version before.
func (v *Resource) Assign(key types.NamespacedName, cluster, tag uint64, viewChanged bool, floor uint64) uint64 {
	o := v.aliases[key]
	floor = max(floor, o.highestBefore(cluster))
	v.observe(cluster)
	if a := o.find(cluster); a != nil {
		sameCopy := tag != Untagged && (a.tag == tag || a.tag == Untagged)
		changes := viewChanged && !sameCopy // or else a collection or a live response raised it first
		if changes {
			a.changeView(tag)
		}
		a.tag = cmp.Or(a.tag, tag)
		if changes || a.last() <= floor {
			o.highest = v.Next()
			a.locals = append(a.locals, o.highest)
		}
		return a.last()
	}

	reused := v.mayHaveHad(o, cluster)
	if viewChanged || reused || cluster <= floor || v.IsRaised(cluster) {
		return v.add(key, &alias{cluster: cluster, view: view{tag, []uint64{v.Next()}}, outdatesCluster: viewChanged || reused}).last()
	}
	if o != nil && cluster > o.highest {
		delete(v.aliases, key)
	}
	return cluster
}

// NotLive says, before Assign, that the copy with a tag is not the one that a live
// response had. Assign would take the two for the same.
func (v *Resource) NotLive(key types.NamespacedName, cluster, tag uint64) {
	if a := v.aliases[key].find(cluster); a != nil && a.tag == Untagged {
		a.tag = ^tag
	}
}

// changeView starts another view, for which the caller adds a version. If that view has
// been served before, as by a collection that is ahead of another, its versions hold again.
func (a *alias) changeView(tag uint64) {
	next := view{tag: tag}
	if i := slices.IndexFunc(a.outdated, func(w view) bool { return w.tag == tag }); i >= 0 && tag != Untagged {
		next, a.outdated = a.outdated[i], slices.Delete(a.outdated, i, i+1)
	}
	a.outdated = append(a.outdated[max(len(a.outdated)-maxViews+1, 0):], a.view)
	// A view that comes and goes for ever must not grow for ever.
	next.locals = next.locals[max(len(next.locals)-maxAliases, 0):]
	a.view, a.outdatesCluster = next, true
}

// Cluster translates the version that a client's write depends on.
func (v *Resource) Cluster(key types.NamespacedName, local uint64) uint64 {
	o := v.aliases[key]
	for _, a := range o.list() {
		if slices.Contains(a.locals, local) {
			return a.cluster
		}
	}
	if a := o.find(local); a != nil && a.outdatesCluster || a == nil && v.mayHaveHad(o, local) {
		return Stale
	}
	return local
}

// OutdatesCluster reports whether the number cluster stands for an outdated copy of an object.
func (v *Resource) OutdatesCluster(key types.NamespacedName, cluster uint64) bool {
	a := v.aliases[key].find(cluster)
	return a != nil && a.outdatesCluster
}

// Tag returns that of the present view of an object's version, if that has been raised.
func (v *Resource) Tag(key types.NamespacedName, cluster uint64) uint64 {
	if a := v.aliases[key].find(cluster); a != nil {
		return a.tag
	}
	return Untagged
}

// Restore rebuilds an object's aliases. It is called for each stored copy.
func (v *Resource) Restore(key types.NamespacedName, cluster, local, tag uint64, outdatesCluster bool) {
	if cluster == local {
		return
	}
	switch a := v.aliases[key].find(cluster); {
	case a == nil:
		v.add(key, &alias{cluster: cluster, view: view{tag, []uint64{local}}, outdatesCluster: outdatesCluster})
	case a.tag == tag:
		a.locals = append(a.locals, local)
		slices.Sort(a.locals)
	case a.last() < local:
		a.view, a.outdatesCluster = view{tag, []uint64{local}}, outdatesCluster
	}
	o := v.aliases[key]
	o.lowest, o.highest = min(o.lowest, cluster+1), max(o.highest, local)
}
