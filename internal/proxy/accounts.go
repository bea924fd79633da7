package proxy

import (
	"edgeproxy.io/edgeproxy/internal/kube/edgelabel"
	"edgeproxy.io/edgeproxy/internal/proxy/metrics"
	"edgeproxy.io/edgeproxy/internal/wire/nodereport"
	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter"
)

func (p *proxy) fleetMetrics() metrics.Fleet {
	return metrics.Fleet{Ledger: p.ledger, Expected: p.expectedNodes, Budget: p.Config.Metrics.Budget, PerNode: p.Config.Metrics.PerNode}
}

func (p *proxy) groupOf(name string) string {
	if nodes := p.cache.Store(filter.Nodes()); nodes != nil {
		if node := nodes.Get(cache.Key{Name: name}); node != nil {
			return p.groupOfNode(node)
		}
	}
	return ""
}

func (p *proxy) groupOfNode(node *cache.Object) string {
	for _, key := range p.Config.Metrics.GroupLabels {
		if group, ok := node.Labels()[key]; ok {
			return group
		}
	}
	return ""
}

// expectedNodes returns the group of each Node that has the edge label. The cluster
// thus remembers a node that is offline, however long and across restarts.
func (p *proxy) expectedNodes() map[string]string {
	groups := map[string]string{}
	if nodes := p.cache.Store(filter.Nodes()); nodes != nil {
		for _, node := range nodes.List(cache.Query{}) {
			if node.Labels()[edgelabel.Key] == edgelabel.Value {
				groups[node.Key().Name] = p.groupOfNode(node)
			}
		}
	}
	return groups
}

func (p *proxy) takeReport(node string, encoded []byte) {
	report, err := nodereport.Decode(encoded)
	if err != nil {
		p.Log.Debug("ignoring a node's report", "node", node, "error", err)
		return
	}
	p.ledger.Account(node).Reported(report)
}

// forgetNodes drops the accounts of the nodes that have been away for long, and of the groups that have none left.
func (p *proxy) forgetNodes() {
	p.ledger.Forget(p.Config.ForgetNodesAfter.Duration)
	groups := p.ledger.SettleAll()
	p.metrics.KeepGroups(groups)
	p.ledger.KeepGroups(groups)
}
