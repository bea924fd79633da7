//go:build node

package node

import (
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"edgeproxy.io/edgeproxy/test/noderig"
	"edgeproxy.io/edgeproxy/test/rig"
)

// examples returns the YAML blocks of a page that hold some text.
func examples(t *testing.T, page, text string) string {
	t.Helper()
	var found []string
	for _, block := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(readFile(t, page), -1) {
		if strings.Contains(block[1], text) {
			found = append(found, block[1])
		}
	}
	if len(found) == 0 {
		t.Fatalf("%s has no example with %q", page, text)
	}
	return strings.Join(found, "---\n")
}

func TestManualNamesEveryFlag(t *testing.T) {
	help := string(rig.Must(exec.CommandContext(t.Context(), rig.Must(rig.Edgeproxy())(t), "agent", "--help").Output())(t))
	flag := regexp.MustCompile(`--[a-z][a-z-]+`)
	flags, page := flag.FindAllString(help, -1), readFile(t, "docs/joining.md")
	for _, name := range flags {
		if name != "--help" && !strings.Contains(page, "`"+name) {
			t.Errorf("docs/joining.md does not describe %s", name)
		}
	}
	for _, path := range []string{"configs/systemd/edgeproxy-agent.service", "configs/systemd/agent.env"} {
		for _, name := range flag.FindAllString(readFile(t, path), -1) {
			if !slices.Contains(flags, name) {
				t.Errorf("%s uses %s, which the agent does not have", path, name)
			}
		}
	}
}

// TestPodOutlivesOutage joins a node and protects a pod with the manual's own examples.
func TestPodOutlivesOutage(t *testing.T) {
	t.Parallel()
	c := newCloud(t, rig.ClusterOptions{
		// Only the times differ from a stock cluster's.
		APIServerFlags:    []string{"--default-unreachable-toleration-seconds=5"},
		ControllerManager: true,
		ControllerManagerFlags: []string{
			"--controllers=node-lifecycle-controller,taint-eviction-controller,csrapproving,csrsigning",
			"--node-monitor-period=1s", "--node-monitor-grace-period=30s",
		},
	}, "filters: [{type: strip}]")
	rig.Check(t, c.Apply(t.Context(), examples(t, "docs/joining.md", "bootstrap")))
	kubelet := noderig.KubeletOptions{Config: examples(t, "docs/joining.md", "KubeletConfiguration") + "nodeLeaseDurationSeconds: 12"}
	// When every node is silent, the cluster blames itself and evicts nothing.
	c.joinDirectly(t, "cloud-1", kubelet)
	e := c.join(t, rig.AgentOptions{Node: "edge-1", BootstrapToken: "abcdef.0123456789abcdef"}, kubelet)
	untainted := func(node *corev1.Node) bool { return nodeReady(node) && len(node.Spec.Taints) == 0 }
	c.awaitNode(t, e.Name, "untainted", untainted)

	pod := e.Pod(namespace, "tolerant", noderig.Container("main", ""))
	rig.Check(t, yaml.UnmarshalStrict([]byte(examples(t, "docs/offline.md", "tolerations:")), &pod.Spec))
	pod = c.create(t, pod)
	c.create(t, e.Pod(namespace, "control", noderig.Container("main", "")))
	c.awaitPod(t, "tolerant", "Ready", podReady)
	c.awaitPod(t, "control", "Ready", podReady)
	tolerant, control := e.running(t, "tolerant", "main"), e.running(t, "control", "main")

	e.link.Cut()
	c.awaitNode(t, e.Name, "tainted", func(node *corev1.Node) bool {
		return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
			return taint.Key == corev1.TaintNodeUnreachable && taint.Effect == corev1.TaintEffectNoExecute
		})
	})
	c.awaitPod(t, "control", "evicted", func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil })
	c.awaitPod(t, "tolerant", "marked unready", func(pod *corev1.Pod) bool { return !podReady(pod) })
	e.requireUndisturbed(t, tolerant, control)

	e.link.Restore()
	c.awaitNode(t, e.Name, "untainted", untainted)
	c.awaitGone(t, "control")
	after := c.awaitPod(t, "tolerant", "Ready again", podReady)
	if after.UID != pod.UID || after.DeletionTimestamp != nil || statusOf(after, "main").RestartCount != 0 {
		t.Errorf("the tolerant pod did not come through untouched: %+v", after)
	}
	e.requireUndisturbed(t, tolerant)
}
