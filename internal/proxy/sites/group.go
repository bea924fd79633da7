package sites

import (
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/labels"

	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/topology"
)

// group selects the Nodes that may be in one site. The zero value is no group.
type group cache.LabelMatch

func (g group) String() string {
	if g.Absent {
		return "!" + g.Key
	}
	return g.Key + "=" + g.Value
}

// grouper is a topology filter.
type grouper interface {
	filter.Filter
	GroupsUnlabelled() bool
}

var defaultGrouper = sync.OnceValue(func() grouper {
	f, _ := topology.Type().Build(nil) // its defaults are valid
	return f.(grouper)
})

// groupOf goes by the first topology filter that applies to a Node, or else by
// that filter's defaults: the Node's group, else its pool, else neither.
func groupOf(node *cache.Object, steps []filter.Step) group {
	if node == nil {
		return group{}
	}
	rule, nodeLabels := defaultGrouper(), labels.Set(node.Labels())
	for _, step := range slices.Backward(steps) {
		if g, ok := step.Filter.(grouper); ok && (step.NodeSelector == nil || step.NodeSelector.Matches(nodeLabels)) {
			rule = g
		}
	}
	keys := rule.Spec().NodeLabels
	for _, key := range keys {
		if nodeLabels.Has(key) {
			return group{Key: key, Value: nodeLabels[key]}
		}
	}
	if rule.GroupsUnlabelled() {
		return group{Key: keys[0], Absent: true}
	}
	return group{}
}
