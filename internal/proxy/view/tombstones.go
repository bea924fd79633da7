package view

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// Deleted objects are kept for the nodes that are away, within these limits.
const (
	tombstoneAge   = time.Hour
	tombstoneBytes = 4 << 20
)

// tombstone is a deleted object.
type tombstone struct {
	resource schema.GroupVersionResource
	last     *cache.Object
	version  uint64
	made     time.Time
	number   uint64 // rises from 1
}

// tombstones are the latest deletions, oldest first. The cache's lock guards them.
type tombstones struct {
	all   []tombstone
	bytes int
	made  uint64
}

func (t *tombstones) note(change cache.Change) {
	if change.New == nil && change.Version != 0 && change.Old.Whole() {
		t.made++
		t.all = append(t.all, tombstone{change.Resource, change.Old, change.Version, time.Now(), t.made})
		t.bytes += len(change.Old.JSON())
	}
	for len(t.all) > 0 && (t.bytes > tombstoneBytes || time.Since(t.all[0].made) > tombstoneAge) {
		t.bytes -= len(t.all[0].last.JSON())
		t.all[0], t.all = tombstone{}, t.all[1:]
	}
}

// tellMissedDeletions gives a stream that resumes the last state and the version of the
// objects that were deleted while its node was away. It leaves out the tombstones up to a
// number, and returns that of the last.
func (v *Views) tellMissedDeletions(s *subscription, after uint64) (last uint64) {
	if !s.stream.Resumed() {
		return 0
	}
	resource := s.store.Resource()
	position := s.stream.Position().Version(transport.SourceOf(resource))
	var missed []tombstone
	v.Cache.Freeze(func() {
		last = v.tombstones.made
		for _, t := range slices.Backward(v.tombstones.all) {
			if t.number <= after || t.resource == resource && t.version <= position {
				break
			}
			if t.resource == resource && s.selector.Query.Matches(t.last) {
				missed = append(missed, t)
			}
		}
	})
	if len(missed) == 0 {
		return last
	}
	cs, node := v.current.Load(), s.stream.Session().Node()
	for _, t := range missed {
		outcome := cs.runLive(node, filter.Request{Cache: v.Cache, Resource: resource, Object: v.Cache.Decode(t.last)})
		if outcome.Held || len(outcome.Errors) > 0 {
			continue
		}
		outcome.Warnings = nil // the object has gone
		r, _ := v.newResult(resource, t.last, outcome)
		if object := r.selectedBy(s.selector); object != nil {
			s.stream.Removed(object, t.version)
		}
	}
	return last
}
