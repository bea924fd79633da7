package topology_test

import (
	"fmt"
	"strings"
	"testing"

	"edgeproxy.io/edgeproxy/internal/filtertest"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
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

	rig := newRig(b, "", byGroup)
	var requests []filter.Request
	for group := range groups {
		for member := range groupSize {
			rig.Put(filtertest.Object(b, fmt.Sprintf(
				`{apiVersion: v1, kind: Node, metadata: {name: node-%d-%d, labels: {apps.kubeedge.io/belonging-to: g%[1]d}}}`, group, member)))
		}
		requests = append(requests, rig.Request(fmt.Sprintf("node-%d-1", group), obj))
	}
	if got := hostsOf(rig.Chain.Run(requests[0]).Object); got != "node-0-0" {
		b.Fatalf("the first group sees endpoints on %q", got)
	}

	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		rig.Chain.Run(requests[i%groups])
	}
}
