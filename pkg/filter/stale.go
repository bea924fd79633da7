package filter

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/pkg/cache"
)

// maxStaleReadSets bounds Stale.readSets. With more, it is cheaper to look up
// every node's result than to test the node against each set.
const maxStaleReadSets = 8

// Stale names the results that a change outdated.
type Stale struct {
	// Objects have at least one outdated result each.
	Objects []StaleObject

	readSets [][]nodeRead // the answers that led to each outdated result
	everyone bool         // there were too many sets, so every node counts as affected
}

// StaleObject is an object in the cache.
type StaleObject struct {
	Resource schema.GroupVersionResource
	Object   *cache.Object
}

// Affects reports whether a node may have had one of the outdated results.
func (s *Stale) Affects(target *Target) bool {
	return s.everyone || slices.ContainsFunc(s.readSets, target.givesAnswers)
}

func (s *Stale) add(nodeReads []nodeRead) {
	isSame := func(other []nodeRead) bool { return slices.Equal(other, nodeReads) }
	switch {
	case s.everyone, slices.ContainsFunc(s.readSets, isSame):
	case len(s.readSets) == maxStaleReadSets:
		s.everyone = true
	default:
		s.readSets = append(s.readSets, slices.Clone(nodeReads))
	}
}
