package cluster

import (
	"context"
	"net/http"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// Throttled returns the error for a 429 of the API server that has this header.
func Throttled(header http.Header) error {
	seconds, _ := strconv.Atoi(header.Get("Retry-After"))
	return apierrors.NewTooManyRequests("the API server has too many requests; try again later", max(seconds, 1))
}

type reportThrottlingKey struct{}

// ReportThrottling marks a call that is made for a node. It fails at its first
// 429, which client-go would otherwise wait out ten times.
func ReportThrottling(ctx context.Context) context.Context {
	return context.WithValue(ctx, reportThrottlingKey{}, true)
}

type throttleReporter struct{ next http.RoundTripper }

func (t throttleReporter) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(request)
	if err != nil || response.StatusCode != http.StatusTooManyRequests || request.Context().Value(reportThrottlingKey{}) == nil {
		return response, err
	}
	_ = response.Body.Close()
	return nil, Throttled(response.Header)
}

// WrappedRoundTripper lets client-go reach the connections below.
func (t throttleReporter) WrappedRoundTripper() http.RoundTripper { return t.next }
