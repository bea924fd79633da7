package nodegroups

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"edgeproxy.io/edgeproxy/internal/kube/nodegroup"
	"edgeproxy.io/edgeproxy/internal/kube/nodeready"
	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter"
)

type stores struct{ nodes, groups *cache.Store }

func acquire(c *cache.Cache) stores {
	return stores{nodes: c.Acquire(filter.Nodes()), groups: c.Acquire(nodegroup.Resource())}
}

func (s stores) release() {
	s.nodes.Release()
	s.groups.Release()
}

// usable reports whether both stores have been filled. A store is installed only once it has synced.
func (s stores) usable() bool { return s.nodes.Installed() && s.groups.Installed() }

// selected returns, by name, the Nodes that a group selects. The group may be nil.
func (s stores) selected(g *nodegroup.Group) map[string]*cache.Object {
	found := map[string]*cache.Object{}
	if g == nil {
		return found
	}
	add := func(node *cache.Object) {
		if node != nil && g.Selects(asNode(node)) {
			found[node.Key().Name] = node
		}
	}
	for name := range g.Nodes {
		add(s.nodes.Get(cache.Key{Name: name}))
	}
	if len(g.MatchLabels) == 0 || g.CheckMatchLabels() != nil {
		return found
	}
	match := func(key string) cache.LabelMatch { return cache.LabelMatch{Key: key, Value: g.MatchLabels[key]} }
	rarest := slices.MinFunc(slices.Collect(maps.Keys(g.MatchLabels)), func(a, b string) int {
		return len(s.nodes.Names(match(a))) - len(s.nodes.Names(match(b)))
	})
	for _, node := range s.nodes.List(cache.Query{Label: match(rarest)}) {
		add(node)
	}
	return found
}

func asNode(node *cache.Object) nodegroup.Node {
	return nodegroup.Node{Name: node.Key().Name, Labels: node.Labels()}
}

func readiness(node *cache.Object) nodegroup.Readiness {
	switch nodeready.Status(node.JSON()) {
	case corev1.ConditionTrue:
		return nodegroup.Ready
	case corev1.ConditionFalse:
		return nodegroup.NotReady
	default:
		return nodegroup.Unknown
	}
}
