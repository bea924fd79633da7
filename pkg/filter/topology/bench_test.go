package topology

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
	"edgeproxy.io/edgeproxy/pkg/filter/filtertest"
)

// BenchmarkSlice runs the chain on one slice of 100 endpoints, for each of 500
// groups of 20 nodes in turn.
func BenchmarkSlice(b *testing.B) {
	const groups, groupSize, endpointCount = 500, 20, 100
	var hosts []string
	for i := range endpointCount {
		hosts = append(hosts, fmt.Sprintf("node-%d-0", i*groups/endpointCount))
	}
	obj := slice(b, "web-1", strings.Join(hosts, " "))
	for i, endpoint := range cow.List(obj.Object, "endpoints") {
		cow.Map(endpoint)["conditions"] = map[string]any{"ready": true, "serving": true, "terminating": false}
		cow.Map(endpoint)["targetRef"] = map[string]any{"kind": "Pod", "namespace": "shop", "name": fmt.Sprint("web-5d8f7c9b6-", i), "uid": fmt.Sprintf("%036d", i)}
	}

	// A filtertest.Rig would add the time of its own checks.
	chain, err := filter.NewChain([]filter.Step{{Name: "topology", Filter: filtertest.Build(b, Type(), "")}}, nil)
	if err != nil {
		b.Fatal(err)
	}
	cluster := cache.New(nil, cache.Options{})
	put := func(resource schema.GroupVersionResource, obj *unstructured.Unstructured) {
		if err := cluster.Acquire(resource).Put(obj); err != nil {
			b.Fatal(err)
		}
	}
	put(services(), service(b, byGroup))
	var requests []filter.Request
	for group := range groups {
		for member := range groupSize {
			put(filter.Nodes(), filtertest.Object(b, fmt.Sprintf(
				`{apiVersion: v1, kind: Node, metadata: {name: node-%d-%d, labels: {apps.kubeedge.io/belonging-to: g%[1]d}}}`, group, member)))
		}
		node := fmt.Sprintf("node-%d-1", group)
		target := filter.NewTarget(node, cluster.Store(filter.Nodes()).Get(cache.Key{Name: node}))
		requests = append(requests, filter.Request{Cache: cluster, Resource: endpointSlices(), Object: obj, Target: target})
	}
	if got := hostsOf(chain.Run(requests[0]).Object); got != "node-0-0" {
		b.Fatalf("the first group sees endpoints on %q", got)
	}

	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		chain.Run(requests[i%groups])
	}
}
