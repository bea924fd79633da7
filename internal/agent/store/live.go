package store

import (
	"bytes"
	"iter"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"edgeproxy.io/edgeproxy/internal/agent/versions"
	"edgeproxy.io/edgeproxy/internal/wire/viewhash"
	"edgeproxy.io/edgeproxy/internal/wire/watchonly"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// Sending is for RecordLive. Call it before the request leaves.
func (s *Store) Sending(resource schema.GroupResource) versions.Moment {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.versions.Of(resource).Now()
}

// RecordLive returns the local version for an object from a live response, and
// records that copy. The version rises if only the view has changed.
func (s *Store) RecordLive(resource schema.GroupVersionResource, key types.NamespacedName, cluster uint64, object []byte, viewHash string, sent versions.Moment) uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	v := s.versions.Of(resource.GroupResource())
	return v.AssignLive(versions.Response{
		Key: key, APIVersion: resource.Version, Cluster: cluster, ViewHash: viewHash, Sent: sent,
		Rival: func() (since versions.Moment, exists bool) {
			for listed := range s.listedCopies(resource, key) {
				present := listed.ClusterVersion() == cluster && v.Cluster(key, listed.Version) == cluster
				// An unfiltered copy need not be spelt as the response is.
				differs := !bytes.Equal(listed.JSON, object) && (listed.filtered() || viewHash != "" && listed.since > sent)
				if present && differs {
					since, exists = max(since, listed.since), true
				}
			}
			return since, exists
		},
	})
}

// Gave records that a client got one object under a version, from which it may watch.
func (s *Store) Gave(resource schema.GroupResource, local, cluster uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.versions.Of(resource).Give(local, cluster)
}

// RecordList returns the local version for a whole list that was forwarded. views has
// the view hash of each of its objects.
func (s *Store) RecordList(owner string, query transport.Query, cluster uint64, views map[types.NamespacedName]string) uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.versions.Of(query.Resource.GroupResource()).GiveList(versions.List{Owner: owner, Query: query}, cluster, views)
}

// IsRaised reports whether a version is known to be the agent's own.
func (s *Store) IsRaised(resource schema.GroupResource, version uint64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.versions.Of(resource).IsRaised(version)
}

// Acknowledged records a write that the cluster has carried out, before its client hears
// of that. version is the cluster's, or 0 if the response does not say.
func (s *Store) Acknowledged(resource schema.GroupResource, version uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.versions.Of(resource).Acknowledge(version)
}

// LocalVersion is RecordLive for what cannot be written back as the object itself.
func (s *Store) LocalVersion(resource schema.GroupResource, key types.NamespacedName, cluster uint64) uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.versions.Of(resource).Assign(key, cluster, versions.Untagged, false, 0)
}

// ClusterVersion translates the version that a client's write depends on.
func (s *Store) ClusterVersion(resource schema.GroupResource, key types.NamespacedName, local uint64) uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	cluster := s.versions.Of(resource).Cluster(key, local)
	if cluster == versions.Stale {
		for _, c := range s.collections {
			if item := c.items[key]; item != nil && item.Version == local && c.key.Query.Resource.GroupResource() == resource {
				c.reissue(item)
			}
		}
	}
	return cluster
}

// reissue gives a new version to a copy that has the present view under an outdated
// version. That happens if the collection first got the object just as the view changed.
// Its clients then succeed at their next try.
func (c *Collection) reissue(old *Item) {
	cluster := old.ClusterVersion()
	tag, last := c.versions.Tag(old.Key, cluster), c.versions.Live(old.Key, c.key.Query.Resource.Version)
	sameAsLive := last.Cluster == cluster && (last.ViewHash == "" && !old.filtered() || last.ViewHash == viewhash.Of(old.JSON))
	if tag != old.Tag && (tag != versions.Untagged || !sameAsLive) {
		return // the collection has yet to hear of the change
	}
	item := old.at(c.versions.Assign(old.Key, cluster, old.Tag, false, c.version))
	c.items[item.Key], c.version = item, item.Version
	c.record(Event{Type: watch.Modified, Item: item, previous: old})
	c.store.Disk.Write(c.itemOp(item), c.headerOp())
	c.notify()
}

// ViewHash identifies the filtered copy that was served under a version, for the
// proxy to check a write against. Even a collection may have yet to hear that
// the view has changed.
func (s *Store) ViewHash(resource schema.GroupVersionResource, key types.NamespacedName, local uint64) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if last := s.versions.Of(resource.GroupResource()).Live(key, resource.Version); last.Local == local && last.ViewHash != "" {
		return last.ViewHash
	}
	for listed := range s.listedCopies(resource, key) {
		if listed.Version == local && listed.filtered() {
			return viewhash.Of(listed.JSON)
		}
	}
	return ""
}

// listedCopies yields the copies that collections have of an object, unless gets are
// meant to differ from them.
func (s *Store) listedCopies(resource schema.GroupVersionResource, key types.NamespacedName) iter.Seq[*Item] {
	return func(yield func(*Item) bool) {
		for _, c := range s.collections {
			item := c.items[key]
			matches := item != nil && c.key.Query.Resource == resource
			if matches && !watchonly.Joined(item.JSON) && !yield(item) {
				return
			}
		}
	}
}

// differsFromLive reports whether a live response had another view of the same
// version of an object.
func (c *Collection) differsFromLive(item *Item) bool {
	last := c.versions.Live(item.Key, c.key.Query.Resource.Version)
	if last.ViewHash == "" || last.Cluster != item.ClusterVersion() || last.ViewHash == viewhash.Of(watchonly.Listed(item.JSON)) {
		return false
	}
	got, err := watchonly.Got(item.JSON)
	return err != nil || last.ViewHash != viewhash.Of(got)
}
