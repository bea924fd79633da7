package tunnel

import (
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"edgeproxy.io/edgeproxy/internal/wire/relay"
	"edgeproxy.io/edgeproxy/pkg/filter"
)

// kubeletRequest is the right on a Node that kubelet asks of a request's caller.
type kubeletRequest struct {
	verb string
	// subresources are alternatives.
	subresources []string
	scrape       bool
}

func kubeletRequestOf(method, path string) (kubeletRequest, error) {
	verb, known := map[string]string{
		http.MethodGet: "get", http.MethodHead: "get", http.MethodPost: "create", http.MethodPut: "update",
		http.MethodPatch: "patch", http.MethodDelete: "delete",
	}[method]
	if !known {
		return kubeletRequest{}, apierrors.NewMethodNotSupported(filter.Nodes().GroupResource(), method)
	}
	return kubeletRequest{verb, subresourcesOf(path), isScrape(path)}, relay.CheckPath(path)
}

func firstSegment(path string) string {
	first, _, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/")
	return first
}

func isScrape(path string) bool {
	first := firstSegment(path)
	return first == "metrics" || first == "stats"
}

func subresourcesOf(path string) []string {
	switch first := firstSegment(path); first {
	case "metrics", "stats", "checkpoint", "statusz":
		return []string{first}
	case "logs":
		return []string{"log"}
	case "flagz":
		return []string{"configz"}
	case "pods", "runningpods":
		return []string{"pods", "proxy"}
	case "healthz", "configz":
		return []string{first, "proxy"}
	default:
		return []string{"proxy"}
	}
}
