package controllers

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/internal/kube/nodegroup"
	"edgeproxy.io/edgeproxy/test/rig"
)

func TestNodeGroupsLabelTheirMembers(t *testing.T) {
	g := newGroups(t)
	g.start(nil)
	g.node("listed")
	g.node("matched", "town", "leeds")
	g.node("other", "town", "york")
	g.heartbeat("listed", corev1.ConditionTrue, 0)
	g.heartbeat("matched", corev1.ConditionFalse, 0)
	g.apply("empty", "matchLabels: {}")
	g.apply("leeds", "nodes: [listed, later, listed], matchLabels: {town: leeds}")
	g.labelled("listed=leeds", "matched=leeds")
	g.status("leeds", "later:Unknown:Failed:the Node does not exist", "listed:Ready:Succeeded", "matched:NotReady:Succeeded")

	g.node("later")
	g.label("other", "town", "leeds")
	g.label("matched", "town", "")
	g.labelled("listed=leeds", "later=leeds", "other=leeds")

	// A Node that registers again, and a label that was removed.
	g.deleteNode("later")
	g.node("later")
	g.label("listed", nodegroup.Label, "")
	g.labelled("listed=leeds", "later=leeds", "other=leeds")

	g.apply("leeds", "nodes: [listed]")
	g.labelled("listed=leeds")
	g.status("leeds", "listed:Ready:Succeeded")
	g.apply("leeds", "nodes: []")
	g.status("leeds")
	g.apply("leeds", "nodes: [listed]")
	g.labelled("listed=leeds")
	g.delete("leeds")
	g.labelled()
	g.warned()
}

func TestNodeInTwoGroups(t *testing.T) {
	g := newGroups(t)
	g.node("till")
	g.apply("first", "")
	g.apply("second", "nodes: [till]")
	r := g.start(nil)
	g.labelled("till=second")

	// The older group, whose name also comes first, would win a new node.
	g.apply("first", "nodes: [till, fresh]")
	g.status("first", "fresh:Unknown:Failed", "till:Unknown:Failed:it is in the NodeGroup second")
	g.warned("first:NodeInAnotherGroup")
	g.status("second", "till:Unknown:Succeeded")

	// Its Node goes, and comes back under another leader.
	g.deleteNode("till")
	g.status("second", "till:Unknown:Failed:the Node does not exist")
	r.stop()
	g.node("till")
	g.apply("second", "nodes: [till, fresh]")
	g.node("fresh")
	r = g.start(nil)
	g.labelled("till=second", "fresh=first")
	g.warned("first:NodeInAnotherGroup", "second:NodeInAnotherGroup")

	g.apply("second", "nodes: []")
	g.labelled("till=first", "fresh=first")
	g.status("first", "fresh:Unknown:Succeeded", "till:Unknown:Succeeded")
	// The move took one write, so the node was never without a group.
	r.await(3, groupWrites, "field", "label")
}

