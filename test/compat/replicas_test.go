//go:build compat

package compat

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"edgeproxy.io/edgeproxy/test/rig"
)

// testRollingUpgrade runs a replica of each build side by side, each with one node.
func testRollingUpgrade(t *testing.T, c cluster, released, today build) {
	ctx, s := t.Context(), c.newSite(t)
	old := c.NewProxy(t, rig.ProxyOptions{Binary: released.binary, NoWait: true})
	upgraded := c.NewProxy(t, rig.ProxyOptions{Binary: today.binary, NoWait: true})
	old.Kill()
	upgraded.Kill()
	// As in the chart, the replicas have one certificate, and each is among its own peers.
	rig.Check(t, old.Cert.CopyTo(upgraded.Cert.CertFile, upgraded.Cert.KeyFile))
	config := s.proxyConfig() + fmt.Sprintf("peers: [%q, %q]\n", old.AdminAddr, upgraded.AdminAddr)
	rig.Check(t, old.WriteConfig(config))
	rig.Check(t, upgraded.WriteConfig(config))
	rig.Check(t, old.Restart(ctx))
	awaitMetric(t, old.Admin, "edgeproxy_controller_leader", 1)
	rig.Check(t, upgraded.Restart(ctx))

	onOld := old.NewAgent(t, rig.AgentOptions{Node: s.namespace + "-north"})
	onUpgraded := upgraded.NewAgent(t, rig.AgentOptions{Node: s.namespace + "-south"})
	rig.Check(t, onOld.AwaitAddresses(ctx, s.namespace, "web", northAddress))
	rig.Check(t, onUpgraded.AwaitAddresses(ctx, s.namespace, "web", southAddress))
	for _, command := range []build{released, today} {
		t.Run("released replica asks today's, by the command of "+command.name, func(t *testing.T) {
			s.askAboutRemoteNode(t, command, old, onUpgraded.Node, northAddress)
		})
		t.Run("today's replica asks released, by the command of "+command.name, func(t *testing.T) {
			s.askAboutRemoteNode(t, command, upgraded, onOld.Node, southAddress)
		})
	}

	t.Log("today's command selects a node through either replica")
	for _, replica := range []*rig.Proxy{old, upgraded} {
		for node, other := range map[string]string{onOld.Node: onUpgraded.Node, onUpgraded.Node: onOld.Node} {
			out := rig.Must(today.edgeproxy(ctx, "nodes", node, "--admin", replica.AdminURL()))(t)
			if !strings.Contains(out, node) || strings.Contains(out, other) {
				t.Errorf("want only %s, got %s", node, out)
			}
		}
		if _, err := today.edgeproxy(ctx, "nodes", "unknown", "--admin", replica.AdminURL()); err == nil {
			t.Error("an unknown name is no error")
		}
	}

	t.Log("the Lease passes to today's replica, and back as in a rollback")
	handOver(t, old, upgraded)
	rig.Check(t, old.Restart(ctx))
	handOver(t, upgraded, old)
}

// askAboutRemoteNode runs `nodes` and `explain` against a replica, for a node
// that is connected to the other one and must not see hiddenAddress.
func (s site) askAboutRemoteNode(t *testing.T, command build, replica *rig.Proxy, node, hiddenAddress string) {
	ask := func(answer any, args ...string) string {
		out := rig.Must(command.edgeproxy(t.Context(), append(args, "--admin", replica.AdminURL(), "-o", "json")...))(t)
		rig.Check(t, json.Unmarshal([]byte(out), answer))
		return out
	}

	var nodes struct {
		Items []struct {
			Name, Replica            string
			Connected                bool
			Subscriptions, SentBytes int
		}
		Replicas   []string
		Unanswered []json.RawMessage
	}
	out := ask(&nodes, "nodes")
	if len(nodes.Items) != 2 || len(nodes.Replicas) != 2 || len(nodes.Unanswered) > 0 || nodes.Items[0].Replica == nodes.Items[1].Replica {
		t.Fatalf("want two replicas that answer, with a node each, got %s", out)
	}
	var remoteReplica string
	for _, item := range nodes.Items {
		if !item.Connected || item.Subscriptions == 0 || item.SentBytes == 0 {
			t.Errorf("want %s connected, with subscriptions and traffic, got %s", item.Name, out)
		}
		if item.Name == node {
			remoteReplica = item.Replica
		}
	}

	var explanation struct {
		Replica, Result string
		Filters         []struct{ Name, Diff string }
		Delivery        struct{ State string }
		Unanswered      []json.RawMessage
	}
	out = ask(&explanation, "explain", "--node", node, "-n", s.namespace, "endpointslices/web")
	if explanation.Replica != remoteReplica || explanation.Result != "changed" || explanation.Delivery.State != "current" || len(explanation.Unanswered) > 0 {
		t.Errorf("want a changed and current copy, explained by %s, got %s", remoteReplica, out)
	}
	if len(explanation.Filters) != 2 || !strings.Contains(explanation.Filters[1].Diff, hiddenAddress) {
		t.Errorf("want %s in the second filter's diff, got %s", hiddenAddress, out)
	}
}

// handOver stops the leader, and waits until the follower leads.
func handOver(t *testing.T, leader, follower *rig.Proxy) {
	t.Helper()
	if rig.Must(follower.Metric(t.Context(), "edgeproxy_controller_leader"))(t) != 0 {
		t.Errorf("%s leads while %s has the Lease", follower.Name, leader.Name)
	}
	rig.Check(t, leader.Stop(t.Context()))
	awaitMetric(t, follower.Admin, "edgeproxy_controller_leader", 1)
}
