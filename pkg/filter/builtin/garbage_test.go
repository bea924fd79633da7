package builtin_test

// These tests are not beside topology and sidecar, so that those two can be
// copied as templates without the project's property-testing tools.

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/containers"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
	"edgeproxy.io/edgeproxy/pkg/filter/filtertest"
	"edgeproxy.io/edgeproxy/pkg/filter/launchpriority"
	"edgeproxy.io/edgeproxy/pkg/filter/sidecar"
	"edgeproxy.io/edgeproxy/pkg/filter/topology"
	"edgeproxy.io/edgeproxy/test/mangle"
)

func TestGarbageIsDeliveredWithoutLeaks(t *testing.T) {
	const cluster = `
{apiVersion: v1, kind: Node, metadata: {name: a1, labels: {apps.kubeedge.io/belonging-to: a}}}
---
{apiVersion: v1, kind: Node, metadata: {name: a2, labels: {apps.kubeedge.io/belonging-to: a}}}
---
{apiVersion: v1, kind: Node, metadata: {name: b1, labels: {apps.kubeedge.io/belonging-to: b}}}
---
{apiVersion: v1, kind: Node, metadata: {name: u1}}
---
{apiVersion: v1, kind: Service, metadata: {namespace: shop, name: web, annotations: {%s}}}
`
	const slice = `
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {namespace: shop, name: web-1, labels: {kubernetes.io/service-name: web}}
endpoints:
  - {addresses: [10.0.0.1], conditions: {ready: true}, nodeName: a1}
  - {addresses: [10.0.0.2], conditions: {ready: true}, nodeName: a2}
  - {addresses: [10.0.0.3], conditions: {ready: true}, nodeName: b1}
  - {addresses: [10.0.0.4], conditions: {ready: true}, nodeName: u1}
  - {addresses: [10.0.0.5], conditions: {ready: true}, nodeName: unregistered}
  - {addresses: [10.0.0.6], conditions: {ready: true}}
`
	const endpoints = `
apiVersion: v1
kind: Endpoints
metadata: {namespace: shop, name: web}
subsets:
  - addresses: [{ip: 10.0.0.1, nodeName: a1}, {ip: 10.0.0.2, nodeName: a2}, {ip: 10.0.0.3, nodeName: b1},
      {ip: 10.0.0.4, nodeName: u1}, {ip: 10.0.0.5, nodeName: unregistered}, {ip: 10.0.0.6}]
    notReadyAddresses: [{ip: 10.0.0.7, nodeName: a2}, {ip: 10.0.0.8, nodeName: b1}]
`
	scopes := []string{"apps.kubeedge.io/service-topology: range-nodegroup", "openyurt.io/topologyKeys: kubernetes.io/hostname"}
	rapid.Check(t, func(t *rapid.T) {
		annotations, fallback := rapid.SampledFrom(scopes).Draw(t, "scope"), rapid.Bool().Draw(t, "fallback")
		if fallback {
			annotations += ", edgeproxy.io/topology-fallback: cluster"
		}
		rig := filtertest.New(t, fmt.Sprintf(cluster, annotations), filtertest.Build(t, topology.Type(), ""))
		rig.Put(mangle.Object(t, filtertest.Object(t, slice)))
		obj := mangle.Object(t, filtertest.Object(t, rapid.SampledFrom([]string{slice, endpoints}).Draw(t, "object")))
		obj.SetName("web")
		obj.SetLabels(map[string]string{"kubernetes.io/service-name": "web"})
		out := rig.Watch("a1", obj).Object
		if out == nil {
			t.Fatal("the object was hidden")
		}
		seen := cow.List(out.UnstructuredContent(), "endpoints")
		for _, subset := range cow.List(out.UnstructuredContent(), "subsets") {
			seen = slices.Concat(seen, cow.List(subset, "addresses"), cow.List(subset, "notReadyAddresses"))
		}
		leaked := slices.ContainsFunc(seen, func(endpoint any) bool { return cow.String(endpoint, "nodeName") == "b1" })
		if leaked && !fallback {
			t.Errorf("a1 sees another group in %v", out)
		}
	})
}

func TestGarbageNeverFailsOrHidesAPod(t *testing.T) {
	const nodes = `
{apiVersion: v1, kind: Node, metadata: {name: ordinary, labels: {type: edge}}}
---
{apiVersion: v1, kind: Node, metadata: {name: virtual, labels: {type: virtual-kubelet}}}
`
	const pod = `
apiVersion: v1
kind: Pod
metadata: {name: p, %s}
spec:
  restartPolicy: Never
  initContainers: [{name: native, restartPolicy: Always}]
  containers:
    - name: work
      env: [{name: KRUISE_CONTAINER_PRIORITY, value: "2"}]
      restartPolicyRules: [{exitCodes: {operator: In, values: [42]}}]
    - {name: logs, image: logs, future: 1, env: [{name: KRUISE_TERMINATE_SIDECAR_WHEN_JOB_EXIT_WITH_IMAGE, value: exit}]}
    - name: mesh
      env: [{name: KRUISE_TERMINATE_SIDECAR_WHEN_JOB_EXIT, value: "true"}, {name: KRUISE_TERMINATE_SIDECAR_IGNORE_EXIT_CODE, value: "True"}]
status: {phase: Running, containerStatuses: [%s]}
`
	const ended = `{name: work, state: {terminated: {exitCode: 0, finishedAt: "2030-01-01T00:00:30Z"}}},
  {name: mesh, state: {terminated: {exitCode: 1, finishedAt: "2030-01-01T00:00:20Z"}}}`
	launch, stop := filtertest.Build(t, launchpriority.Type(), ""), filtertest.Build(t, sidecar.Type(), "")
	rapid.Check(t, func(t *rapid.T) {
		metadata := rapid.SampledFrom([]string{"", "annotations: {apps.kruise.io/container-launch-priority: Ordered}"}).Draw(t, "metadata")
		statuses := rapid.SampledFrom([]string{"", ended}).Draw(t, "statuses")
		node := rapid.SampledFrom([]string{"ordinary", "virtual"}).Draw(t, "node")
		in := mangle.Object(t, filtertest.Object(t, fmt.Sprintf(pod, metadata, statuses)))
		for _, order := range [][]filter.Filter{{launch, stop}, {stop, launch}} {
			out := filtertest.New(t, nodes, order...).Watch(node, in).Object
			if out == nil {
				t.Fatal("the pod was hidden")
			}
			all := containers.Of(out.UnstructuredContent())
			mayStart := func(c containers.Container) bool { return c.Env("KRUISE_CONTAINER_BARRIER") == nil }
			if len(all) > 0 && !slices.ContainsFunc(all, mayStart) {
				t.Errorf("every container waits in %v", out)
			}
		}
	})
}
