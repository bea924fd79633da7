package view

import (
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// Subscribed reports whether a node has a subscription for a query.
func (v *Views) Subscribed(node string, query transport.Query) (subscribed bool) {
	v.forEachStream(node, query, func(*transport.Stream) { subscribed = true })
	return subscribed
}

// Announce tells a node's subscriptions for a query that they have every change up to a
// version. The cache must have those changes.
func (v *Views) Announce(node string, query transport.Query, version uint64) {
	v.forEachStream(node, query, func(s *transport.Stream) { s.Announce(version) })
}

// Refresh sends a node the present version of an object, where only what the filters
// remove has changed since its copy.
func (v *Views) Refresh(node string, resource schema.GroupResource, key cache.Key) {
	v.Cache.Freeze(func() {
		n := v.nodes[node]
		if n == nil {
			return
		}
		shared := v.current.Load().shared
		defer shared.Report()
		for s := range n.subscriptions {
			if s.store.Resource().GroupResource() != resource {
				continue
			}
			if o := s.store.Get(key); s.selector.Query.Matches(o) {
				r := shared.Get(s.store.Resource(), o, n.target)
				s.stream.Refresh(r.id, r.selectedBy(s.selector))
			}
		}
	})
}

func (v *Views) forEachStream(node string, query transport.Query, f func(*transport.Stream)) {
	v.Cache.Freeze(func() {
		if n := v.nodes[node]; n != nil {
			for s := range n.subscriptions {
				if s.stream.Query() == query {
					f(s.stream)
				}
			}
		}
	})
}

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
}

// tombstones are the latest deletions, oldest first. The cache's lock guards them.
type tombstones struct {
	all   []tombstone
	bytes int
}

func (t *tombstones) note(change cache.Change) {
	if change.New == nil && change.Version != 0 {
		t.all = append(t.all, tombstone{change.Resource, change.Old, change.Version, time.Now()})
		t.bytes += len(change.Old.JSON())
	}
	for len(t.all) > 0 && (t.bytes > tombstoneBytes || time.Since(t.all[0].made) > tombstoneAge) {
		t.bytes -= len(t.all[0].last.JSON())
		t.all[0], t.all = tombstone{}, t.all[1:]
	}
}

// tellMissedDeletions gives a stream that resumes the last state and the version of the
// objects that were deleted while its node was away.
func (v *Views) tellMissedDeletions(s *subscription) {
	if !s.stream.Resumed() {
		return
	}
	resource := s.store.Resource()
	position := s.stream.Position().Version(transport.SourceOf(resource))
	var missed []tombstone
	v.Cache.Freeze(func() {
		for _, t := range v.tombstones.all {
			if t.version > position && t.resource == resource && s.selector.Query.Matches(t.last) {
				missed = append(missed, t)
			}
		}
	})
	cs := v.current.Load()
	target := cs.target(s.stream.Session().Node())
	for _, t := range missed {
		last := v.Cache.Decode(t.last)
		outcome := cs.chain.Run(filter.Request{Cache: v.Cache, Resource: resource, Object: last, Target: target})
		if outcome.Held || len(outcome.Errors) > 0 {
			continue
		}
		outcome.Warnings = nil // the object has gone
		r, _ := v.newResult(resource, t.last, outcome)
		if object := r.selectedBy(s.selector); object != nil {
			s.stream.Removed(object, t.version)
		}
	}
}
