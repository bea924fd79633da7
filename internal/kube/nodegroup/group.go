// Package nodegroup reads KubeEdge's NodeGroup objects, and decides which group
// a node is in. It does no I/O, so the controller and render share it.
package nodegroup

import (
	"fmt"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
)

const (
	// Kind is the kind of the objects, which are cluster-scoped.
	Kind = "NodeGroup"

	// Label names a node's group.
	Label = "apps.kubeedge.io/belonging-to"
	// RecordLabel repeats the value that the controller gave Label. It is a label in
	// this domain because NodeRestriction lets no node set, change or remove such a one.
	RecordLabel = "edgeproxy.node-restriction.kubernetes.io/group"

	// KubeEdgeFinalizer is what KubeEdge's controller puts on every NodeGroup.
	KubeEdgeFinalizer = "apps.kubeedge.io/nodegroup-controller"
)

// Resource is where the API server keeps NodeGroups.
func Resource() schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: "apps.kubeedge.io", Version: "v1alpha1", Resource: "nodegroups"}
}

// Group is one version of a NodeGroup. It must not be changed.
type Group struct {
	Name        string
	Created     time.Time // zero in a manifest
	Deleting    bool
	Finalizers  []string
	Nodes       sets.Set[string]
	MatchLabels map[string]string
	Statuses    []NodeStatus

	statusByNode map[string]NodeStatus
}

// Parse reads a NodeGroup's JSON.
func Parse(data []byte) (*Group, error) {
	var object struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
		Spec     struct {
			Nodes       []string          `json:"nodes"`
			MatchLabels map[string]string `json:"matchLabels"`
		} `json:"spec"`
		Status struct {
			NodeStatuses []NodeStatus `json:"nodeStatuses"`
		} `json:"status"`
	}
	if err := kjson.Unmarshal(data, &object); err != nil {
		return nil, fmt.Errorf("spec.nodes must be a list of strings, and spec.matchLabels a map of strings: %w", err)
	}
	g := &Group{
		Name: object.Metadata.Name, Created: object.Metadata.CreationTimestamp.Time,
		Deleting: object.Metadata.DeletionTimestamp != nil, Finalizers: object.Metadata.Finalizers,
		Nodes: sets.New(object.Spec.Nodes...), MatchLabels: object.Spec.MatchLabels,
		Statuses: object.Status.NodeStatuses, statusByNode: map[string]NodeStatus{},
	}
	for _, status := range g.Statuses {
		g.statusByNode[status.NodeName] = status
	}
	return g, nil
}

// CheckName returns why the group can label no node, or nil.
func (g *Group) CheckName() error {
	if len(g.Name) > validation.LabelValueMaxLength {
		return fmt.Errorf("the group's name is longer than the %d characters of a label's value", validation.LabelValueMaxLength)
	}
	return nil
}

// CheckMatchLabels returns why matchLabels can match no node, or nil.
func (g *Group) CheckMatchLabels() error {
	for _, key := range slices.Sorted(maps.Keys(g.MatchLabels)) {
		value := g.MatchLabels[key]
		if faults := append(validation.IsQualifiedName(key), validation.IsValidLabelValue(value)...); len(faults) > 0 {
			return fmt.Errorf("spec.matchLabels matches no node, as %q: %q is not a label: %s", key, value, faults[0])
		}
	}
	return nil
}

// Selects reports whether the group lists the node or matches its labels. An empty
// matchLabels matches nothing. A group that is nil or being deleted selects nothing.
func (g *Group) Selects(node Node) bool {
	if g == nil || g.Deleting {
		return false
	}
	if g.Nodes.Has(node.Name) {
		return true
	}
	for key, want := range g.MatchLabels {
		if value, ok := node.givenLabel(key); !ok || value != want {
			return false
		}
	}
	return len(g.MatchLabels) > 0
}

// SelectsAs reports whether two versions of a group, of which either may be nil,
// select the same nodes whatever nodes there are.
func (g *Group) SelectsAs(other *Group) bool {
	if g == nil || other == nil {
		return g == other
	}
	return g.Deleting == other.Deleting && g.Nodes.Equal(other.Nodes) && maps.Equal(g.MatchLabels, other.MatchLabels)
}
