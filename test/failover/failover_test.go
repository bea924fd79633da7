package failover

import (
	"errors"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/rig"
)

const cause = "cannot reach the API server"

// TestNodesLeaveACutOffReplica has no peers in any config. One replica's connections
// are reset, and another's swallow everything.
func TestNodesLeaveACutOffReplica(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := rig.NewCluster(t, rig.ClusterOptions{ControllerManager: true, ControllerManagerFlags: []string{
		"--controllers=nodelifecycle", "--node-monitor-grace-period=30s", "--node-monitor-period=1s",
	}})
	healthy, reset, silent := c.NewReplica(t, rig.ProxyOptions{}), c.NewReplica(t, rig.ProxyOptions{}), c.NewReplica(t, rig.ProxyOptions{})
	var movers, pinned []*node
	var balancers []*rig.Link
	for name, bad := range map[string]rig.Replica{"reset": reset, "silent": silent} {
		balancer := rig.NewLink(t, bad.Addr)
		balancers = append(balancers, balancer)
		movers = append(movers, newNode(t, c, bad, name+"-two-servers", bad.Addr, healthy.Addr), newNode(t, c, bad, name+"-balancer", balancer.Addr))
		pinned = append(pinned, newNode(t, c, bad, name+"-pinned", bad.Addr))
	}
	ownNode := metav1.ListOptions{FieldSelector: "metadata.name=" + movers[0].Node}
	watch := rig.Must(movers[0].Client.CoreV1().Nodes().Watch(ctx, ownNode))(t)
	defer watch.Stop()

	reset.Uplink.Cut()
	silent.Uplink.Stall()
	cut := time.Now()
	var waiting sync.WaitGroup
	for _, balancer := range balancers {
		waiting.Go(func() { // three attempts lead back to the same replica
			_ = rig.Poll(ctx, func() error { return errorUnless(balancer.Connections() > 3) }) // the node's wait fails too
			balancer.SetTarget(healthy.Addr)
		})
	}
	for _, n := range movers {
		waiting.Go(func() {
			if err := rig.Poll(ctx, func() error { return n.renewedSince(cut) }); err != nil {
				t.Error(err)
				return
			}
			t.Logf("MEASURED %s renewed its lease %.1f s after the cut", n.Node, time.Since(cut).Seconds())
		})
	}
	if waiting.Wait(); t.Failed() {
		return
	}

	t.Log("both ends say what is wrong")
	for _, bad := range []rig.Replica{reset, silent} {
		requireText(t, "/readyz", bad.Ready(ctx), cause)
		requireText(t, "the log", bad.Log(), cause)
		rig.Must(bad.Get(ctx, "/healthz"))(t)
		awaitMetric(t, bad.Admin, is(0), "edgeproxy_api_server_reachable")
		awaitMetric(t, bad.Admin, is(1), "edgeproxy_connected_nodes")
	}
	awaitMetric(t, healthy.Admin, is(1), "edgeproxy_api_server_reachable")
	for _, n := range pinned {
		awaitMetric(t, n.Admin, is(1), "edgeproxy_agent_replica_cut_off")
		requireText(t, "the status", rig.Must(n.StatusText(ctx))(t), cause)
	}

	t.Log("a watch outlasts the move")
	rig.Check(t, c.LabelNode(ctx, movers[0].Node, "moved", "yes"))
	for labelled := false; !labelled; {
		select {
		case event := <-watch.ResultChan():
			object, ok := event.Object.(metav1.Object)
			if !ok {
				t.Fatalf("the watch ended with %v", event)
			}
			labelled = object.GetLabels()["moved"] == "yes"
		case <-time.After(rig.Patience):
			t.Fatal("the watch is silent")
		}
	}

	t.Log("only the nodes that have no other replica become NotReady")
	for _, n := range pinned {
		rig.Eventually(t, func() error { return errorUnless(!n.isReady(t, c)) })
	}
	for _, n := range movers {
		if !n.isReady(t, c) {
			t.Errorf("%s is NotReady", n.Node)
		}
		n.requireConnects(t, 2)
		awaitMetric(t, n.Admin, is(0), "edgeproxy_agent_replica_cut_off")
	}

	t.Log("the replicas recover, although the connections that went silent stay dead")
	silent.Uplink.HalfOpen()
	silent.Uplink.Restore()
	reset.Uplink.Restore()
	restored := time.Now()
	for _, bad := range []rig.Replica{reset, silent} {
		rig.Check(t, bad.AwaitReady(ctx))
		requireText(t, "the log", bad.Log(), "reaches the API server again")
	}
	t.Logf("MEASURED both were ready after %.1f s", time.Since(restored).Seconds())
	for _, n := range pinned {
		n.awaitRenewal(t)
		awaitMetric(t, n.Admin, is(0), "edgeproxy_agent_replica_cut_off")
		n.requireConnects(t, 1)
	}
}

func TestNodesStayWhenNoReplicaIsBetter(t *testing.T) {
	t.Parallel()
	ctx, c := t.Context(), rig.NewCluster(t, rig.ClusterOptions{})
	first, second, loner := c.NewReplica(t, rig.ProxyOptions{}), c.NewReplica(t, rig.ProxyOptions{}), c.NewReplica(t, rig.ProxyOptions{})
	rig.MakePeers(t, first, second)
	nodes := []*node{newNode(t, c, first, "with-peers", first.Addr, second.Addr), newNode(t, c, loner, "without", loner.Addr, second.Addr)}
	listOwn := func(n *node) {
		t.Helper()
		list := rig.Must(n.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + n.Node}))(t)
		if len(list.Items) != 1 {
			t.Errorf("%s lists %v", n.Node, list.Items)
		}
	}
	for _, n := range nodes {
		listOwn(n)
	}

	t.Log("the second replica loses the API server later, and has yet to notice when the others do")
	first.Uplink.Cut()
	loner.Uplink.Cut()
	time.Sleep(3 * time.Second) // part of the fault
	second.Uplink.Cut()
	awaitMetric(t, second.Admin, is(0), "edgeproxy_api_server_reachable")
	awaitMetric(t, second.Admin, atLeast(2), "edgeproxy_refusals_total", "reason", "cut_off")
	for _, n := range nodes {
		awaitMetric(t, n.Admin, is(1), "edgeproxy_agent_replica_cut_off")
		rig.Check(t, n.Ready(ctx))
		listOwn(n)
	}

	t.Log("a node that connects meanwhile is taken, and told")
	late := first.NewAgent(t, rig.AgentOptions{Node: "late"})
	awaitMetric(t, late.Admin, is(1), "edgeproxy_agent_replica_cut_off")

	t.Log("nobody moves when the API server returns")
	for _, r := range []rig.Replica{second, first, loner} {
		r.Uplink.Restore()
	}
	for _, n := range nodes {
		n.awaitRenewal(t)
		awaitMetric(t, n.Admin, is(0), "edgeproxy_agent_replica_cut_off")
		n.requireConnects(t, 1)
	}

	t.Log("once a peer is ready, nodes move, and one that cannot is not ready")
	first.Uplink.Cut()
	awaitMetric(t, nodes[0].Admin, is(2), "edgeproxy_agent_connects_total")
	nodes[0].awaitRenewal(t)
	rig.Eventually(t, func() error { return errorUnless(late.Ready(ctx) != nil) })
	requireText(t, "the agent's /readyz", late.Ready(ctx), cause)
	rig.Check(t, late.Restart(ctx))
	rig.Check(t, late.AwaitLog(ctx, "another replica can"))
}

func errorUnless(condition bool) error {
	if !condition {
		return errors.New("the condition does not hold")
	}
	return nil
}
