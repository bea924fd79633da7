//go:build node

package node

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"edgeproxy.io/edgeproxy/test/noderig"
	"edgeproxy.io/edgeproxy/test/rig"
)

// TestKubeletsOutlastTheirReplica takes the API server from two replicas, by a reset and
// by silence. It logs how long the leases wait; docs/joining.md has those figures.
func TestKubeletsOutlastTheirReplica(t *testing.T) {
	t.Parallel()
	cluster := rig.NewCluster(t, rig.ClusterOptions{ControllerManager: true, ControllerManagerFlags: []string{"--controllers=node-lifecycle-controller"}})
	c := &cloud{Cluster: cluster, proxy: cluster.NewProxy(t, rig.ProxyOptions{})}
	for name, cut := range map[string]func(*rig.Link){"reset": (*rig.Link).Cut, "silence": (*rig.Link).Stall} {
		t.Run(name, func(t *testing.T) {
			replica := cluster.NewReplica(t, rig.ProxyOptions{})
			agent := replica.NewAgent(t, rig.AgentOptions{Node: name, Servers: []string{replica.Addr, c.proxy.Addr}})
			c.startNode(t, name, noderig.KubeletOptions{Kubeconfig: agent.Kubeconfig})
			readySince := func() string {
				for _, condition := range c.awaitNode(t, name, "Ready", nodeReady).Status.Conditions {
					if condition.Type == corev1.NodeReady {
						return condition.LastTransitionTime.String()
					}
				}
				return ""
			}
			before := readySince()

			// kubelet renews every 10 s, so this makes the next renewal fail.
			c.awaitHeartbeat(t, name)
			time.Sleep(5 * time.Second) // part of the fault
			cut(replica.Uplink)
			began := time.Now()
			c.awaitHeartbeat(t, name)
			t.Logf("kubelet renewed its lease %v after the cut", time.Since(began).Round(100*time.Millisecond))
			c.awaitHeartbeat(t, name)
			if after := readySince(); after != before {
				t.Errorf("the node has been Ready since %s, and was since %s", after, before)
			}
		})
	}
}
