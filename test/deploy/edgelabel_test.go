package deploy

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"edgeproxy.io/edgeproxy/internal/kube/edgelabel"
	"edgeproxy.io/edgeproxy/test/rig"
)

func TestEachAffinityTermRulesOutEdgeNodes(t *testing.T) {
	const (
		notEdge   = `{key: ` + edgelabel.Key + `, operator: DoesNotExist}`
		cloud     = `{key: cloud, operator: Exists}`
		byName    = `matchFields: [{key: metadata.name, operator: In, values: [a]}]`
		apart     = `podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone}]}`
		preferred = `preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, preference: {matchExpressions: [` + cloud + `]}}]`
	)
	terms := func(list string) string {
		return `requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [` + list + `]}`
	}
	alone := terms(`{matchExpressions: [` + notEdge + `]}`)
	for title, c := range map[string]struct{ values, want string }{
		"no affinity": {`affinity: null`, `nodeAffinity: {` + alone + `}`},
		"other kinds": {
			`affinity: {` + apart + `, nodeAffinity: {` + preferred + `, requiredDuringSchedulingIgnoredDuringExecution: null}}`,
			`{` + apart + `, nodeAffinity: {` + preferred + `, ` + alone + `}}`,
		},
		"several terms, of which one matches no node": {
			`affinity: {nodeAffinity: {` + terms(`{matchExpressions: [`+cloud+`]}, {`+byName+`}, {}`) + `}}`,
			`nodeAffinity: {` + terms(`{matchExpressions: [`+cloud+`, `+notEdge+`]}, {`+byName+`, matchExpressions: [`+notEdge+`]}, {}`) + `}`,
		},
		"off":                   {`{config: {edgeLabel: false}, affinity: {nodeAffinity: {` + terms(`{`+byName+`}`) + `}}}`, `nodeAffinity: {` + terms(`{`+byName+`}`) + `}`},
		"off, with no affinity": {`{config: {edgeLabel: false}, affinity: null}`, `null`},
	} {
		values := filepath.Join(t.TempDir(), "values.yaml")
		rig.Check(t, rig.WriteFile(values, []byte(c.values)))
		pod := ofKind[appsv1.Deployment](t, render(t, chart, "-f", values, "--set", "nodeSelector.pool=system"), "Deployment")[0].Spec.Template.Spec
		var want *corev1.Affinity
		rig.Check(t, yaml.UnmarshalStrict([]byte(c.want), &want))
		if diff := cmp.Diff(want, pod.Affinity); diff != "" {
			t.Errorf("%s (-want +got):\n%s", title, diff)
		}
		if pod.NodeSelector["pool"] != "system" {
			t.Errorf("%s: the nodeSelector is %v", title, pod.NodeSelector)
		}
	}
}

func TestPendingProxyStaysOffNodesThatJoin(t *testing.T) {
	s := newSite(t, rig.ClusterOptions{Scheduler: true, ControllerManager: true, ControllerManagerFlags: []string{
		"--controllers=root-ca-certificate-publisher-controller,node-lifecycle-controller", "--node-monitor-period=200ms", "--node-monitor-grace-period=10m",
	}})
	const hosts, warning = "tls.hosts={127.0.0.1}", "Label your edge nodes yourself"

	t.Run("with edgeLabel off it lands there", func(t *testing.T) {
		s.install(t, "--set", hosts, "--set", "config.edgeLabel=false")
		pod := s.pendingProxy(t)
		s.join(t, "shop-0")
		s.awaitNode(t, pod, "shop-0")
		rig.Must(s.Kubectl(t.Context(), "delete", "node", "shop-0"))(t)
	})

	t.Run("the upgrade that turns it on warns of unlabelled nodes", func(t *testing.T) {
		if notes := s.install(t, "--set", hosts); !strings.Contains(notes, warning) || strings.Contains(notes, "rollout restart") {
			t.Errorf("the notes of the upgrade:\n%s", notes)
		}
		if notes := s.install(t, "--set", hosts); strings.Contains(notes, warning) {
			t.Errorf("the notes of the next one:\n%s", notes)
		}
	})

	t.Run("by default it waits for a cloud node", func(t *testing.T) {
		s.install(t, "--set", hosts)
		pod := s.pendingProxy(t)
		s.join(t, "shop-1")
		ordinary := pod.DeepCopy()
		ordinary.Spec.Affinity = nil
		s.awaitNode(t, s.createPod(t, ordinary.Spec), "shop-1")
		// The scheduler has seen the node as it is. A pod that it tries only now shows why it refuses.
		s.awaitUnschedulable(t, s.createPod(t, pod.Spec), "1 node(s) didn't match Pod's node affinity/selector")

		register(t, rig.Must(s.AsNode("cloud-1"))(t), "cloud-1")
		s.awaitNode(t, pod, "cloud-1")
	})
}

