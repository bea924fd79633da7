package filter_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"pgregory.net/rapid"

	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

// churn makes random changes to a small cluster with one Service.
type churn struct {
	*fleet
	t      *rapid.T
	slices [3][]backend
}

const churnPods = 6

func churnNodes() []string { return []string{"n0", "n1", "n2", "n3", "n4", "n5"} }

func pick[T any](t *rapid.T, what string, from ...T) T { return rapid.SampledFrom(from).Draw(t, what) }

func (c *churn) oneIn(n int, what string) bool { return rapid.IntRange(1, n).Draw(c.t, what) == n }

// some returns the pairs whose value is not empty.
func some(pairs map[string]string) map[string]string {
	maps.DeleteFunc(pairs, func(_, value string) bool { return value == "" })
	return pairs
}

func (c *churn) changeNode(name string) {
	if c.oneIn(8, "unregister") {
		c.cache.Store(filter.Nodes()).Delete(cache.Key{Name: name})
		return
	}
	u := object("", name, some(map[string]string{groupLabel: pick(c.t, "group", "a", "b", "c", ""), poolLabel: pick(c.t, "pool", "p", "q", "")}))
	ready := map[string]any{
		"type": "Ready", "status": pick(c.t, "status", "True", "Unknown"),
		"lastTransitionTime": pick(c.t, "since", "2030-01-01T09:00:00Z", "2030-01-01T10:00:00Z"),
	}
	c.put(filter.Nodes(), cow.Object(cow.Set(u.Object, []any{ready}, "status", "conditions")))
}

func (c *churn) changeService() {
	if c.oneIn(12, "no Service") {
		c.cache.Store(services).Delete(cache.Key{Namespace: "shop", Name: "web"})
		return
	}
	c.put(services, serviceOf("web", some(map[string]string{
		groupAnnotation:    pick(c.t, "by group", "range-nodegroup", "range-nodegroup", "range-nodegroup", "", ""),
		keysAnnotation:     pick(c.t, "keys", "", "", "", "", "openyurt.io/nodepool", "kubernetes.io/hostname", "unknown"),
		fallbackAnnotation: pick(c.t, "fallback", "cluster", ""),
	})))
}

func (c *churn) changePod(number int) {
	u := object("shop", podName(number), nil)
	u.Object = cow.Set(u.Object, podUID(number), "metadata", "uid")
	u.Object["status"] = map[string]any{"phase": "Running", "podIP": backend{number: number}.address(), "conditions": []any{
		map[string]any{"type": "ContainersReady", "status": pick(c.t, "containers", "True", "False")},
		map[string]any{"type": "Ready", "status": pick(c.t, "ready", "False", "True")},
	}}
	c.put(pods, u)
}

func (c *churn) backend() backend {
	return backend{
		number: rapid.IntRange(0, churnPods).Draw(c.t, "pod"), node: pick(c.t, "host", append(churnNodes(), "")...),
		ready: rapid.Bool().Draw(c.t, "ready"), terminating: c.oneIn(8, "terminating"), noPod: c.oneIn(8, "no pod"),
	}
}

// edit changes one endpoint, or the order of two.
func (c *churn) edit(list []backend) []backend {
	if len(list) == 0 {
		return []backend{c.backend()}
	}
	position := rapid.IntRange(0, len(list)-1)
	switch i := position.Draw(c.t, "endpoint"); pick(c.t, "edit", "flip", "add", "remove", "replace", "swap") {
	case "flip":
		list[i].ready = !list[i].ready
	case "add":
		list = slices.Insert(list, i, c.backend())
	case "remove":
		list = slices.Delete(list, i, i+1)
	case "replace":
		list[i] = c.backend()
	case "swap":
		j := position.Draw(c.t, "other")
		list[i], list[j] = list[j], list[i]
	}
	return list
}

func (c *churn) changeSlice(i int) {
	for range pick(c.t, "edits", 1, 1, 2, 3, 0) {
		c.slices[i] = c.edit(c.slices[i])
	}
	slice, whole := sliceOf("web", fmt.Sprint("web-", i), c.slices[i]), endpointsOf("web", c.slices[0], c.slices[1])
	if c.oneIn(12, "more than endpoints") {
		switch pick(c.t, "what", "family", "service", "uid", "deletion") {
		case "family":
			slice.Object["addressType"] = "IPv6"
		case "service":
			slice.SetLabels(map[string]string{"kubernetes.io/service-name": "other"})
		case "uid":
			slice.SetUID("namesake")
			whole.SetUID("namesake")
		case "deletion":
			c.cache.Store(endpointSlices).Delete(cache.Key{Namespace: "shop", Name: slice.GetName()})
			return
		}
	}
	c.put(endpointSlices, slice)
	c.put(endpoints, whole)
}

