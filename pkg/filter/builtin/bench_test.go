package builtin_test

import (
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/builtin"
	"edgeproxy.io/edgeproxy/pkg/filter/filtertest"
)

const runningPod = `{apiVersion: v1, kind: Pod,
  metadata: {namespace: shop, name: web-5d8f7c9b6-x2x7k, uid: 0b1f, resourceVersion: "7", generateName: web-5d8f7c9b6-, creationTimestamp: "2030-01-01T00:00:00Z",
    labels: {app: web, tier: edge, pod-template-hash: 5d8f7c9b6}, annotations: {note: x}, ownerReferences: [{kind: ReplicaSet, name: web-5d8f7c9b6}],
    managedFields: [{manager: kube-controller-manager}, {manager: kubelet}]},
  spec: {nodeName: n1, restartPolicy: Always, containers: [{name: web, image: web, env: [{name: A, value: a}]}, {name: log, image: log}]},
  status: {phase: Running, podIP: 10.0.0.1, containerStatuses: [{name: log, ready: true}, {name: web, ready: true}]}}`

// BenchmarkPod times the sample config's filters on a new version of a pod, apart from decoding and encoding it.
func BenchmarkPod(b *testing.B) {
	var steps []filter.Step
	types := builtin.Types()
	for _, name := range []string{"strip", "topology", "launch-priority", "sidecar", "identity"} {
		i := slices.IndexFunc(types, func(t filter.Type) bool { return t.Name() == name })
		steps = append(steps, filter.Step{Name: name, Filter: filtertest.Build(b, types[i], "")})
	}
	chain, err := filter.NewChain(steps, nil)
	if err != nil {
		b.Fatal(err)
	}
	pods, cluster := schema.GroupVersionResource{Version: "v1", Resource: "pods"}, cache.New(nil, cache.Options{})
	for _, resource := range chain.Reads() {
		cluster.Acquire(resource)
	}
	if err := cluster.Store(pods).Put(filtertest.Object(b, runningPod)); err != nil {
		b.Fatal(err)
	}
	shared := filter.NewShared(chain, cluster, func(_ schema.GroupVersionResource, _ *cache.Object, o filter.Outcome) (bool, uint64) {
		return o.Object != nil && !o.Unchanged, 0
	})
	pod, target := cluster.Store(pods).List(cache.Query{})[0], filter.NewTarget("n1", nil)

	b.ReportAllocs()
	for b.Loop() {
		if stripped := shared.Get(pods, pod, target); !stripped {
			b.Fatal("the pod was not stripped")
		}
		shared.Forget(pod)
	}
}
