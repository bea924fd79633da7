package versions

import (
	"math"

	"edgeproxy.io/edgeproxy/pkg/transport"
)

// Progress is how far a collection has come in the cluster's history. All its numbers are
// the cluster's versions, whatever the collection serves.
type Progress struct {
	// newest is the version of the last change that arrived.
	newest uint64
	// reached is a version up to which the collection has every change.
	reached uint64
	// since is the version after which its history has an event for every object that changed.
	since uint64
	// mark is that of the resource in the subscription's position.
	mark uint64
	// announced says that the proxy tells which version the collection has reached. One of
	// an earlier release does not, and reached is then an estimate.
	announced bool
	syncs     int
	// unversioned counts the Writes.Unversioned that the collection is known to have.
	unversioned uint64
}

// IsNews reports whether a version is that of a change after all earlier ones. An object
// that has any other comes only because the view has changed.
func (p *Progress) IsNews(cluster uint64) bool { return cluster > p.newest }

// Take records that an object or a deletion has arrived. It returns the version if that is news, or else 0.
func (p *Progress) Take(cluster uint64) uint64 {
	if !p.IsNews(cluster) {
		return 0
	}
	p.newest = cluster
	return cluster
}

// Rewinds takes an update's mark, before its changes, and reports whether the cluster's
// versions have gone back.
func (p *Progress) Rewinds(mark uint64) bool {
	if mark == 0 {
		return false
	}
	rewinds := mark < p.mark
	if p.mark = mark; rewinds {
		p.newest, p.reached, p.since = 0, 0, math.MaxUint64
	}
	return rewinds
}

// Commit follows an update's changes.
func (p *Progress) Commit(u transport.Update) {
	switch {
	case u.Synced:
		p.announced, p.syncs = u.Reached != 0, p.syncs+1
		if p.reached = u.Reached; !p.announced {
			p.reached = p.mark
		}
		// Stored objects can be from before a restore, but nothing that was sent is beyond the mark.
		p.reached = max(p.reached, min(p.newest, p.mark))
		p.newest, p.since = p.reached, p.reached
	case !u.Partial && p.syncs > 0:
		p.newest = max(p.newest, u.Reached)
		p.reached = p.newest
		if p.since == math.MaxUint64 {
			p.since = p.mark
		}
	}
}

// Forget records that the history has lost an event.
func (p *Progress) Forget(version uint64) { p.since = max(p.since, version) }

// Reached returns a version up to which the collection has every change.
func (p *Progress) Reached() uint64 { return p.reached }

// Covers reports whether the history has all that happened after a version.
func (p *Progress) Covers(point uint64) bool { return p.syncs > 0 && point >= p.since }

// Announced reports whether the proxy can be asked to bring the collection up to a version.
func (p *Progress) Announced() bool { return p.announced }

// Syncs counts how often the subscription has started or resumed.
func (p *Progress) Syncs() int { return p.syncs }

// Lacks reports whether the collection may lack one of some writes. If so, it also returns the
// version to bring it up to, which is 0 for the cluster's present one.
func (p *Progress) Lacks(w Writes) (version uint64, lacks bool) {
	if w.Unversioned > p.unversioned {
		return 0, true
	}
	return w.Version, w.Version > p.reached
}

// Has records that the collection has been brought up to the version that Lacks returned.
func (p *Progress) Has(w Writes) { p.unversioned = max(p.unversioned, w.Unversioned) }
