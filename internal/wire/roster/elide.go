package roster

import (
	"bytes"
	"context"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"
	"github.com/tidwall/gjson"

	"edgeproxy.io/edgeproxy/pkg/transport"
)

// Each of kubelet's patches of its Node is answered with the whole Node. An
// announcement in that would add a fifth to an idle node's traffic, so the link
// leaves it out if the agent has seen it.

// knownHeader has the checksum of the annotation's value that the agent has.
const knownHeader = "Edgeproxy-Member"

// gap stands for that value in the response. JSON has no such byte.
const gap = "\x00"

// announcementIn returns the annotation's value in a Node, in JSON.
func announcementIn(response transport.Response) string {
	if response.Code != http.StatusOK {
		return ""
	}
	return gjson.GetBytes(response.Body, "metadata.annotations."+gjson.Escape(Annotation)).Raw
}

func checksum(value string) string {
	return strconv.FormatUint(xxhash.Sum64String(value), 36)
}

// Elide is the proxy's half. It returns the response as it is to cross the link.
func Elide(request transport.Request, response transport.Response) transport.Response {
	known := request.Header.Get(knownHeader)
	if known == "" {
		return response
	}
	if value := announcementIn(response); value != "" && checksum(value) == known {
		response.Body = bytes.Replace(response.Body, []byte(value), []byte(gap), 1)
	}
	return response
}

// Restorer is the agent's half. The zero value is ready, and safe for concurrent use.
type Restorer struct{ last atomic.Pointer[string] }

// Do makes a request with send, and returns the response as it was before Elide.
func (r *Restorer) Do(
	ctx context.Context, request transport.Request, send func(context.Context, transport.Request) (transport.Response, error),
) (transport.Response, error) {
	if request.Token != "" || request.Method != http.MethodPatch || !strings.HasPrefix(request.URI, "/api/v1/nodes/") {
		return send(ctx, request)
	}
	known := r.last.Load()
	if known != nil {
		header := http.Header{}
		maps.Copy(header, request.Header)
		header.Set(knownHeader, checksum(*known))
		request.Header = header
	}
	response, err := send(ctx, request)
	if known != nil && bytes.HasPrefix(response.Body, []byte("{")) {
		response.Body = bytes.Replace(response.Body, []byte(gap), []byte(*known), 1)
	}
	if value := announcementIn(response); value != "" {
		r.last.Store(new(strings.Clone(value)))
	}
	return response, err
}
