package api

import (
	"context"
	"net/http"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"edgeproxy.io/edgeproxy/pkg/transport"
)

const (
	// healthReviewWait keeps a check within a probe's default timeout of 1 s, also
	// on a link that has gone silent.
	healthReviewWait = 500 * time.Millisecond
	// healthDetailWait is how long ?verbose waits for the API server's own checks.
	healthDetailWait = 2 * time.Second
)

// healthCheck returns the name of the check that a request asks for, if any.
func healthCheck(r *http.Request) (name string, ok bool) {
	name = strings.TrimSuffix(strings.TrimPrefix(r.URL.Path, "/"), "/")
	reads := r.Method == http.MethodGet || r.Method == http.MethodHead
	return name, reads && (name == "healthz" || name == "livez" || name == "readyz")
}

// serveHealth passes whenever the agent listens, which it does only with its store
// loaded. Clients exit if the check fails, and could not start again offline.
//
// As on the API server, the check needs no credential, but fails with a token that
// the cluster refuses.
func (q *request) serveHealth(ctx context.Context, name string) error {
	review, cancel := context.WithTimeout(ctx, healthReviewWait)
	defer cancel()
	caller, err := q.authenticate(review, q.r)
	if apierrors.IsUnauthorized(err) && bearerToken(q.r) != "" {
		return err
	}

	body := "ok"
	if q.r.URL.Query().Has("verbose") {
		if err == nil && q.relayHealthDetail(ctx, caller.Token) {
			return nil
		}
		body = "[+]store ok\n" + name + " check passed\n"
	}
	q.answeredBy("store")
	header := http.Header{"Content-Type": {"text/plain; charset=utf-8"}, "X-Content-Type-Options": {"nosniff"}}
	q.relay(transport.Response{Code: http.StatusOK, Header: header, Body: []byte(body)})
	return nil
}

// relayHealthDetail answers with the API server's list of checks, if they pass.
func (q *request) relayHealthDetail(ctx context.Context, token string) bool {
	ctx, cancel := context.WithTimeout(ctx, healthDetailWait)
	defer cancel()
	response, err := q.Link.Do(ctx, transport.Request{Method: http.MethodGet, URI: q.r.URL.RequestURI(), Token: token})
	if err != nil || response.Code != http.StatusOK {
		return false
	}
	q.answeredBy("link")
	q.relay(response)
	return true
}
