package adminapi

import (
	"context"
	"maps"
	"net/url"
	"slices"

	"edgeproxy.io/edgeproxy/internal/proxy/peers"
	wire "edgeproxy.io/edgeproxy/internal/wire/adminapi"
)

// report is what one replica knows of the nodes.
type report struct {
	Instance string      `json:"instance"`
	Replica  string      `json:"replica"`
	Nodes    []wire.Node `json:"nodes"`

	address string // at which it answered
}

// report describes one node or, if only is empty, all.
func (h *handler) report(only string) report {
	nodes, _ := h.Statements()
	nodes = slices.DeleteFunc(slices.Clone(nodes), func(n wire.Node) bool { return only != "" && n.Name != only })
	return report{Instance: h.instance, Replica: h.Replica, Nodes: nodes}
}

// collectReports returns one report from each replica that answers, this one's
// first, under names that differ.
func (h *handler) collectReports(ctx context.Context, only string) ([]report, []wire.UnansweredPeer) {
	reports := []report{h.report(only)}
	responses, unanswered := peers.GetAll[report](ctx, h.Peers, wire.PeerNodesPath, url.Values{"from": {h.instance}, "node": {only}})
	for address, r := range responses {
		if !slices.ContainsFunc(reports, func(other report) bool { return other.Instance == r.Instance }) {
			r.address = address
			reports = append(reports, r)
		}
	}
	named := map[string]int{}
	for _, r := range reports {
		named[r.Replica]++
	}
	for i, r := range reports {
		if named[r.Replica] > 1 {
			reports[i].Replica += "/" + r.Instance[:min(len(r.Instance), 8)]
		}
	}
	return reports, unanswered
}

// merge gives each node one entry, in order of name.
func merge(reports []report) *wire.NodeList {
	list := &wire.NodeList{Items: []wire.Node{}}
	nodes := map[string]wire.Node{}
	for _, r := range reports {
		list.Replicas = append(list.Replicas, r.Replica)
		for _, n := range r.Nodes {
			n.Replica = r.Replica
			other, seen := nodes[n.Name]
			if seen && !supersedes(n, other) {
				n, other = other, n
			}
			n.Add(other.Totals)
			sums := map[string]int64{}
			maps.Copy(sums, n.ResourceBytes)
			for resource, bytes := range other.ResourceBytes {
				sums[resource] += bytes
			}
			n.ResourceBytes = sums
			nodes[n.Name] = n
		}
	}
	slices.Sort(list.Replicas)
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		list.Items = append(list.Items, nodes[name])
	}
	return list
}

// supersedes reports whether n is the better account of a node's state. Two
// replicas can both take it for connected, until the older connection times out.
func supersedes(n, other wire.Node) bool {
	if n.Connected != other.Connected {
		return n.Connected
	}
	return n.Since.After(other.Since)
}
