package access

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
)

// impersonationServer follows the API server's rules for the proxy's two kinds of right.
// It lets nodes do anything but reach /forbidden, and echoes their bodies.
type impersonationServer struct {
	legacy, constrained bool
	requests            int
}

func (s *impersonationServer) RoundTrip(r *http.Request) (*http.Response, error) {
	s.requests++
	w, groups := httptest.NewRecorder(), r.Header["Impersonate-Group"]
	constrained := s.constrained && len(groups) == 0
	if constrained {
		groups = []string{"system:nodes"}
	}
	code := http.StatusOK
	var body string
	switch {
	case !constrained && !s.legacy:
		code, body = http.StatusForbidden, `{"message":"users \"system:node:edge-1\" is forbidden: User \"proxy\" cannot impersonate resource \"users\""}`
	case strings.HasSuffix(r.URL.Path, "/selfsubjectreviews"):
		code, body = http.StatusCreated, fmt.Sprintf(`{"status":{"userInfo":{"groups":%q}}}`, groups)
	case !slices.Contains(groups, "system:nodes") || r.URL.Path == "/forbidden":
		code, body = http.StatusForbidden, "the node may not"
	default:
		sent, _ := io.ReadAll(r.Body)
		body = string(sent)
	}
	_, _ = io.Copy(io.Discard, r.Body)
	w.WriteHeader(code)
	_, err := w.WriteString(body)
	return w.Result(), err
}

func TestImpersonationFollowsTheProxysRights(t *testing.T) {
	server := &impersonationServer{}
	transports, err := NewTransports(&rest.Config{Host: "cluster.example", Transport: server})
	if err != nil {
		t.Fatal(err)
	}
	post := func(path string) string {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://cluster.example"+path, strings.NewReader("body"))
		if err != nil {
			t.Fatal(err)
		}
		response, err := transports.As(edge1).RoundTrip(request)
		if err != nil {
			return string(apierrors.ReasonForError(err))
		}
		defer func() { _ = response.Body.Close() }()
		body, _ := io.ReadAll(response.Body)
		return fmt.Sprint(response.StatusCode, " ", string(body))
	}
	const allowed, denied, unavailable = "200 body", "403 the node may not", "ServiceUnavailable"
	for i, step := range []struct {
		legacy, constrained bool
		path, want          string
		requests            int
	}{
		{true, false, "/", allowed, 1},
		{true, false, "/forbidden", denied, 1},
		{true, true, "/", allowed, 1},
		{false, true, "/", allowed, 3},
		{false, true, "/", allowed, 1},
		{false, true, "/forbidden", denied, 2},
		{true, false, "/", allowed, 3},
		{true, false, "/", allowed, 1},
		{false, false, "/", unavailable, 2},
		{false, true, "/forbidden", denied, 3},
		{false, false, "/", unavailable, 3},
	} {
		*server = impersonationServer{legacy: step.legacy, constrained: step.constrained}
		if got := post(step.path); got != step.want || server.requests != step.requests {
			t.Errorf("step %d, %+v: got %q after %d requests", i, step, got, server.requests)
		}
	}
}
