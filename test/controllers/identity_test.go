package controllers

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/internal/kube/podidentity"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
	"edgeproxy.io/edgeproxy/test/rig"
)

const aad = "aadpodidentity.k8s.io/v1"

func (n namespace) identity(name, clientID string) {
	n.t.Helper()
	n.apply(aad, "AzureIdentity", name, "", fmt.Sprintf("spec: {type: 0, clientID: %q, adEndpoint: kept}", clientID))
}

func (n namespace) binding(name, selector, identity string) {
	n.t.Helper()
	n.apply(aad, "AzureIdentityBinding", name, "", fmt.Sprintf("spec: {selector: %q, azureIdentity: %q}", selector, identity))
}

// bound gives the pods labelled name an identity whose name and client ID are name.
func (n namespace) bound(name string) {
	n.t.Helper()
	n.identity(name, name)
	n.binding(name, name, name)
}

func (n namespace) pod(name, node, selector string, labels ...string) {
	n.t.Helper()
	labels = append(labels, fmt.Sprintf("aadpodidbinding: %q", selector))
	n.apply("v1", "Pod", name, "labels: {"+strings.Join(labels, ", ")+"}", fmt.Sprintf("spec: {nodeName: %q, %s}", node, containers))
}

func (n namespace) assignments() []unstructured.Unstructured {
	return rig.Must(cluster.Dynamic.Resource(podidentity.Assignments()).Namespace(n.name).List(n.t.Context(), metav1.ListOptions{}))(n.t).Items
}

func (n namespace) assignment(name string) *unstructured.Unstructured {
	n.t.Helper()
	return rig.Must(cluster.Dynamic.Resource(podidentity.Assignments()).Namespace(n.name).Get(n.t.Context(), name, metav1.GetOptions{}))(n.t)
}

// assigned waits for exactly these assignments, each as POD@NODE=CLIENTID.
func (n namespace) assigned(want ...string) {
	n.t.Helper()
	rig.Eventually(n.t, func() error {
		var got []string
		for _, o := range n.assignments() {
			spec := o.Object["spec"]
			got = append(got, cow.String(spec, "pod")+"@"+cow.String(spec, "nodename")+"="+cow.String(spec, "azureIdentityRef", "spec", "clientID"))
		}
		return same(got, want)
	})
}

// warned waits for exactly these Events, each as KIND/NAME:REASON.
func (n namespace) warned(want ...string) {
	n.t.Helper()
	rig.Eventually(n.t, func() error {
		var got []string
		list := rig.Must(cluster.Client.CoreV1().Events(n.name).List(n.t.Context(), metav1.ListOptions{FieldSelector: "type=Warning,source=edgeproxy"}))(n.t)
		for _, e := range list.Items {
			got = append(got, e.InvolvedObject.Kind+"/"+e.InvolvedObject.Name+":"+e.Reason)
		}
		return same(got, want)
	})
}

func TestAssignmentsFollowTheirCauses(t *testing.T) {
	n, other := newNamespace(t), newNamespace(t)
	start(t, syncing(), nil)
	n.bound("red")
	n.bound("blue")
	other.pod("unbound", "n1", "red")
	n.pod("pending", "", "red")
	n.pod("p", "n1", "red")
	n.assigned("p@n1=red")

	a := n.assignment("p-" + n.name + "-red")
	pod := rig.Must(cluster.Client.CoreV1().Pods(n.name).Get(t.Context(), "p", metav1.GetOptions{}))(t)
	if owner := metav1.GetControllerOf(a); owner == nil || owner.UID != pod.UID || a.GetLabels()["nodename"] != "n1" ||
		cow.String(a.Object, "spec", "podNamespace") != n.name ||
		cow.String(a.Object, "spec", "azureBindingRef", "metadata", "name") != "red" ||
		cow.String(a.Object, "spec", "azureIdentityRef", "spec", "adEndpoint") != "kept" {
		t.Errorf("the assignment is %v", a.Object)
	}

	rig.Check(t, cluster.Client.CoreV1().RESTClient().Post().Namespace(n.name).Resource("pods").Name("pending").SubResource("binding").
		SetHeader("Content-Type", "application/json").
		Body([]byte(`{"metadata": {"name": "pending"}, "target": {"name": "n2"}}`)).Do(t.Context()).Error())
	n.assigned("p@n1=red", "pending@n2=red")
	n.delete(core("pods"), "pending")
	n.assigned("p@n1=red")

	n.pod("p", "n1", "blue", "tier: Gold")
	n.assigned("p@n1=blue")
	n.identity("blue", "navy")
	n.assigned("p@n1=navy")
	n.binding("red", "blue", "red")
	n.assigned("p@n1=navy", "p@n1=red")
	n.apply(aad, "AzurePodIdentityException", "e", "", "spec: {podLabels: {tier: gold, other: x}}")
	n.assigned()
	n.delete(podidentity.Exceptions(), "e")
	n.assigned("p@n1=navy", "p@n1=red")

	n.delete(podidentity.Assignments(), a.GetName())
	n.assigned("p@n1=navy", "p@n1=red")
	n.apply(aad, "AzureAssignedIdentity", a.GetName(), "", "spec: {pod: q, nodename: n9}")
	n.assigned("p@n1=navy", "p@n1=red")

	n.delete(podidentity.Identities(), "blue")
	n.assigned("p@n1=red")
	n.delete(podidentity.Bindings(), "red")
	n.assigned()
	other.assigned()
}

