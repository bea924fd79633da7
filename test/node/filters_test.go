//go:build node

package node

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/noderig"
	"edgeproxy.io/edgeproxy/test/rig"
)

const (
	filtersOn  = "{filters: [{type: strip}, {type: launch-priority}, {type: sidecar}, {type: identity}], controllers: {identitySync: {enabled: true}}}"
	filtersOff = "{filters: [{type: strip}, {type: identity}], controllers: {identitySync: {enabled: true}}}"
)

// filtered is a cluster that runs Jobs, with the filters that change pods.
type filtered struct {
	*cloud
	edge, virtual *edge
}

func TestPodFilters(t *testing.T) {
	t.Parallel()
	cluster := rig.NewCluster(t, rig.ClusterOptions{ControllerManager: true, ControllerManagerFlags: []string{"--controllers=job-controller"}})
	for _, path := range []string{
		"crds/azureidentities", "crds/azureidentitybindings", "crds/azureassignedidentities", "crds/azurepodidentityexceptions", "rbac/identity-nodes",
	} {
		rig.Check(t, cluster.Apply(t.Context(), readFile(t, "configs/"+path+".yaml")))
	}
	f := filtered{cloud: &cloud{Cluster: cluster, proxy: cluster.NewProxy(t, rig.ProxyOptions{Config: filtersOn})}}
	f.edge = f.join(t, rig.AgentOptions{Node: "edge-1"}, noderig.KubeletOptions{})
	f.virtual = f.join(t, rig.AgentOptions{Node: "virtual-1"}, noderig.KubeletOptions{Labels: map[string]string{"type": "virtual-kubelet"}})

	t.Run("launch order", f.launchOrder)
	t.Run("jobs", f.jobs)
	t.Run("a stop that the link interrupts", f.interruptedStop)
	t.Run("a word that a kill loses", f.lostWord)
	t.Run("virtual node", f.virtualNode)
	t.Run("identity", f.identity)
	t.Run("reloads and a restart", f.reloads)
}

// reloads catches a pod in each state that the filters tell apart, and takes
// them all through every change.
func (f filtered) reloads(t *testing.T) {
	e := f.edge
	held := f.create(t, ordered(e.Pod(namespace, "held", gated("never", "never"), noderig.Container("second", ""))))
	released := f.create(t, ordered(e.Pod(namespace, "released", noderig.Container("first", ""), noderig.Container("second", ""))))
	busy := f.startJob(t, e, "busy", corev1.RestartPolicyNever, noderig.Container("main", ""), sidecar(""))
	f.awaitHeld(t, "held", "second", "never")
	running := []noderig.ContainerState{
		e.running(t, "held", "never"), e.running(t, "released", "first"), e.running(t, "released", "second"),
		e.running(t, busy.Name, "main"), e.running(t, busy.Name, "sidecar"),
	}

	t.Log("the proxy restarts")
	connections := e.link.Connections()
	rig.Check(t, f.proxy.Restart(t.Context()))
	f.runThrough(t, "after-restart")
	if e.link.Connections() == connections {
		t.Fatal("the agent did not connect again")
	}
	f.requireNotStarted(t, "held", "second")
	e.requireUndisturbed(t, running...)

	t.Log("without the filters, nothing is held and a Job hangs")
	f.reload(t, filtersOff)
	running = append(running, e.running(t, "held", "second"))
	hung := f.startJob(t, e, "hung", corev1.RestartPolicyNever, noderig.Container("main", "exit 0"), sidecar(""))
	f.awaitPod(t, hung.Name, "past its main", func(pod *corev1.Pod) bool { return statusOf(pod, "main").State.Terminated != nil })
	stuck := e.running(t, hung.Name, "sidecar")
	f.runThrough(t, "while-off")
	e.requireUndisturbed(t, append(running, stuck)...)
	if job := rig.Must(f.Client.BatchV1().Jobs(namespace).Get(t.Context(), "hung", metav1.GetOptions{}))(t); job.Status.Active != 1 || len(job.Status.Conditions) > 0 {
		t.Errorf("with the filter off, the Job has the status %+v", job.Status)
	}

	t.Log("with them again, the Job completes, and what has started is not held")
	f.reload(t, filtersOn)
	f.awaitJob(t, "hung", complete)
	f.runThrough(t, "on-again")
	e.requireUndisturbed(t, running...)
	f.requireSpecsKept(t, held, released, busy, hung)
}

// runThrough runs a new pod to its end. kubelet has by then been told of every
// earlier change to its pods, and has had several rounds in which to act on it.
func (f filtered) runThrough(t *testing.T, name string) {
	t.Helper()
	pod := f.edge.Pod(namespace, name, noderig.Container("main", "exit 0"))
	pod.Spec.RestartPolicy = corev1.RestartPolicyNever
	f.create(t, pod)
	f.awaitPod(t, name, "Succeeded", func(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodSucceeded })
}

// requireSpecsKept fails if a pod's spec has changed in the cluster, even for a
// while, or if what a filter added has got there.
func (f filtered) requireSpecsKept(t *testing.T, pods ...*corev1.Pod) {
	t.Helper()
	for _, before := range pods {
		now := rig.Must(f.Client.CoreV1().Pods(namespace).Get(t.Context(), before.Name, metav1.GetOptions{}))(t)
		if diff := cmp.Diff(before.Spec, now.Spec) + cmp.Diff(before.Annotations, now.Annotations); diff != "" || now.Generation > 1 {
			t.Errorf("pod %s changed in the cluster, to generation %d:\n%s", now.Name, now.Generation, diff)
		}
	}
}
