package rollout

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"

	"edgeproxy.io/edgeproxy/test/rig"
)

// fleet is one test's nodes and its DaemonSet. A node is known by a short name
// such as a1, whose letter is its group.
type fleet struct {
	t         *testing.T
	namespace string
	nodes     []string

	mu     sync.Mutex      // held while the kubelets act
	halted map[string]bool // the nodes whose kubelet does nothing
}

// newFleet starts nodes whose kubelets end deleted pods, and make all others Ready but those of the version "bad".
func newFleet(t *testing.T, namespace, groupLabel string, nodes ...string) *fleet {
	t.Helper()
	f := &fleet{t: t, namespace: namespace, nodes: nodes, halted: map[string]bool{}}
	rig.Check(t, cluster.CreateNamespace(t.Context(), namespace))
	for _, node := range nodes {
		rig.Check(t, cluster.CreateNode(t.Context(), f.fullName(node), map[string]string{"fleet": namespace, groupLabel: namespace + "-" + node[:1]}))
		f.setNodeReady(node, corev1.ConditionTrue)
	}
	var kubelets sync.WaitGroup
	kubelets.Go(func() { wait.UntilWithContext(t.Context(), f.syncPods, 100*time.Millisecond) })
	t.Cleanup(func() {
		kubelets.Wait()
		rig.Check(t, cluster.Client.AppsV1().DaemonSets(namespace).DeleteCollection(context.Background(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	})
	return f
}

func (f *fleet) fullName(node string) string { return f.namespace + "-" + node }

func (f *fleet) nodeOf(pod *corev1.Pod) string {
	return strings.TrimPrefix(pod.Spec.NodeName, f.namespace+"-")
}

func (f *fleet) setNodeReady(node string, status corev1.ConditionStatus) {
	f.t.Helper()
	patch := fmt.Appendf(nil, `{"status": {"capacity": {"pods": "10"}, "allocatable": {"pods": "10"},
		"conditions": [{"type": "Ready", "status": %q, "lastTransitionTime": %q}]}}`, status, time.Now().Format(time.RFC3339))
	rig.Must(cluster.Client.CoreV1().Nodes().PatchStatus(f.t.Context(), f.fullName(node), patch))(f.t)
}

// syncPods leaves what fails to its next call.
func (f *fleet) syncPods(ctx context.Context) {
	f.mu.Lock()
	defer f.mu.Unlock()
	pods := cluster.Client.CoreV1().Pods(f.namespace)
	list, err := pods.List(ctx, metav1.ListOptions{})
	if err != nil {
		return
	}
	for _, pod := range list.Items {
		switch {
		case pod.Spec.NodeName == "" || f.halted[f.nodeOf(&pod)]:
		case pod.DeletionTimestamp != nil:
			_ = pods.Delete(ctx, pod.Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))})
		case pod.Labels["version"] != "bad" && !ready(&pod):
			_ = f.patchStatus(ctx, &pod, fmt.Sprintf(`{"phase": "Running", "conditions": [%s, %s]}`, condition("Ready", "True"), condition("ContainersReady", "True")))
		case pod.Labels["version"] == "bad" && len(pod.Status.ContainerStatuses) == 0:
			_ = f.patchStatus(ctx, &pod, fmt.Sprintf(`{"conditions": [%s, %s], "containerStatuses": [{"name": "main", "state": {"waiting": {"reason": "ImagePullBackOff"}}}]}`,
				condition("Ready", "False"), condition("ContainersReady", "False")))
		}
	}
}

func condition(name, status string) string {
	return fmt.Sprintf(`{"type": %q, "status": %q, "lastTransitionTime": %q}`, name, status, time.Now().Format(time.RFC3339))
}

func (f *fleet) patchStatus(ctx context.Context, pod *corev1.Pod, status string) error {
	_, err := cluster.Client.CoreV1().Pods(f.namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, []byte(`{"status": `+status+`}`), metav1.PatchOptions{}, "status")
	return err
}