func TestNodeGroupsLeaveOthersLabels(t *testing.T) {
	g := newGroups(t)
	g.node("same", nodegroup.Label, "leeds")
	g.node("differs", nodegroup.Label, "york")
	g.node("changed")
	g.node("ours")
	g.apply("leeds", "nodes: [same, differs, changed, ours]")
	g.start(nil)
	g.labelled("same=leeds!", "differs=york!", "changed=leeds", "ours=leeds")
	g.status("leeds", "changed:Unknown:Succeeded", "differs:Unknown:Failed:it has the label", "ours:Unknown:Succeeded", "same:Unknown:Succeeded")
	g.warned("leeds:NodeInAnotherGroup")

	// A node can neither claim that a label is the controller's, nor that it is not.
	for node, value := range map[string]string{"same": `"leeds"`, "ours": "null"} {
		nodes := rig.Must(cluster.AsNode(node))(t).Client.CoreV1().Nodes()
		patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:%s}}}`, nodegroup.RecordLabel, value)
		for _, subresource := range [][]string{nil, {"status"}} {
			_, err := nodes.Patch(t.Context(), node, types.MergePatchType, patch, metav1.PatchOptions{}, subresource...)
			if !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), nodegroup.RecordLabel) {
				t.Errorf("%s%v: got %v", node, subresource, err)
			}
		}
	}

	g.label("changed", nodegroup.Label, "hull")
	g.labelled("same=leeds!", "differs=york!", "changed=hull!", "ours=leeds")
	g.label("changed", nodegroup.Label, "leeds")
	g.apply("leeds", "nodes: [differs]")
	g.status("leeds", "differs:Unknown:Failed")
	g.labelled("same=leeds!", "differs=york!", "changed=leeds!")
}

func TestNodeGroupsChangedWhileNobodyLed(t *testing.T) {
	g := newGroups(t)
	for _, node := range []string{"stays", "leaves", "orphan", "migrated", "waits"} {
		g.node(node)
	}
	g.apply("leeds", "nodes: [stays, leaves]")
	g.apply("york", "nodes: [orphan]")
	g.apply("hull, finalizers: ["+nodegroup.KubeEdgeFinalizer+"]", "nodes: [migrated]")
	g.apply("bath, finalizers: [example.com/other, "+nodegroup.KubeEdgeFinalizer+"]", "nodes: [waits]")
	r := g.start(nil)
	g.labelled("stays=leeds", "leaves=leeds", "orphan=york", "migrated=hull", "waits=bath")
	r.stop()

	g.apply("leeds", "nodes: [stays]")
	for _, name := range []string{"york", "hull", "bath"} {
		g.delete(name)
	}
	r = g.start(nil)
	g.labelled("stays=leeds")
	r.await(2, groupWrites, "field", "finalizer")
	left := rig.Must(cluster.Kubectl(t.Context(), "get", "ng", "-o", "jsonpath={range .items[*]}{.metadata.name}{.metadata.finalizers} {end}"))(t)
	rig.Must(cluster.Kubectl(t.Context(), "patch", "ng", "bath", "--type=merge", "-p", `{"metadata":{"finalizers":null}}`))(t)
	rig.Check(t, same(strings.Fields(left), []string{"leeds", `bath["example.com/other"]`}))
}

func TestNodeGroupsWorkInProportion(t *testing.T) {
	const members = 40
	g := newGroups(t)
	var labels, ready, unknown []string
	each := func(f func(node string)) {
		for i := range members {
			f(fmt.Sprintf("n%02d", i))
		}
	}
	each(func(node string) {
		g.node(node, "town", "leeds")
		g.heartbeat(node, corev1.ConditionTrue, 0)
		labels, ready, unknown = append(labels, node+"=leeds"), append(ready, node+":Ready:Succeeded"), append(unknown, node+":Unknown:Succeeded")
	})
	g.node("last")
	g.apply("leeds", "matchLabels: {town: leeds}")
	r := g.start(nil)
	g.labelled(labels...)
	g.status("leeds", ready...)
	r.stop()

	// A new leader checks each member and the group, and finds nothing to write.
	g.patches.Store(0)
	r = g.start(nil)
	r.await(members+1, groupSyncs)

	// The last change shows that the heartbeats before it have been seen.
	for beat := range 3 {
		each(func(node string) { g.heartbeat(node, corev1.ConditionTrue, beat+1) })
	}
	g.label("last", "unrelated", "x")
	g.apply("york", "nodes: [last]")
	g.status("york", "last:Unknown:Succeeded")
	g.apply("leeds", "matchLabels: {town: leeds}, nodes: [zz]")
	g.status("leeds", append(ready, "zz:Unknown:Failed")...)
	patches, checks := g.patches.Load(), r.metric(groupSyncs)-members-1
	t.Logf("%d heartbeats, a new group and a new name: %d patches, %g checks", 3*members, patches, checks)
	// One label and two statuses. A cache that has yet to see a write may cause another try.
	if written := r.metric(groupWrites); written > 3 || patches > 6 || checks > 15 {
		t.Errorf("%g writes, %d patches and %g checks", written, patches, checks)
	}

	g.patches.Store(0)
	each(func(node string) { g.heartbeat(node, corev1.ConditionUnknown, 9) })
	g.status("leeds", append(unknown, "zz:Unknown:Failed")...)
	t.Logf("%d changes of readiness: %d patches", members, g.patches.Load())
	if got := g.patches.Load(); got > members/4 {
		t.Errorf("%d changes of readiness took %d patches", members, got)
	}
}
