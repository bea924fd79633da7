// Package viewhash identifies the filtered copy of an object that a node was
// given, so that the proxy can refuse a write made from an outdated one.
package viewhash

import (
	"net/http"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"
)

// Header names filtered copies that could damage the stored object. On a
// response it has a hash for each object, between commas, which is empty for a
// harmless one. On a write it has the hash of the copy that the write comes from.
const Header = "Edgeproxy-View"

// Of hashes an object in canonical JSON.
func Of(object []byte) string { return strconv.FormatUint(xxhash.Sum64(object), 36) }

// Set sets Header, unless every hash is empty.
func Set(header http.Header, hashes ...string) {
	if joined := strings.TrimRight(strings.Join(hashes, ","), ","); joined != "" {
		header.Set(Header, joined)
	}
}

// Get returns the hashes of a response's n objects.
func Get(header http.Header, n int) []string {
	hashes := make([]string, n)
	copy(hashes, strings.Split(header.Get(Header), ","))
	return hashes
}
