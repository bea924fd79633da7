//go:build node

package node

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"edgeproxy.io/edgeproxy/test/noderig"
	"edgeproxy.io/edgeproxy/test/rig"
)

// TestAutonomy cuts off an edge node and a cloud node for longer than their pods' tolerations.
func TestAutonomy(t *testing.T) {
	t.Parallel()
	c := newCloud(t, rig.ClusterOptions{
		// Only the times and rates differ from a stock cluster's.
		APIServerFlags:    []string{"--default-unreachable-toleration-seconds=5"},
		ControllerManager: true,
		ControllerManagerFlags: []string{
			"--controllers=node-lifecycle-controller,taint-eviction-controller",
			"--node-monitor-period=1s", "--node-monitor-grace-period=30s", "--node-eviction-rate=10",
		},
	}, "filters: [{type: strip}]\n"+examples(t, "docs/workloads/autonomy.md", "controllers:"))
	kubelet := noderig.KubeletOptions{Config: "nodeLeaseDurationSeconds: 12"}
	// When every node is silent, the cluster blames itself and evicts nothing.
	c.joinDirectly(t, "cloud-alive", kubelet)
	cloudLink := c.joinDirectly(t, "cloud-1", kubelet)
	e := c.join(t, rig.AgentOptions{Node: "edge-1"}, kubelet)
	untainted := func(node *corev1.Node) bool { return nodeReady(node) && len(node.Spec.Taints) == 0 }
	c.awaitNode(t, e.Name, "untainted", untainted)
	c.awaitNode(t, "cloud-1", "untainted", untainted)

	pod := c.create(t, e.Pod(namespace, "unedited", noderig.Container("main", "")))
	c.create(t, e.Pod(namespace, "opted-out", noderig.Container("main", "")))
	cloudPod := e.Pod(namespace, "cloud", noderig.Container("main", ""))
	cloudPod.Spec.NodeName = "cloud-1"
	c.create(t, cloudPod)
	for _, name := range []string{"unedited", "opted-out", "cloud"} {
		c.awaitPod(t, name, "Ready", podReady)
	}
	unedited, optedOut := e.running(t, "unedited", "main"), e.running(t, "opted-out", "main")

	// kubelet sees every kind of edit while the containers run, and still reports through the proxy.
	awaitLimit := func(name string, want *int64) {
		t.Helper()
		c.awaitPod(t, name, "seen by kubelet with its new toleration", func(pod *corev1.Pod) bool {
			return pod.Status.ObservedGeneration == pod.Generation && slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool {
				return t.Key == corev1.TaintNodeUnreachable && ptr.Equal(t.TolerationSeconds, want)
			})
		})
	}
	annotation := func(key, value string) []byte {
		return fmt.Appendf(nil, `{"metadata": {"annotations": {%q: %s}}}`, key, value)
	}
	setDuration := func(value string) {
		patch := annotation("node.openyurt.io/autonomy-duration", value)
		rig.Must(c.Client.CoreV1().Nodes().Patch(t.Context(), e.Name, types.MergePatchType, patch, metav1.PatchOptions{}))(t)
	}
	awaitLimit("opted-out", nil)
	optOut := annotation("edgeproxy.io/autonomy", `"false"`)
	rig.Must(c.Client.CoreV1().Pods(namespace).Patch(t.Context(), "opted-out", types.MergePatchType, optOut, metav1.PatchOptions{}))(t)
	awaitLimit("opted-out", new(int64(5)))
	setDuration(`"1h"`)
	awaitLimit("unedited", new(int64(3600)))
	setDuration("null")
	awaitLimit("unedited", nil)
	e.requireUndisturbed(t, unedited, optedOut)

	e.link.Cut()
	cloudLink.Cut()
	evicted := func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil }
	c.awaitPod(t, "cloud", "evicted", evicted)
	c.awaitPod(t, "opted-out", "evicted", evicted)
	c.awaitPod(t, "unedited", "marked unready", func(pod *corev1.Pod) bool { return !podReady(pod) })

	e.link.Restore()
	c.awaitNode(t, e.Name, "untainted", untainted)
	c.awaitGone(t, "opted-out")
	after := c.awaitPod(t, "unedited", "Ready again", podReady)
	if after.UID != pod.UID || evicted(after) || statusOf(after, "main").RestartCount != 0 {
		t.Errorf("the pod did not come through untouched: %+v", after)
	}
	e.requireUndisturbed(t, unedited)
}
