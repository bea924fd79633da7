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
// relative parts, and every empty one but a namespace.
func cleanPath(path string) (string, error) {
	trimmed := strings.TrimRight(path, "/")
	if trimmed == "" {
		return "/", nil
	}
	parts := strings.Split(strings.TrimPrefix(trimmed, "/"), "/")
	if !strings.HasPrefix(path, "/") || slices.Contains(parts, ".") || slices.Contains(parts, "..") {
		return "", apierrors.NewBadRequest(fmt.Sprintf("the path %q has relative parts", path))
	}
	for i, part := range parts {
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