func ready(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// halt stops kubelets, or lets them go on. The cluster does not notice.
func (f *fleet) halt(halted bool, nodes ...string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, node := range nodes {
		f.halted[node] = halted
	}
}

// silence halts kubelets, and gives the cluster's verdict on their nodes and pods.
func (f *fleet) silence(nodes ...string) {
	f.t.Helper()
	f.halt(true, nodes...)
	for _, node := range nodes {
		f.setNodeReady(node, corev1.ConditionUnknown)
	}
	for _, pod := range f.pods() {
		if slices.Contains(nodes, f.nodeOf(&pod)) {
			rig.Check(f.t, f.patchStatus(f.t.Context(), &pod, `{"conditions": [`+condition("Ready", "False")+`]}`))
		}
	}
}

func (f *fleet) pods() []corev1.Pod {
	f.t.Helper()
	return rig.Must(cluster.Client.CoreV1().Pods(f.namespace).List(f.t.Context(), metav1.ListOptions{}))(f.t).Items
}

// asking is the annotations of a DaemonSet that asks for roll-outs.
func asking(budget string) string {
	return fmt.Sprintf("apps.openyurt.io/update-strategy: AdvancedRollingUpdate, apps.openyurt.io/max-unavailable: %q", budget)
}

func (f *fleet) apply(version, annotations string) {
	f.t.Helper()
	f.applyAs("app", "OnDelete", version, annotations)
}

func (f *fleet) applyAs(name, strategy, version, annotations string) {
	f.t.Helper()
	rig.Check(f.t, cluster.Apply(f.t.Context(), fmt.Sprintf(`
apiVersion: apps/v1
kind: DaemonSet
metadata: {namespace: %[1]s, name: %[2]s, annotations: {%[5]s}}
spec:
  updateStrategy: {type: %[3]s}
  selector: {matchLabels: {app: %[2]s}}
  template:
    metadata: {labels: {app: %[2]s, version: %[4]s}}
    spec:
      nodeSelector: {fleet: %[1]s}
      terminationGracePeriodSeconds: 600
      containers: [{name: main, image: "app:%[4]s"}]`, f.namespace, name, strategy, version, annotations)))
}

// describe gives each node's pod of the DaemonSet "app", such as "a1=v1 a2=v2? b1=v1!".
// A question mark follows one that is not Ready, and an exclamation mark one that is deleted.
func (f *fleet) describe() string {
	var words []string
	for _, pod := range f.pods() {
		word := f.nodeOf(&pod) + "=" + pod.Labels["version"]
		switch {
		case pod.Labels["app"] != "app":
			continue
		case pod.DeletionTimestamp != nil:
			word += "!"
		case !ready(&pod):
			word += "?"
		}
		words = append(words, word)
	}
	slices.Sort(words)
	return strings.Join(words, " ")
}

func (f *fleet) await(want string) {
	f.t.Helper()
	rig.Eventually(f.t, func() error {
		if got := f.describe(); got != want {
			return fmt.Errorf("the pods are %q, want %q", got, want)
		}
		return nil
	})
}

func (f *fleet) expect(want string) {
	f.t.Helper()
	if got := f.describe(); got != want {
		f.t.Fatalf("the pods are %q, want %q", got, want)
	}
}

func (f *fleet) awaitAll(version string) {
	f.t.Helper()
	f.await(strings.Join(f.nodes, "="+version+" ") + "=" + version)
}

func (f *fleet) awaitEvent(kind, reason, text string) {
	f.t.Helper()
	options := metav1.ListOptions{FieldSelector: "type=Warning,reason=" + reason + ",involvedObject.kind=" + kind}
	rig.Eventually(f.t, func() error {
		events, err := cluster.Client.CoreV1().Events(f.namespace).List(f.t.Context(), options)
		if err == nil && !slices.ContainsFunc(events.Items, func(e corev1.Event) bool { return strings.Contains(e.Message, text) }) {
			return fmt.Errorf("no Event %s on a %s says %q: %v", reason, kind, text, events.Items)
		}
		return err
	})
}

// audit follows every later change of a pod. A node counts as updating from its pod's
// deletion until it has a Ready one. The test fails if two of a group are, or more than budget.
func (f *fleet) audit(budget int) {
	f.t.Helper()
	pods := cluster.Client.CoreV1().Pods(f.namespace)
	from := rig.Must(pods.List(f.t.Context(), metav1.ListOptions{}))(f.t).ResourceVersion
	changes := rig.Must(pods.Watch(f.t.Context(), metav1.ListOptions{ResourceVersion: from, LabelSelector: "app=app"}))(f.t)
	var auditor sync.WaitGroup
	f.t.Cleanup(auditor.Wait)
	auditor.Go(func() {
		updating := map[string]bool{}
		for change := range changes.ResultChan() {
			pod, ok := change.Object.(*corev1.Pod)
			switch {
			case !ok:
			case pod.DeletionTimestamp != nil || change.Type == watch.Deleted:
				updating[f.nodeOf(pod)] = true
			case ready(pod):
				delete(updating, f.nodeOf(pod))
			}
			nodes := slices.Sorted(maps.Keys(updating))
			groups := slices.CompactFunc(slices.Clone(nodes), func(a, b string) bool { return a[0] == b[0] })
			if len(nodes) > budget || len(groups) < len(nodes) {
				f.t.Errorf("%v are updated at once, with a budget of %d", nodes, budget)
			}
		}
		if f.t.Context().Err() == nil {
			f.t.Error("the audit's watch ended early")
		}
	})
}
