package store

import (
	"bytes"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/internal/agent/disk"
	"edgeproxy.io/edgeproxy/internal/wire/viewhash"
	"edgeproxy.io/edgeproxy/internal/wire/watchonly"
)

const (
	// maxShown bounds the copies that are remembered for one resource.
	maxShown = 4096
	// shownLinger is how long a durable one is remembered. Others get the linger.
	shownLinger = 24 * time.Hour
)

// shown is the last copy of an object that a live response gave out. No
// subscription need tell the agent when that copy's view changes.
type shown struct {
	// APIVersion is that of the request. A view in another is not comparable.
	APIVersion string `json:"apiVersion"`
	Cluster    uint64 `json:"cluster"`
	Local      uint64 `json:"local"`
	// View is empty if writing the copy back can do no harm.
	View string `json:"view,omitempty"`
}

type remembered struct {
	shown
	age time.Duration
}

// Show returns the version under which to show an object from a live response,
// and remembers that copy. The version rises if only the view has changed.
func (s *Store) Show(resource schema.GroupVersionResource, key types.NamespacedName, cluster uint64, object []byte, view string) uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	v := s.versionsOf(resource.GroupResource())
	next := shown{resource.Version, cluster, v.assign(key, cluster, untagged, false, 0), view}
	last, listed := v.shown[key], s.listedCopy(resource, key, next.Local)
	if last != nil && last.APIVersion == next.APIVersion && last.Local == next.Local && last.View != view ||
		listed != nil && !bytes.Equal(listed, object) {
		next.Local = v.assign(key, cluster, untagged, true, 0)
	}

	if last == nil && len(v.shown) >= maxShown {
		if view == "" {
			return next.Local
		}
		for other := range v.shown {
			s.forgetShown(v, other)
			break
		}
	}
	if !v.durable(next) {
		s.forgetShown(v, key)
	} else if last == nil || last.shown != next {
		s.Disk.Write(disk.Put(shownBucket, jsonKey(shownKey{v.resource, key}), []byte(jsonKey(next))))
	}
	v.shown[key] = &remembered{shown: next}
	return next.Local
}

// durable reports whether a write would go wrong if a restart lost the record.
// A lease changes too often for the flash, which soon outdates any copy too.
func (v *versions) durable(r shown) bool {
	return (r.View != "" || r.Local != r.Cluster) && v.resource.Resource != "leases"
}

func (s *Store) forgetShown(v *versions, key types.NamespacedName) {
	if last := v.shown[key]; last != nil && v.durable(last.shown) {
		s.Disk.Write(disk.Delete(shownBucket, jsonKey(shownKey{v.resource, key})))
	}
	delete(v.shown, key)
}

// ShownView returns the view of the filtered copy that was given out under a
// version, for the proxy to check a write against. Even a collection may have
// yet to hear that the view has changed.
func (s *Store) ShownView(resource schema.GroupVersionResource, key types.NamespacedName, local uint64) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if last := s.shownOf(resource, key); last.Local == local && last.View != "" {
		return last.View
	}
	if listed := s.listedCopy(resource, key, local); listed != nil {
		return viewhash.Of(listed)
	}
	return ""
}

// listedCopy returns the filtered copy that a collection has under a version,
// if a get should show the same.
func (s *Store) listedCopy(resource schema.GroupVersionResource, key types.NamespacedName, local uint64) []byte {
	for _, c := range s.collections {
		if item := c.items[key]; item != nil && c.key.Query.Resource == resource && item.Version == local && item.filtered() && !watchonly.Joined(item.JSON) {
			return item.JSON
		}
	}
	return nil
}

func (s *Store) shownOf(resource schema.GroupVersionResource, key types.NamespacedName) shown {
	if v := s.versions[resource.GroupResource()]; v != nil && v.shown[key] != nil && v.shown[key].APIVersion == resource.Version {
		return v.shown[key].shown
	}
	return shown{}
}

// shownOtherwise reports whether a live response gave out another view of the
// same version of an object.
func (c *Collection) shownOtherwise(item *Item) bool {
	last := c.store.shownOf(c.key.Query.Resource, item.Key)
	return last.View != "" && last.Cluster == clusterVersion(item.JSON) && last.View != viewhash.Of(item.JSON)
}
