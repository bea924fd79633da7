package apirequest

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// cleanPath drops the final slashes where the API server ignores them. It refuses
// relative parts, and every empty one but a namespace or one that is a pod's business.
func cleanPath(path string) (string, error) {
	trimmed := strings.TrimRight(path, "/")
	if trimmed == "" {
		return "/", nil
	}
	parts := strings.Split(strings.TrimPrefix(trimmed, "/"), "/")
	if !strings.HasPrefix(path, "/") || slices.Contains(parts, ".") || slices.Contains(parts, "..") {
		return "", apierrors.NewBadRequest(fmt.Sprintf("the path %q has relative parts", path))
	}
	for i, part := range parts[:proxiedFrom(parts)] {
		if part == "" && !isNamespaceAt(parts, i) {
			return "", apierrors.NewGenericServerResponse(http.StatusNotFound, "", schema.GroupResource{}, "", "", 0, false)
		}
	}
	// These list directories, and redirect from a path without the slash.
	if (parts[0] == "logs" || parts[0] == "debug") && trimmed != path {
		return trimmed + "/", nil
	}
	return trimmed, nil
}

// proxiedFrom returns where the path begins that the API server passes on to a pod,
// a Service or a node, or else the number of parts.
func proxiedFrom(parts []string) int {
	for _, prefix := range [][]string{
		{"api", "v1", "namespaces", "*", "pods", "*", "proxy"},
		{"api", "v1", "namespaces", "*", "services", "*", "proxy"},
		{"api", "v1", "nodes", "*", "proxy"},
	} {
		matches := func(pattern, part string) bool { return pattern == "*" || pattern == part }
		if len(parts) >= len(prefix) && slices.EqualFunc(prefix, parts[:len(prefix)], matches) {
			return len(prefix)
		}
	}
	return len(parts)
}

// isNamespaceAt reports whether parts[i] names the namespace of a resource that follows it.
func isNamespaceAt(parts []string, i int) bool {
	var afterVersion int
	switch parts[0] {
	case "api":
		afterVersion = 2
	case "apis":
		afterVersion = 3
	default:
		return false
	}
	if i > afterVersion && parts[afterVersion] == "watch" {
		afterVersion++
	}
	if i != afterVersion+1 || parts[afterVersion] != "namespaces" {
		return false
	}
	// In these the empty part is the name of a Namespace. No empty part is the last.
	if next := parts[i+1]; next == "status" || next == "finalize" {
		return false
	}
	// Without the empty namespace, these would be read as a namespace or a verb.
	return !slices.Contains([]string{"namespaces", "watch", "proxy"}, parts[i+1])
}
