package cluster

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"strconv"

	"edgeproxy.io/edgeproxy/internal/kube/apirequest"
)

const (
	// initializing is in the 429 that the API server gives a watch while it fills its
	// cache of the resource, as at the first request for a custom one.
	initializing = "storage is (re)initializing"
	// maxRefusalBytes is as much of a 429 as is read.
	maxRefusalBytes = 4096
)

// Throttled returns the error for a 429 of the API server that has this header.
func Throttled(header http.Header) error {
	seconds, _ := strconv.Atoi(header.Get("Retry-After"))
	return apirequest.Throttled("the API server has too many requests; try again later", seconds)
}

type reportThrottlingKey struct{}

// ReportThrottling marks a call that is made for a node. It fails at its first
// 429, which client-go would otherwise wait out ten times. It still waits for a
// cache that is being filled: the node may only want a list, which would not fail then.
func ReportThrottling(ctx context.Context) context.Context {
	return context.WithValue(ctx, reportThrottlingKey{}, true)
}

type throttleReporter struct{ next http.RoundTripper }

func (t throttleReporter) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(request)
	if err != nil || response.StatusCode != http.StatusTooManyRequests || request.Context().Value(reportThrottlingKey{}) == nil {
		return response, err
	}
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxRefusalBytes)) // it is a 429 in any case
	_ = response.Body.Close()
	if !bytes.Contains(body, []byte(initializing)) {
		return nil, Throttled(response.Header)
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	return response, nil
}

// WrappedRoundTripper lets client-go reach the connections below.
func (t throttleReporter) WrappedRoundTripper() http.RoundTripper { return t.next }
