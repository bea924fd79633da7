package nodegroups

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"edgeproxy.io/edgeproxy/internal/kube/nodegroup"
	"edgeproxy.io/edgeproxy/pkg/cache"
)

// syncGroup writes one group's status if that has changed, and warns of its faults.
func (s *syncer) syncGroup(ctx context.Context, name string) error {
	o := s.groups.Get(cache.Key{Name: name})
	if o == nil {
		return nil
	}
	g, err := nodegroup.Parse(o.JSON())
	if err != nil {
		return err
	}
	if g.Deleting {
		return s.removeFinalizer(ctx, o, g)
	}
	if err := cmp.Or(g.CheckName(), g.CheckMatchLabels()); err != nil {
		s.warn(o, reasonInvalid, err.Error())
	}

	statuses, failures := s.statuses(g)
	for reason, failed := range failures {
		message := fmt.Sprintf("node %s: %s", failed[0].NodeName, failed[0].Reason)
		if len(failed) > 1 {
			message += fmt.Sprintf("; status.nodeStatuses has %d more", len(failed)-1)
		}
		s.warn(o, reason, message)
	}
	if slices.Equal(statuses, g.Statuses) {
		return nil
	}
	err = s.patch(ctx, s.groups, o, patch{Status: &patchStatus{statuses}}, "status")
	switch {
	case err == nil:
		s.Metrics.writes.WithLabelValues(wroteStatus).Inc()
	case !isStale(err) && ctx.Err() == nil:
		s.warn(o, reasonNoStatus, "cannot write the status: "+err.Error())
	}
	return err
}

// statuses returns a group's entries, sorted by name, and by the Event's reason those that deserve one.
func (s *syncer) statuses(g *nodegroup.Group) (all []nodegroup.NodeStatus, failures map[string][]nodegroup.NodeStatus) {
	nodes := s.selected(g)
	names := g.Nodes.Clone()
	for name := range nodes {
		names.Insert(name)
	}
	failures = map[string][]nodegroup.NodeStatus{}
	for _, name := range sets.List(names) {
		if nodes[name] == nil {
			all = append(all, g.StatusOfAbsent(name))
			continue
		}
		status, event := s.statusOf(g, nodes[name])
		if status.Selection != "" {
			all = append(all, status)
		}
		if event != "" {
			failures[event] = append(failures[event], status)
		}
	}
	return all, failures
}

// statusOf returns a selected node's entry, and the reason for an Event if it needs one.
// A node whose label is yet to be written keeps the entry that it has, which may be none.
func (s *syncer) statusOf(g *nodegroup.Group, o *cache.Object) (status nodegroup.NodeStatus, event string) {
	node := asNode(o)
	failed := func(why string) nodegroup.NodeStatus {
		return nodegroup.NodeStatus{NodeName: node.Name, Readiness: readiness(o), Selection: nodegroup.Failed, Reason: why}
	}
	label, refusal := node.Labels[nodegroup.Label], s.refusal(node.Name)
	switch {
	case g.CheckName() != nil:
		return failed(g.CheckName().Error()), ""
	case label == g.Name:
		return nodegroup.NodeStatus{NodeName: node.Name, Readiness: readiness(o), Selection: nodegroup.Succeeded}, ""
	case node.LabelledByOthers():
		return failed(fmt.Sprintf("it has the label %s=%s, which edgeproxy did not set", nodegroup.Label, label)), reasonConflict
	case label != "" && s.parsed.GroupOf(node) == label:
		return failed("it is in the NodeGroup " + label), reasonConflict
	case refusal != "":
		return failed("its label was refused: " + refusal), reasonNotLabelled
	}
	status, _ = g.StatusOf(node.Name)
	return status, ""
}

// removeFinalizer lets a deletion finish that would wait for KubeEdge's controller for
// ever. It need not wait for the labels to go: the nodes' records outlast the group.
func (s *syncer) removeFinalizer(ctx context.Context, o *cache.Object, g *nodegroup.Group) error {
	rest := slices.DeleteFunc(slices.Clone(g.Finalizers), func(f string) bool { return f == nodegroup.KubeEdgeFinalizer })
	if len(rest) == len(g.Finalizers) {
		return nil
	}
	err := s.patch(ctx, s.groups, o, patch{Metadata: patchMetadata{Finalizers: &rest}})
	if err == nil {
		s.Metrics.writes.WithLabelValues(wroteFinalizer).Inc()
	}
	return err
}
