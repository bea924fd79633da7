package store

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"strconv"

	"github.com/tidwall/gjson"

	"edgeproxy.io/edgeproxy/pkg/transport"
)

// Item is one version of one object, as it is served. It is immutable.
type Item struct {
	transport.Item
	// Version is the resourceVersion that local clients see.
	Version uint64
	// overlaid says that the local layer has made it differ from upstream.
	overlaid bool
}

func (i *Item) sameAs(other *Item) bool {
	return i.overlaid == other.overlaid && bytes.Equal(i.JSON, other.JSON)
}

const versionField = `"resourceVersion":"`

// splitVersion cuts canonical JSON before its resourceVersion, which comes last.
func splitVersion(data []byte) (head []byte, version uint64, ok bool) {
	const maxTail = len(versionField) + len(`18446744073709551615"}}`)
	from := max(len(data)-maxTail, 0)
	i := bytes.LastIndex(data[from:], []byte(versionField))
	if i < 0 {
		return data, 0, false
	}
	digits, _ := bytes.CutSuffix(data[from+i+len(versionField):], []byte(`"}}`))
	version, err := strconv.ParseUint(string(digits), 10, 64)
	return data[:from+i], version, err == nil
}

// clusterVersion returns the resourceVersion that the object has in the cluster.
func clusterVersion(data []byte) uint64 {
	_, version, _ := splitVersion(data)
	return version
}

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
func (i *Item) Served() []byte {
	head, version, ok := splitVersion(i.JSON)
	if !ok || version == i.Version {
		return i.JSON
	}
	local := append(make([]byte, 0, len(i.JSON)+8), head...)
	local = strconv.AppendUint(append(local, versionField...), i.Version, 10)
	return append(local, `"}}`...)
}

// at returns the same content under another version.
func (i *Item) at(version uint64) *Item { return &Item{i.Item, version, i.overlaid} }
