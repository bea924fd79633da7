package store

import (
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/internal/agent/disk"
	"edgeproxy.io/edgeproxy/internal/apirequest"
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
func (s *Store) Show(resource schema.GroupVersionResource, key types.NamespacedName, cluster uint64, view string) uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	v := s.versionsOf(resource.GroupResource())
	next := shown{resource.Version, cluster, v.assign(key, cluster, untagged, false, 0), view}
	last := v.shown[key]
	if last != nil && last.APIVersion == next.APIVersion && last.Local == next.Local && last.View != view {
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

// ShownView returns the view of the copy that a live response gave out under a
// version, for the proxy to check a write against.
func (s *Store) ShownView(resource schema.GroupVersionResource, key types.NamespacedName, local uint64) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if last := s.shownOf(resource, key); last.Local == local {
		return last.View
	}
	return ""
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
	return last.View != "" && last.Cluster == clusterVersion(item.JSON) && last.View != apirequest.ViewOf(item.JSON)
}
