package api

import (
	"context"
	"net/http"
	"strings"
	"time"

	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"

	"edgeproxy.io/edgeproxy/internal/agent/responses"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

const (
	// versionRefresh is how often callers without a credential can make the agent use the link.
	versionRefresh = time.Minute
	// versionWait is how long they wait for that, if there is an earlier answer.
	versionWait = 2 * time.Second
	// discoveryAccept is what client-go sends, so the node may have the answer already.
	discoveryAccept = "application/json, */*"
)

// publicVersion fetches /version, which the API server shows to anyone.
type publicVersion struct {
	refreshes *rate.Limiter
	flights   singleflight.Group
}

func (q *request) asksVersionAnonymously() bool {
	anonymous := !q.fromNode(q.r) && bearerToken(q.r) == ""
	return anonymous && q.r.Method == http.MethodGet && strings.TrimRight(q.r.URL.Path, "/") == "/version"
}

// servePublicVersion gives the answer that the node gets. Nothing of the request goes on.
func (q *request) servePublicVersion(ctx context.Context) error {
	q.caller = q.Store.Node
	get := responses.Get{Path: "/version", Accept: discoveryAccept}
	cached, have := q.Store.CachedResponse(q.caller.Owner, get)
	if due := q.publicVersion.refreshes.Allow(); have && !due {
		return q.relayFrom("store", cached, nil)
	}
	timeout := reviewDeadline
	if have {
		timeout = versionWait
	}
	answer, err, _ := q.publicVersion.flights.Do("", func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeout) // others may wait for it too
		defer cancel()
		response, _, err := q.discover(ctx, get, transport.Request{Method: http.MethodGet, URI: get.Path, Header: http.Header{"Accept": {get.Accept}}})
		return response, err
	})
	return q.relayFrom("link", answer.(transport.Response), err)
}