func (s site) createPod(t *testing.T, spec corev1.PodSpec) (pod *corev1.Pod) {
	t.Helper()
	rig.Eventually(t, func() (err error) {
		pod, err = s.Client.CoreV1().Pods(namespace).Create(t.Context(), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{GenerateName: "pod-"}, Spec: spec}, metav1.CreateOptions{})
		return err
	})
	return pod
}

// pendingProxy returns a pod of the chart's template for which the scheduler has found no node.
func (s site) pendingProxy(t *testing.T) *corev1.Pod {
	t.Helper()
	pod := s.createPod(t, s.deployment(t).Spec.Template.Spec)
	s.awaitUnschedulable(t, pod, "no nodes available")
	return pod
}

func (s site) awaitUnschedulable(t *testing.T, pod *corev1.Pod, why string) {
	t.Helper()
	rig.Eventually(t, func() error {
		got := rig.Must(s.Client.CoreV1().Pods(namespace).Get(t.Context(), pod.Name, metav1.GetOptions{}))(t)
		if got.Spec.NodeName != "" {
			t.Fatalf("the pod was scheduled on %s", got.Spec.NodeName)
		}
		if conditions := fmt.Sprint(got.Status.Conditions); !strings.Contains(conditions, why) {
			return fmt.Errorf("no %q in %s", why, conditions)
		}
		return nil
	})
}

func (s site) awaitNode(t *testing.T, pod *corev1.Pod, want string) {
	t.Helper()
	var got *corev1.Pod
	rig.Eventually(t, func() error {
		if got = rig.Must(s.Client.CoreV1().Pods(namespace).Get(t.Context(), pod.Name, metav1.GetOptions{}))(t); got.Spec.NodeName == "" {
			return fmt.Errorf("the pod is pending: %v", got.Status.Conditions)
		}
		return nil
	})
	if got.Spec.NodeName != want {
		t.Fatalf("the pod was scheduled on %s, want %s", got.Spec.NodeName, want)
	}
}

// join runs a replica as the chart has it, and registers a node through its agent.
func (s site) join(t *testing.T, node string) {
	t.Helper()
	s.await(t, true, right{account, "impersonate", "", "users", ""})
	expect(t, s.Clients, "get configmaps -n "+namespace, "kube-root-ca.crt")
	ca := filepath.Join(t.TempDir(), "ca.crt")
	rig.Check(t, rig.WriteFile(ca, s.secret(t, name+"-tls")["ca.crt"]))
	register(t, s.runPod(t).NewAgent(t, rig.AgentOptions{Node: node, CAFile: ca}).Clients, node)
}

// register does as kubelet: it creates its Node in protobuf, and then reports that it is ready.
func register(t *testing.T, as *rig.Clients, node string) {
	t.Helper()
	config := rest.CopyConfig(as.Config)
	config.ContentType = runtime.ContentTypeProtobuf
	nodes := rig.Must(kubernetes.NewForConfig(config))(t).CoreV1().Nodes()
	room := corev1.ResourceList{"cpu": resource.MustParse("4"), "memory": resource.MustParse("8Gi"), "pods": resource.MustParse("110")}
	rig.Must(nodes.Create(t.Context(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: node, Labels: map[string]string{corev1.LabelOSStable: "linux", corev1.LabelHostname: node}},
		Status:     corev1.NodeStatus{Capacity: room, Allocatable: room},
	}, metav1.CreateOptions{}))(t)
	const ready = `{"status":{"conditions":[{"type":"Ready","status":"True"}]}}`
	rig.Must(nodes.Patch(t.Context(), node, types.StrategicMergePatchType, []byte(ready), metav1.PatchOptions{}, "status"))(t)
}
