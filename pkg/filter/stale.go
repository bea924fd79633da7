package filter

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/pkg/cache"
)

// maxStalePaths is where testing a node against each path stops being cheaper
// than looking its result up.
const maxStalePaths = 8

// Stale names the results that a change outdated.
type Stale struct {
	// Objects have at least one outdated result each.
	Objects []StaleObject

	paths    [][]exchange
	everyone bool
}

// StaleObject is an object in the cache.
type StaleObject struct {
	Resource schema.GroupVersionResource
	Object   *cache.Object
}

// Affects reports whether a node may have had one of the outdated results.
func (s *Stale) Affects(target *Target) bool {
	return s.everyone || slices.ContainsFunc(s.paths, target.agrees)
}

func (s *Stale) addPath(path []exchange) {
	switch {
	case s.everyone, slices.ContainsFunc(s.paths, func(p []exchange) bool { return slices.Equal(p, path) }):
	case len(s.paths) == maxStalePaths:
		s.everyone = true
	default:
		s.paths = append(s.paths, slices.Clone(path))
	}
}
