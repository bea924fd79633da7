package apirequest

import (
	"net/http"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"
)

// ViewHeader names filtered copies that could damage the stored object. On a
// response it has a view for each object, between commas, which is empty for a
// harmless one. On a write it has the view of the copy that the write comes from.
const ViewHeader = "Edgeproxy-View"

// ViewOf names an object in canonical JSON.
func ViewOf(object []byte) string { return strconv.FormatUint(xxhash.Sum64(object), 36) }

// SetViews sets ViewHeader, unless every view is empty.
func SetViews(header http.Header, views ...string) {
	if joined := strings.TrimRight(strings.Join(views, ","), ","); joined != "" {
		header.Set(ViewHeader, joined)
	}
}

// Views returns the views of a response's n objects.
func Views(header http.Header, n int) []string {
	views := make([]string, n)
	copy(views, strings.Split(header.Get(ViewHeader), ","))
	return views
}
