package store

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"

	"github.com/tidwall/gjson"

	"edgeproxy.io/edgeproxy/internal/agent/versions"
	"edgeproxy.io/edgeproxy/internal/wire/canon"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// Item is one version of one object, as it is served. It is immutable.
type Item struct {
	transport.Item
	// Version is the resourceVersion that local clients see.
	Version uint64
	// overlaid says that the local layer has made it differ from upstream.
	overlaid bool
	// since is when it was first served.
	since versions.Moment
}

func (i *Item) sameAs(other *Item) bool {
	return i.overlaid == other.overlaid && bytes.Equal(i.JSON, other.JSON)
}

// clusterVersion returns the resourceVersion that the object has in the cluster.
func clusterVersion(data []byte) uint64 { return canon.Version(data) }

// ClusterVersion returns the resourceVersion that the object has in the cluster.
func (i *Item) ClusterVersion() uint64 { return clusterVersion(i.JSON) }

// UID returns the object's UID.
func (i *Item) UID() string { return gjson.GetBytes(i.JSON, "metadata.uid").String() }

// filtered reports whether a filter changed the object. The tag of any other is
// the hash of all its JSON; see docs/protocol.md.
func (i *Item) filtered() bool {
	sum := sha256.Sum256(i.JSON)
	return i.Tag != binary.LittleEndian.Uint64(sum[:])
}

// Served returns the object's JSON with Version as its resourceVersion. The
// result must not be changed.
func (i *Item) Served() []byte { return canon.WithVersion(i.JSON, i.Version) }

// at returns the same content under another version.
func (i *Item) at(version uint64) *Item { return &Item{i.Item, version, i.overlaid, i.since} }
