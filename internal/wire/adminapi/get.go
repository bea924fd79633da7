package adminapi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const maxAnswer = 64 << 20

// RefuseRedirect keeps credentials from going anywhere but where they were sent.
func RefuseRedirect(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }

// Get returns the body of a 200. A refusal by the API comes as a StatusError.
func Get(ctx context.Context, client *http.Client, target *url.URL, authorization string, timeout time.Duration) ([]byte, http.Header, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("timed out after %s", timeout))
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return nil, nil, err
	}
	if authorization != "" {
		request.Header.Set("Authorization", authorization)
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, nil, errors.Unwrap(err) // a url.Error, whose URL only clutters the message
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxAnswer+1))
	var status metav1.Status
	switch {
	case err != nil:
		return nil, nil, err
	case len(body) > maxAnswer:
		return nil, nil, fmt.Errorf("the answer is larger than %d MiB", maxAnswer>>20)
	case response.StatusCode == http.StatusOK:
		return body, response.Header, nil
	case json.Unmarshal(body, &status) == nil && status.Kind == "Status" && response.StatusCode >= http.StatusBadRequest:
		status.Code = int32(response.StatusCode)
		return nil, nil, &apierrors.StatusError{ErrStatus: status}
	default:
		return nil, nil, fmt.Errorf("got HTTP status %d", response.StatusCode)
	}
}

// LoopbackHost reports whether HOST[:PORT] names this machine.
func LoopbackHost(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	addr, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && addr.IsLoopback()
}
