package check

import (
	"fmt"
	"maps"
	"slices"
	"time"
)

// SiteState is some nodes at a point at which nothing has changed for a while.
type SiteState struct {
	At    time.Duration
	Nodes map[string]SiteNode
}

// SiteNode is the truth about one node, with what its agent has been sent and serves.
type SiteNode struct {
	// Running says that it has power and an agent, and Linked that this reaches the cluster.
	Running, Linked bool
	// Silent says that the cluster has noticed that it does not hear from the node.
	Silent bool
	// Pods are kubelet's last words. A pod that has no address is left out.
	Pods []Backend
	// Roster names the other members of its site, as it last heard of them. Reaches
	// are those with which it can talk now, and Met those with which it ever could.
	Roster, Reaches, Met []string
	// Upstream are the endpoints that the proxy last sent, and Served those that the agent serves.
	Upstream, Served []Backend
}

// Failover checks that each running node serves its own endpoints and those of the
// peers that it reaches as their kubelets have them, none of a peer that it has lost
// and for which the cloud cannot vouch, and all others as the proxy sent them.
func Failover(s SiteState) (found []Violation) {
	for _, name := range slices.Sorted(maps.Keys(s.Nodes)) {
		node := s.Nodes[name]
		if !node.Running {
			continue
		}
		if got, want := sortedBackends(node.Served), sortedBackends(s.due(name)); !slices.Equal(got, want) {
			found = append(found, Violation{Promise: "Failover", At: s.At, Observer: name, Problem: fmt.Sprintf("it serves %v, and should serve %v", got, want)})
		}
	}
	return found
}

// due returns the endpoints that a node should serve.
func (s SiteState) due(name string) (due []Backend) {
	node := s.Nodes[name]
	for _, endpoint := range node.Upstream {
		host, inRoster := s.Nodes[endpoint.Node], slices.Contains(node.Roster, endpoint.Node)
		switch vouched := node.Linked && !host.Silent; {
		case endpoint.Node == name, inRoster && slices.Contains(node.Reaches, endpoint.Node):
			if i := slices.IndexFunc(host.Pods, func(b Backend) bool { return b.Pod == endpoint.Pod }); i >= 0 {
				due = append(due, host.Pods[i])
			}
		case inRoster && slices.Contains(node.Met, endpoint.Node) && !vouched:
		default:
			due = append(due, endpoint)
		}
	}
	return due
}

func sortedBackends(backends []Backend) []string {
	texts := make([]string, len(backends))
	for i, b := range backends {
		texts[i] = b.Node + "/" + b.String()
	}
	slices.Sort(texts)
	return texts
}
