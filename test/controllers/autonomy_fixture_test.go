package controllers

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"edgeproxy.io/edgeproxy/test/rig"
)

const (
	autonomySyncs  = "edgeproxy_autonomy_syncs_total"
	autonomyWrites = "edgeproxy_autonomy_writes_total"
	autonomyPods   = "edgeproxy_autonomy_pods"

	originalTolerations = "edgeproxy.io/original-tolerations"
	autonomyDuration    = "node.openyurt.io/autonomy-duration"

	// Tolerations, as tolerationsOf shows them.
	stockTolerations     = "not-ready=300 unreachable=300"
	unlimitedTolerations = "not-ready unreachable"

	// Parts of a Node's or a pod's metadata.
	autonomySelects   = `labels: {edgeproxy.io/edge: "true"}`
	autonomyDeselects = `labels: {edgeproxy.io/edge: null}`
)

// autonomyTest has a namespace, and nodes whose names begin with the namespace's.
type autonomyTest struct {
	namespace
	cluster      *rig.Cluster
	patches      *atomic.Int64 // that its replicas have tried
	nodeSelector string        // if not the default
}

func newAutonomyTest(t *testing.T) autonomyTest {
	return autonomyTest{namespace: newNamespace(t), cluster: cluster, patches: new(atomic.Int64)}
}

// start runs the controller with its own rights and the Lease's, and no others.
func (a autonomyTest) start(duration time.Duration, intercept interceptor) *replica {
	t := a.t
	t.Helper()
	rig.Check(t, cluster.Apply(t.Context(), `
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {namespace: kube-system, name: autonomy-only}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: edgeproxy-leader-election}
subjects: [{kind: ServiceAccount, name: autonomy-only, namespace: kube-system}]`))
	rig.Check(t, cluster.Bind(t.Context(), "edgeproxy-autonomy", rig.User("system:serviceaccount:kube-system:autonomy-only")))
	token := rig.Must(cluster.ServiceAccountToken(t.Context(), "kube-system", "autonomy-only"))(t)
	c := settings()
	c.Autonomy.Enabled, c.Autonomy.Duration.Duration = true, duration
	c.Autonomy.NodeSelector = cmp.Or(a.nodeSelector, c.Autonomy.NodeSelector)
	return startWith(t, rig.Must(cluster.WithToken(token))(t).Config, c, func(req *http.Request) int {
		if req.Method == http.MethodPatch {
			a.patches.Add(1)
		}
		if intercept == nil {
			return 0
		}
		return intercept(req)
	})
}

func (a autonomyTest) nodeName(node string) string { return a.name + "-" + node }

// addNode and addPod take the insides of YAML flow maps.
func (a autonomyTest) addNode(node, metadata string) {
	a.t.Helper()
	rig.Check(a.t, a.cluster.Apply(a.t.Context(), fmt.Sprintf("apiVersion: v1\nkind: Node\nmetadata: {name: %s, %s}", a.nodeName(node), metadata)))
	a.t.Cleanup(func() { _ = a.cluster.Client.CoreV1().Nodes().Delete(context.Background(), a.nodeName(node), atOnce()) })
}

func (a autonomyTest) addPod(name, node, metadata, spec string) {
	a.t.Helper()
	if node != "" {
		node = a.nodeName(node)
	}
	rig.Check(a.t, a.cluster.Apply(a.t.Context(), a.manifest("v1", "Pod", name, metadata, fmt.Sprintf("spec: {nodeName: %q, %s, %s}", node, containers, spec))))
}

// patchNode and patchPod take a merge patch in YAML.
func (a autonomyTest) patchNode(node, patch string, subresource ...string) {
	a.t.Helper()
	rig.Must(a.cluster.Client.CoreV1().Nodes().Patch(a.t.Context(), a.nodeName(node), types.MergePatchType, a.asJSON(patch), metav1.PatchOptions{}, subresource...))(a.t)
}

func (a autonomyTest) patchPod(name, patch string, subresource ...string) {
	a.t.Helper()
	rig.Must(a.cluster.Client.CoreV1().Pods(a.name).Patch(a.t.Context(), name, types.MergePatchType, a.asJSON(patch), metav1.PatchOptions{}, subresource...))(a.t)
}

func (a autonomyTest) asJSON(text string) []byte { return rig.Must(yaml.YAMLToJSON([]byte(text)))(a.t) }

func (a autonomyTest) setDuration(node, duration string) {
	a.t.Helper()
	a.patchNode(node, fmt.Sprintf("metadata: {annotations: {%s: %q}}", autonomyDuration, duration))
}

func (a autonomyTest) getPod(name string) *corev1.Pod {
	a.t.Helper()
	return rig.Must(a.cluster.Client.CoreV1().Pods(a.name).Get(a.t.Context(), name, metav1.GetOptions{}))(a.t)
}

func tolerationsOf(pod *corev1.Pod) string {
	var words []string
	for _, t := range pod.Spec.Tolerations {
		word := cmp.Or(strings.TrimPrefix(t.Key, "node.kubernetes.io/"), "*")
		if t.TolerationSeconds != nil {
			word += fmt.Sprintf("=%d", *t.TolerationSeconds)
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

// tolerate waits until each of some pods has these tolerations.
func (a autonomyTest) tolerate(want string, pods ...string) {
	a.t.Helper()
	for _, name := range pods {
		rig.Eventually(a.t, func() error {
			if got := tolerationsOf(a.getPod(name)); got != want {
				return fmt.Errorf("pod %s tolerates %q, want %q", name, got, want)
			}
			return nil
		})
	}
}

func (a autonomyTest) requirePatches(want int64) {
	a.t.Helper()
	if got := a.patches.Load(); got != want {
		a.t.Fatalf("%d patches were sent, want %d", got, want)
	}
}

// awaitAutonomySyncs waits for at least so many checks.
func (r *replica) awaitAutonomySyncs(least float64, labelPairs ...string) {
	r.t.Helper()
	rig.Eventually(r.t, func() error {
		if got := r.metric(autonomySyncs, labelPairs...); got < least {
			return fmt.Errorf("%g checks%v, want at least %g", got, labelPairs, least)
		}
		return nil
	})
}

// awaitNodeWarning waits for an Event about a Node.
func (a autonomyTest) awaitNodeWarning(node, reason, text string) {
	a.t.Helper()
	options := metav1.ListOptions{FieldSelector: "type=Warning,involvedObject.kind=Node,involvedObject.name=" + a.nodeName(node) + ",reason=" + reason}
	rig.Eventually(a.t, func() error {
		events := rig.Must(a.cluster.Client.CoreV1().Events("").List(a.t.Context(), options))(a.t).Items
		if len(events) != 1 || !strings.Contains(events[0].Message, text) {
			return fmt.Errorf("want one Event with %q, got %v", text, events)
		}
		return nil
	})
}

func outageTolerations(notReady, unreachable int) string {
	const one = "{key: node.kubernetes.io/%s, operator: Exists, effect: NoExecute, tolerationSeconds: %d}"
	return fmt.Sprintf("tolerations: ["+one+", "+one+"]", "not-ready", notReady, "unreachable", unreachable)
}
