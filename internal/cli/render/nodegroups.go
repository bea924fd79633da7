package render

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"edgeproxy.io/edgeproxy/internal/cli/manifest"
	"edgeproxy.io/edgeproxy/internal/excerpt"
	"edgeproxy.io/edgeproxy/internal/kube/nodegroup"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

// NodeGroups says what to do about the NodeGroups of an Input.
type NodeGroups struct {
	// Enabled is the controller's switch in the config.
	Enabled bool
	// Note hears of labels that were changed, and Warn of groups that do not get their nodes.
	Note, Warn func(message string)
}

// clusterGroups is the outcome of listing a cluster's NodeGroups.
type clusterGroups struct {
	objects []manifest.Object
	err     error
}

func (c *cluster) listGroups(ctx context.Context) *clusterGroups {
	objects, err := c.list(ctx, nodegroup.Resource(), "")
	return &clusterGroups{objects, err}
}

// Apply gives the input's Nodes the labels that the controller would. With the
// controller off it changes nothing, and warns of groups whose nodes lack a label.
func (n NodeGroups) Apply(in Input) {
	objects := slices.DeleteFunc(slices.Clone(in.Objects), func(o manifest.Object) bool { return o.Resource != nodegroup.Resource() })
	if in.groups != nil {
		if err := in.groups.err; err != nil {
			n.warnOfListError(err)
			return
		}
		objects = in.groups.objects
	}
	groups := n.parse(objects)

	changed := 0
	left := map[string][]string{} // by group, the nodes that it selects and does not get
	for _, o := range nodesOf(in) {
		node := nodegroup.Node{Name: o.GetName(), Labels: o.GetLabels()}
		group := groups.GroupOf(node)
		_, labelled := node.Labels[nodegroup.Label]
		for _, g := range groups.Selecting(node) {
			if n.Enabled && g.Name != group && g.CheckName() == nil || !n.Enabled && !labelled {
				left[g.Name] = append(left[g.Name], node.Name)
			}
		}
		// Manifests are only a part of a cluster, so a group that they lack may well exist.
		groupUnknown := in.groups == nil && node.Recorded() != "" && groups.Get(node.Recorded()) == nil
		if want := node.In(group); n.Enabled && !groupUnknown && !maps.Equal(want.Labels, node.Labels) {
			o.SetLabels(want.Labels)
			changed++
		}
	}

	if changed > 0 {
		n.Note(fmt.Sprintf("the label %s is shown as the nodeGroups controller would leave it, which changes %d of the Nodes", nodegroup.Label, changed))
	}
	for _, name := range slices.Sorted(maps.Keys(left)) {
		if n.Enabled {
			n.warnf("NodeGroup %s does not get %s, as another group comes first", name, someOf(left[name]))
		} else {
			n.warnf("NodeGroup %s does not label %s, as controllers.nodeGroups.enabled is false; the view is without that label", name, someOf(left[name]))
		}
	}
}

func (n NodeGroups) warnOfListError(err error) {
	switch {
	case !n.Enabled:
	case apierrors.IsNotFound(err):
		n.warnf("the cluster has no resource %s, so Nodes keep the labels that they have", nodegroup.Resource().GroupResource())
	default:
		n.warnf("Nodes keep the labels that they have, which the nodeGroups controller may change: %v", err)
	}
}

func (n NodeGroups) parse(objects []manifest.Object) *nodegroup.Set {
	var groups nodegroup.Set
	for _, o := range objects {
		var g *nodegroup.Group
		data, err := o.MarshalJSON()
		if err == nil {
			g, err = nodegroup.Parse(data)
		}
		if err != nil {
			n.warnf("the API server would refuse %s: %v", o, err)
			continue
		}
		if err := cmp.Or(g.CheckName(), g.CheckMatchLabels()); err != nil {
			n.warnf("%s: %v", o, err)
		}
		for _, field := range slices.Sorted(maps.Keys(cow.Map(o.Object, "spec"))) {
			if field != "nodes" && field != "matchLabels" {
				n.warnf("%s: unknown field %q; check its spelling and indentation", o, "spec."+field)
			}
		}
		groups.Replace(g.Name, g)
	}
	return &groups
}

func (n NodeGroups) warnf(format string, args ...any) {
	n.Warn(excerpt.Message(fmt.Sprintf(format, args...)))
}

// nodesOf returns each Node once, sorted by name. One that is both rendered and read is the same object.
func nodesOf(in Input) []manifest.Object {
	nodes := slices.DeleteFunc(slices.Concat(in.Background, in.Objects), func(o manifest.Object) bool { return o.Resource != filter.Nodes() })
	slices.SortFunc(nodes, func(a, b manifest.Object) int { return cmp.Compare(a.GetName(), b.GetName()) })
	return slices.Compact(nodes)
}

func someOf(nodes []string) string {
	if len(nodes) == 1 {
		return "the Node " + nodes[0]
	}
	return fmt.Sprintf("the Node %s and %d more", nodes[0], len(nodes)-1)
}
