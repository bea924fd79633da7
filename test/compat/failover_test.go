//go:build compat

package compat

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/rig"
)

// TestReleasedAgentLeavesACutOffReplica holds for agents that move by themselves,
// and for those that have to be sent away.
func TestReleasedAgentLeavesACutOffReplica(t *testing.T) {
	c := rig.NewCluster(t, rig.ClusterOptions{})
	rig.Check(t, c.CreateNode(t.Context(), "edge", nil))
	forEachRelease(t, func(t *testing.T, released, _ build) {
		ctx := t.Context()
		first, second := c.NewReplica(t, rig.ProxyOptions{}), c.NewReplica(t, rig.ProxyOptions{})
		rig.MakePeers(t, first, second)
		agent := first.NewAgent(t, rig.AgentOptions{Node: "edge", Binary: released.binary, Servers: []string{first.Addr, second.Addr}})

		t.Log("it stays, and is taken anew, while no replica reaches the API server")
		first.Uplink.Cut()
		second.Uplink.Cut()
		awaitMetric(t, first.Admin, "edgeproxy_api_server_reachable", 0)
		awaitMetric(t, second.Admin, "edgeproxy_api_server_reachable", 0)
		awaitMetric(t, agent.Admin, "edgeproxy_agent_connects_total", 1)
		rig.Check(t, agent.Restart(ctx))
		rig.Check(t, agent.AwaitReady(ctx))
		awaitMetric(t, first.Admin, "edgeproxy_connected_nodes", 1)

		t.Log("and goes to the first that does")
		second.Uplink.Restore()
		awaitMetric(t, second.Admin, "edgeproxy_connected_nodes", 1)
		rig.Check(t, agent.AwaitReady(ctx))
		rig.Must(agent.Client.CoreV1().Nodes().PatchStatus(ctx, "edge", []byte(`{"status":{"nodeInfo":{"bootID":"moved"}}}`)))(t)
		if got := rig.Must(c.Client.CoreV1().Nodes().Get(ctx, "edge", metav1.GetOptions{}))(t).Status.NodeInfo.BootID; got != "moved" {
			t.Errorf("the write did not arrive: the boot ID is %q", got)
		}

		t.Log("the first replica refuses it when it starts anew")
		rig.Check(t, agent.Restart(ctx))
		rig.Check(t, agent.AwaitReady(ctx))
		rig.Check(t, agent.AwaitLog(ctx, "another replica can"))
	})
}
