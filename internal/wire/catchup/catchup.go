// Package catchup has the two requests by which an agent lines a subscription up
// with a resourceVersion. Each is a GET of the subscription's list with a header
// that no local client can set, and the proxy answers it in place of the list.
package catchup

import (
	"encoding/json"
	"net/http"
	"strconv"

	"k8s.io/apimachinery/pkg/watch"
)

const (
	// Reach asks for the subscription to be brought up to a version, or with 0 to the
	// cluster's present one. On the response it has the version that the subscription will
	// announce. That is the lower one if the cluster has not come so far.
	Reach = "Edgeproxy-Reach"

	// After asks for the events after a version. The response is a JSON array of Event.
	After = "Edgeproxy-After"
	// Until has the version at which they end, on both the request and the response.
	Until = "Edgeproxy-Until"
)

// Event is a change to a view. The object is canonical JSON.
type Event struct {
	Type   watch.EventType `json:"type"`
	Object json.RawMessage `json:"object"`
}

// Set puts a version into a header.
func Set(header http.Header, name string, version uint64) {
	header.Set(name, strconv.FormatUint(version, 10))
}

// Get returns the version in a header, if there is one.
func Get(header http.Header, name string) (version uint64, ok bool) {
	version, err := strconv.ParseUint(header.Get(name), 10, 64)
	return version, err == nil
}