func TestChangesWhileDownAreCaughtUp(t *testing.T) {
	n := newNamespace(t)
	n.bound("red")
	n.bound("blue")
	for _, pod := range []string{"same", "gone", "relabelled", "moved"} {
		n.pod(pod, "n1", "red")
	}
	r := start(t, syncing(), nil)
	n.assigned("same@n1=red", "gone@n1=red", "relabelled@n1=red", "moved@n1=red")
	r.stop()

	n.delete(core("pods"), "gone")
	n.delete(core("pods"), "moved")
	n.pod("moved", "n2", "red")
	n.pod("relabelled", "n1", "blue")
	n.pod("new", "n1", "blue")
	r = start(t, syncing(), nil)
	n.assigned("same@n1=red", "moved@n2=red", "relabelled@n1=blue", "new@n1=blue")
	r.await(2, writes, "verb", "create")
	r.await(1, writes, "verb", "update")
	r.await(2, writes, "verb", "delete")
}

func TestWorkIsProportionalToThePodsAffected(t *testing.T) {
	n := newNamespace(t)
	const updates = 20
	n.bound("red")
	n.bound("blue")
	want := []string{"b@n1=navy"}
	for i := range updates {
		n.pod(fmt.Sprint("r", i), "n1", "red")
		want = append(want, fmt.Sprintf("r%d@n1=red", i))
	}
	var requests atomic.Int64
	r := start(t, syncing(), func(req *http.Request) int {
		if req.Method != http.MethodGet && strings.Contains(req.URL.Path, "azureassignedidentities") {
			requests.Add(1)
		}
		return 0
	})
	n.assigned(want[1:]...)
	// Changes of one resource are handled in order, so this pod is a fence.
	n.pod("fence", "n1", "blue")
	n.assigned(append([]string{"fence@n1=blue"}, want[1:]...)...)
	n.delete(core("pods"), "fence")
	n.assigned(want[1:]...)
	r.await(0, "edgeproxy_identity_queue_depth")
	syncsBefore, requestsBefore := r.metric(syncs, "result", "success"), requests.Load()

	for i := range updates {
		rig.Must(cluster.Client.CoreV1().Pods(n.name).Patch(t.Context(), fmt.Sprint("r", i), types.MergePatchType,
			[]byte(`{"status": {"phase": "Running"}}`), metav1.PatchOptions{}, "status"))(t)
	}
	n.pod("b", "n1", "blue")
	n.identity("blue", "navy")
	n.assigned(want...)
	if got := r.metric(syncs, "result", "success") - syncsBefore; got >= updates/2 {
		t.Errorf("%g syncs for one affected pod", got)
	}
	if got := requests.Load() - requestsBefore; got >= updates/2 {
		t.Errorf("%d write requests for one affected pod", got)
	}
	for _, a := range n.assignments() {
		if cow.String(a.Object, "spec", "pod") != "b" && a.GetGeneration() != 1 {
			t.Errorf("%s was written again", a.GetName())
		}
	}
}

func TestNamesThatClashOrAreTooLong(t *testing.T) {
	n := newNamespace(t)
	foreign := "p-" + n.name + "-red"
	n.apply(aad, "AzureAssignedIdentity", foreign, "", "spec: {pod: p, nodename: theirs}")
	version := n.assignment(foreign).GetResourceVersion()
	longPod, longNode := strings.Repeat("a.", 125)+"a", strings.Repeat("n", 70)
	n.bound("red")
	n.pod("p", "n1", "red")
	n.pod(longPod, longNode, "red")
	// Both of these come to x-NS-NS-red.
	n.bound(n.name + "-red")
	n.pod("x", "n1", n.name+"-red")
	n.pod("x-"+n.name, "n1", "red")

	r := start(t, syncing(), nil)
	n.assigned("p@theirs=", "p@n1=red", longPod+"@"+longNode+"=red", "x@n1="+n.name+"-red", "x-"+n.name+"@n1=red")
	for _, pod := range []string{"p", longPod, "x", "x-" + n.name} {
		n.delete(core("pods"), pod)
	}
	n.assigned("p@theirs=")
	r.await(4, writes, "verb", "create")
	if n.assignment(foreign).GetResourceVersion() != version {
		t.Error("an assignment of somebody else's was changed")
	}
}

func TestBindingsAcrossNamespaces(t *testing.T) {
	n, other := newNamespace(t), newNamespace(t)
	n.bound("red")
	other.identity("red", "theirs")
	other.binding("red", "red", "red")
	n.pod("p", "n1", "red")
	c := syncing()
	c.IdentitySync.CrossNamespace = true
	start(t, c, nil)
	n.assigned("p@n1=red", "p@n1=theirs")
	other.apply(aad, "AzureIdentity", "red", "annotations: {aadpodidentity.k8s.io/Behavior: namespaced}", "spec: {clientID: theirs}")
	n.assigned("p@n1=red")
}
