package versions

import (
	"encoding/json"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/internal/agent/disk"
)

const (
	// Bucket has the live copies on disk; docs/store.md gives the format.
	Bucket = "shown"
	// MaxLive bounds the live copies of one resource.
	MaxLive = 4096
	// DurableLinger is how long a live copy stays on disk. Others get the linger.
	DurableLinger = 24 * time.Hour
)

// LiveCopy describes the copy of an object that a client last got in a live
// response. If that copy's view changes, no subscription need tell the agent.
type LiveCopy struct {
	// APIVersion is that of the request. Hashes in another are not comparable.
	APIVersion string `json:"apiVersion"`
	Cluster    uint64 `json:"cluster"`
	Local      uint64 `json:"local"`
	// ViewHash is empty if writing the copy back can do no harm.
	ViewHash string `json:"view,omitempty"`
}

type liveEntry struct {
	LiveCopy
	since Moment
	age   time.Duration
}

type liveKey struct {
	Resource schema.GroupResource `json:"resource"`
	Key      types.NamespacedName `json:"key"`
}

// Live returns an object's live copy in an API version, or the zero value.
func (v *Resource) Live(key types.NamespacedName, apiVersion string) LiveCopy {
	if last := v.live[key]; last != nil && last.APIVersion == apiVersion {
		return last.LiveCopy
	}
	return LiveCopy{}
}

// LiveCopies counts the live copies.
func (v *Resource) LiveCopies() int { return len(v.live) }

// Response is an object in a live response.
type Response struct {
	Key        types.NamespacedName
	APIVersion string
	Cluster    uint64
	ViewHash   string
	// Sent is when the request left.
	Sent Moment
	// Rival returns when a collection got another view of this version as the present one, if one has.
	Rival func() (since Moment, exists bool)
}

// Moment orders the requests and the news of one resource.
type Moment uint64

// Now returns a moment after all earlier ones.
func (v *Resource) Now() Moment {
	v.now++
	return v.now
}

// AssignLive returns the local version of an object in a live response, and records that
// copy. A response that other news of the object may have overtaken changes nothing.
func (v *Resource) AssignLive(r Response) uint64 {
	local, last := v.Assign(r.Key, r.Cluster, Untagged, false, 0), v.Live(r.Key, r.APIVersion)
	lastIsLater := v.live[r.Key] != nil && v.live[r.Key].since > r.Sent
	differsFromLast := last.Cluster == r.Cluster && v.Cluster(r.Key, last.Local) == r.Cluster && last.ViewHash != r.ViewHash
	since, differsFromListed := r.Rival()
	switch {
	case differsFromLast && lastIsLater, differsFromListed && since > r.Sent:
		return v.outdated(r.Key)
	case differsFromLast, differsFromListed:
		local = v.Assign(r.Key, r.Cluster, Untagged, true, 0)
	case lastIsLater && last.Cluster > r.Cluster:
		return local
	}
	v.setLive(r.Key, LiveCopy{APIVersion: r.APIVersion, Cluster: r.Cluster, Local: local, ViewHash: r.ViewHash})
	return local
}

// setLive records a live copy. At the limit, a harmless one displaces no other.
func (v *Resource) setLive(key types.NamespacedName, next LiveCopy) {
	last := v.live[key]
	if last == nil && len(v.live) >= MaxLive {
		if next.ViewHash == "" {
			return
		}
		for other := range v.live {
			v.forgetLive(other)
			break
		}
	}
	if !v.durable(next) {
		v.forgetLive(key)
	} else if last == nil || last.LiveCopy != next {
		v.disk.Write(disk.Put(Bucket, disk.JSON(liveKey{v.name, key}), []byte(disk.JSON(next))))
	}
	v.live[key] = &liveEntry{LiveCopy: next, since: v.Now()}
}

// durable reports whether a write would go wrong if a restart lost the record.
// Leases are left out: they change too often for a flash disk, and each change
// outdates the copy anyway.
func (v *Resource) durable(c LiveCopy) bool {
	return (c.ViewHash != "" || c.Local != c.Cluster) && v.name.Resource != "leases"
}

func (v *Resource) forgetLive(key types.NamespacedName) {
	if last := v.live[key]; last != nil && v.durable(last.LiveCopy) {
		v.disk.Write(disk.Delete(Bucket, disk.JSON(liveKey{v.name, key})))
	}
	delete(v.live, key)
}

func (v *Resource) sweepLive(elapsed, linger time.Duration) {
	for key, last := range v.live {
		last.age += elapsed
		if last.age > linger && (last.age > DurableLinger || !v.durable(last.LiveCopy)) {
			v.forgetLive(key)
		}
	}
}

// Load takes one record of Bucket. Call it after Restore: a collection's record
// says whether the cluster's version is outdated, and this one has to assume so.
func (r *Registry) Load(name string, value []byte) error {
	var key liveKey
	var last LiveCopy
	if err := errors.Join(json.Unmarshal([]byte(name), &key), json.Unmarshal(value, &last)); err != nil {
		return err
	}
	v := r.Of(key.Resource)
	v.live[key.Key] = &liveEntry{LiveCopy: last}
	v.Resume(last.Local)
	if a := v.aliases[key.Key].find(last.Cluster); a == nil || a.last() < last.Local {
		v.Restore(key.Key, last.Cluster, last.Local, Untagged, true)
	}
	return nil
}
