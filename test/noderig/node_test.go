//go:build node

package noderig_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/noderig"
	"edgeproxy.io/edgeproxy/test/rig"
)

func TestMain(m *testing.M) { os.Exit(noderig.Main(m)) }

func awaitText(t *testing.T, want string, read func() (string, error)) {
	t.Helper()
	rig.Eventually(t, func() error {
		got, err := read()
		if err == nil && !strings.Contains(got, want) {
			return fmt.Errorf("no %q in %q", want, got)
		}
		return err
	})
}

// TestNode has no edgeproxy in it: when it fails, the rig or the machine is at fault.
func TestNode(t *testing.T) {
	ctx := t.Context()
	cluster := rig.NewCluster(t, rig.ClusterOptions{})
	node := noderig.New(t, "edge-1")
	rig.Check(t, node.StartKubelet(noderig.KubeletOptions{
		Kubeconfig: rig.Must(cluster.AsNode(node.Name))(t).Kubeconfig,
		Labels:     map[string]string{"site": "north"},
		Ready:      true,
	}))
	rig.Check(t, node.Kubelet.Await(ctx, func() error {
		registered, err := cluster.Client.CoreV1().Nodes().Get(ctx, node.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		ready := slices.ContainsFunc(registered.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		})
		if !ready || registered.Labels["site"] != "north" {
			return fmt.Errorf("labels %v, conditions %v", registered.Labels, registered.Status.Conditions)
		}
		return nil
	}))

	pod := node.Pod("default", "app", noderig.Container("main", "echo $IMAGE; echo started >>/shared/starts; "+noderig.Idle))
	rig.Check(t, cluster.ApplyObjects(ctx, pod))
	first := rig.Must(node.AwaitRunning(ctx, "default", "app", "main"))(t)
	awaitText(t, noderig.Image+"\n", first.Log)
	awaitText(t, "default", func() (string, error) {
		return node.Exec(first, "cat /var/run/secrets/kubernetes.io/serviceaccount/namespace")
	})

	t.Log("a reboot starts the container again")
	rig.Check(t, node.Reboot(ctx))
	awaitText(t, "started\nstarted\n", func() (string, error) { return node.ReadShared("starts") })
	if second := rig.Must(node.AwaitRunning(ctx, "default", "app", "main"))(t); second.ID == first.ID || !second.Started.After(first.Started) {
		t.Errorf("after the reboot %+v, before it %+v", second, first)
	}

	t.Log("the image can be swapped")
	swapped := node.Pod("default", "swapped", noderig.Container("main", ""))
	swapped.Spec.RestartPolicy = corev1.RestartPolicyOnFailure
	rig.Check(t, cluster.ApplyObjects(ctx, swapped))
	rig.Must(node.AwaitRunning(ctx, "default", "swapped", "main"))(t)
	swapped.Spec.Containers[0].Image = noderig.ExitImage
	rig.Check(t, cluster.ApplyObjects(ctx, swapped))
	rig.Eventually(t, func() error {
		c, err := node.Latest("default", "swapped", "main")
		if err == nil && (c.Image != noderig.ExitImage || c.Finished.IsZero() || c.ExitCode != 0) {
			return fmt.Errorf("the container is %+v", c)
		}
		return err
	})
}

func TestKubeProxy(t *testing.T) {
	cluster := rig.NewCluster(t, rig.ClusterOptions{})
	rig.Check(t, cluster.BindNodeProxier(t.Context()))
	// kube-proxy waits for its Node to have an address.
	rig.Must(cluster.Client.CoreV1().Nodes().Create(t.Context(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "edge-1"},
		Status:     corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: noderig.IP}}},
	}, metav1.CreateOptions{}))(t)
	rig.Check(t, cluster.ApplyObjects(t.Context(), rig.Service("default", "web"), rig.EndpointSlice("default", "web-1", "web", rig.Endpoint("10.0.0.1", "edge-1"))))
	for _, mode := range []noderig.ProxyMode{noderig.IPTables, noderig.NFTables} {
		t.Run(string(mode), func(t *testing.T) {
			node := noderig.New(t, "edge-1")
			rig.Check(t, node.StartKubeProxy(noderig.KubeProxyOptions{Kubeconfig: rig.Must(cluster.AsNode(node.Name))(t).Kubeconfig, Mode: mode}))
			awaitText(t, "10.0.0.1:8080", node.Rules)
			rig.Check(t, node.PowerOff())
			if rules := rig.Must(node.Rules())(t); strings.Contains(rules, "10.0.0.1") {
				t.Errorf("rules outlived the power:\n%s", rules)
			}
		})
	}
}