func (c *churn) change() {
	switch pick(c.t, "kind", "slice", "slice", "node", "slice", "pod", "slice", "node", "slice", "service") {
	case "slice":
		c.changeSlice(pick(c.t, "slice", 0, 1, 2))
	case "node":
		c.changeNode(pick(c.t, "node", churnNodes()...))
	case "pod":
		c.changePod(rapid.IntRange(0, churnPods-1).Draw(c.t, "pod"))
	case "service":
		c.changeService()
	}
}

func drawChain(t *rapid.T) []filter.Step {
	scoping := topologyStep(t, pick(t, "options", "", "ungrouped: own-node"))
	switch pick(t, "chain", "sample", "sample", "no pods", "no nodes", "no conditions", "strip last", "selected strip", "selected topology") {
	case "no pods":
		return []filter.Step{stripStep(t, "fields: [/endpoints/*/targetRef]"), scoping}
	case "no nodes":
		return []filter.Step{stripStep(t, "fields: [/endpoints/0]"), scoping}
	case "no conditions":
		return []filter.Step{stripStep(t, "fields: [/endpoints/1/conditions]"), scoping}
	case "strip last":
		return []filter.Step{scoping, stripStep(t, "fields: [/endpoints/0]")}
	case "selected strip":
		first := stripStep(t, "fields: [/endpoints/0]")
		first.NodeSelector = labels.SelectorFromSet(labels.Set{poolLabel: "p"})
		return []filter.Step{first, scoping}
	case "selected topology":
		scoping.NodeSelector = labels.SelectorFromSet(labels.Set{poolLabel: "p"})
	}
	return []filter.Step{stripStep(t, ""), scoping}
}

// checkLookup compares a lookup with plain runs for its whole audience, bookkeeping included.
func (c *churn) checkLookup(node string, source *cache.Object) {
	signature := func(node string) string { return c.chain.Signature(c.resource.GroupResource(), c.target(node)) }
	got, audience := c.shared.Lookup(c.resource, source, c.target(node), 1)
	for _, other := range churnNodes() {
		shares := other == node || audience == filter.EveryNode || audience == filter.SameSignature && signature(other) == signature(node)
		if shares && !got.Equal(c.run(other, source)) {
			c.t.Fatalf("%s shares with %s\n%s\nwant\n%s", other, node, got.JSON(), c.run(other, source).JSON())
		}
	}
}

// Nodes that look results up only where Advance says so must have what plain runs give.
func TestAdvanceEqualsFreshRuns(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		resource := pick[schema.GroupVersionResource](t, "resource", endpointSlices, endpointSlices, endpoints)
		c := &churn{t: t, fleet: newFleet(t, resource, drawChain(t)...)}
		c.changeService()
		for i, node := range churnNodes() {
			c.changeNode(node)
			c.changePod(i)
			c.changeSlice(i % len(c.slices))
		}
		c.settle()
		for _, node := range churnNodes()[pick(t, "absent", 0, 2, 4):] {
			c.join(node)
		}
		for range 25 {
			for range pick(t, "batch", 1, 1, 2, 4) {
				c.change()
			}
			c.settle()
			switch node := pick(t, "member", churnNodes()...); pick(t, "then", "", "", "", "join", "leave", "look up") {
			case "join":
				c.join(node)
			case "leave":
				delete(c.members, node)
			case "look up":
				for _, source := range c.cache.Store(resource).List(cache.Query{}) {
					c.checkLookup(node, source)
				}
			}
			c.check()
		}
		for _, source := range c.cache.Store(resource).List(cache.Query{}) {
			c.shared.Forget(source)
		}
		if c.shared.Len() != 0 || c.shared.Tracked() != 0 {
			t.Fatalf("%d results and %d other things outlive their objects", c.shared.Len(), c.shared.Tracked())
		}
	})
}
