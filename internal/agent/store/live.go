package store

import (
	"bytes"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/internal/agent/versions"
	"edgeproxy.io/edgeproxy/internal/wire/viewhash"
	"edgeproxy.io/edgeproxy/internal/wire/watchonly"
)

// RecordLive returns the local version for an object from a live response, and
// records that copy. The version rises if only the view has changed.
func (s *Store) RecordLive(resource schema.GroupVersionResource, key types.NamespacedName, cluster uint64, object []byte, viewHash string) uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	v := s.versions.Of(resource.GroupResource())
	local := v.Assign(key, cluster, versions.Untagged, false, 0)
	last, listed := v.Live(key, resource.Version), s.listedCopy(resource, key, local)
	differsFromLast := last.Local == local && last.ViewHash != viewHash
	differsFromListed := listed != nil && !bytes.Equal(listed, object)
	if differsFromLast || differsFromListed {
		local = v.Assign(key, cluster, versions.Untagged, true, 0)
	}
	v.SetLive(key, versions.LiveCopy{APIVersion: resource.Version, Cluster: cluster, Local: local, ViewHash: viewHash})
	return local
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
	return s.versions.Of(resource).Cluster(key, local)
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
	if listed := s.listedCopy(resource, key, local); listed != nil {
		return viewhash.Of(listed)
	}
	return ""
}

// listedCopy returns the filtered copy that a collection has under a version,
// unless gets are meant to differ from it.
func (s *Store) listedCopy(resource schema.GroupVersionResource, key types.NamespacedName, local uint64) []byte {
	for _, c := range s.collections {
		item := c.items[key]
		if item == nil || c.key.Query.Resource != resource || item.Version != local {
			continue
		}
		if item.filtered() && !watchonly.Joined(item.JSON) {
			return item.JSON
		}
	}
	return nil
}

// differsFromLive reports whether a live response had another view of the same
// version of an object.
func (c *Collection) differsFromLive(item *Item) bool {
	last := c.versions.Live(item.Key, c.key.Query.Resource.Version)
	return last.ViewHash != "" && last.Cluster == clusterVersion(item.JSON) && last.ViewHash != viewhash.Of(item.JSON)
}
