package e2e

import (
	"fmt"
	"net/http"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"edgeproxy.io/edgeproxy/test/rig"
)

const kubeletAgent = "kubelet/v1.34.3 (linux/amd64) kubernetes/0000000"

func statusPatch(ready corev1.ConditionStatus, address string) string {
	return fmt.Sprintf(`{"status":{"phase":"Running","podIP":%[2]q,"podIPs":[{"ip":%[2]q}],"conditions":[
		{"type":"Ready","status":%[1]q,"reason":"Probed"},{"type":"ContainersReady","status":%[1]q}]}}`, ready, address)
}

// backed is a site whose Service "web" has the ready pod "own" on the edge's node,
// at 10.0.0.1, and "other" on another, at 10.0.0.2.
type backed struct {
	*site
	*edge
	slices string
	own    *corev1.Pod
}

func newBacked(t *testing.T) *backed {
	s := newSite(t, "")
	b := &backed{site: s, edge: s.join(nil), slices: s.grouped("discovery.k8s.io/v1", "endpointslices")}
	b.own = s.schedule("own", b.Node)
	slice := rig.EndpointSlice(s.namespace, "web", "web")
	for i, pod := range []*corev1.Pod{b.own, s.schedule("other", newNode(t, nil))} {
		endpoint := rig.Endpoint(fmt.Sprint("10.0.0.", i+1), pod.Spec.NodeName)
		endpoint.TargetRef = &corev1.ObjectReference{Kind: "Pod", Namespace: s.namespace, Name: pod.Name, UID: pod.UID}
		slice.Endpoints = append(slice.Endpoints, endpoint)
		s.patch(cluster.Clients, s.core("pods/"+pod.Name+"/status"), mergePatch, statusPatch(corev1.ConditionTrue, endpoint.Addresses[0])).is(http.StatusOK)
	}
	rig.Check(t, cluster.ApplyObjects(t.Context(), rig.Service(s.namespace, "web"), slice))
	s.await(b.Clients, ownPods(b.Node), http.StatusOK, "10.0.0.1")
	s.await(b.Clients, b.slices, http.StatusOK, "10.0.0.1")
	return b
}

const allReady = `[["10.0.0.1",true],["10.0.0.2",true]]`

func (b *backed) served() string {
	b.Helper()
	return b.get(b.Clients, b.slices).field("items.0.endpoints.#.[addresses.0,conditions.ready]")
}

func (b *backed) report(c *rig.Clients, pod, patch string) reply {
	b.Helper()
	return b.patch(c, b.core("pods/"+pod+"/status"), mergePatch, patch)
}

func TestOwnEndpointsFollowKubelet(t *testing.T) {
	b := newBacked(t)
	version := func() uint64 { return b.number(b.get(b.Clients, b.slices).field("items.0.metadata.resourceVersion")) }
	before := version()

	// Nobody tells the agent that the link has gone.
	b.link.HalfOpen()
	b.report(b.Clients, "own", statusPatch(corev1.ConditionFalse, "10.0.0.9")).is(http.StatusServiceUnavailable)
	const failed = `[["10.0.0.9",false],["10.0.0.2",true]]`
	b.same("the endpoints", b.served(), failed)
	b.lacks("kubelet's own list", b.get(b.Clients, ownPods(b.Node)).body, "10.0.0.9")
	reported := version()

	b.link.Cut()
	rig.Check(t, b.Restart(t.Context()))
	b.same("the endpoints after a restart", b.served(), failed)
	if restarted := version(); reported <= before || restarted < reported {
		t.Errorf("the slice's versions were %d, %d and %d", before, reported, restarted)
	}

	b.restore(b.edge)
	b.same("the endpoints while the cluster disagrees", b.served(), failed)
	b.grant(b.user(), fullRule("discovery.k8s.io", "endpointslices"))
	for _, copy := range []string{b.get(b.Clients, b.slices).field("items.0"), b.await(b.Clients, b.slices+"/web", http.StatusOK, "10.0.0.9").body} {
		b.send(b.Clients, http.MethodPut, b.slices+"/web", copy).is(http.StatusConflict)
	}

	// kubelet finds nothing to patch.
	b.get(b.Clients, b.core("pods/own"), "User-Agent", kubeletAgent).is(http.StatusOK)
	rig.Eventually(t, func() error { return differs("the endpoints", b.served(), allReady) })
}

func TestOnlyTheNodeSpeaksForItsPods(t *testing.T) {
	b := newBacked(t)
	pod := rig.Must(b.WithToken(b.podToken(b.edge, b.own)))(t)
	failing := statusPatch(corev1.ConditionFalse, "10.0.0.9")
	check := func(code int) {
		b.Helper()
		b.report(pod, "own", failing).is(code)
		b.report(b.Clients, "other", failing).is(code)
		for _, bad := range []string{`{"status":`, statusPatch(corev1.ConditionFalse, "shop"), `{"metadata":{"uid":"another"},` + failing[1:]} {
			if r := b.report(b.Clients, "own", bad); r.code < http.StatusBadRequest {
				t.Errorf("%s got %d", bad, r.code)
			}
		}
		b.patch(b.Clients, b.core("pods/own/status?dryRun=All"), mergePatch, failing)
		b.same("the endpoints", b.served(), allReady)
	}
	check(http.StatusForbidden)
	b.cut(b.edge)
	check(http.StatusServiceUnavailable)
}

func TestNoServiceCapturesTheLink(t *testing.T) {
	s := newSite(t, "")
	e := s.join(nil)
	s.apply("apiVersion: v1\nkind: Service\nmetadata: {namespace: NAMESPACE, name: proxy}\nspec: {type: LoadBalancer, allocateLoadBalancerNodePorts: false, ports: [{port: 443}]}")
	s.patch(cluster.Clients, s.core("services/proxy/status"), mergePatch, `{"status":{"loadBalancer":{"ingress":[{"ip":"127.0.0.1"},{"ip":"203.0.113.1"}]}}}`).is(http.StatusOK)
	modes := s.await(e.Clients, s.core("services"), http.StatusOK, "203.0.113.1").field("items.0.status.loadBalancer.ingress.#.ipMode")
	s.same("the modes of the agent's server and of another address", modes, `["Proxy","VIP"]`)
}

func TestTheProxysPodFiltersRunOnTheNode(t *testing.T) {
	s := newSite(t, "")
	e := s.join(nil)
	s.apply(`apiVersion: v1
kind: Pod
metadata: {namespace: NAMESPACE, name: job}
spec:
  nodeName: %s
  restartPolicy: Never
  containers:
    - {name: work, image: example.com/work}
    - {name: logs, image: example.com/logs, env: [{name: KRUISE_TERMINATE_SIDECAR_WHEN_JOB_EXIT, value: "true"}]}`, e.Node)
	s.await(e.Clients, ownPods(e.Node), http.StatusOK, "job")
	s.reload(`filters: [{type: sidecar, name: stop, nodeSelector: "jobs=yes"}]`)
	phaseAfterTheWork := func(code int) string {
		s.cut(e)
		defer s.restore(e)
		s.patch(e.Clients, s.core("pods/job/status"), mergePatch, fmt.Sprintf(`{"status":{"phase":"Running","conditions":[{"type":"Ready","status":"False"}],
			"containerStatuses":[{"name":"work","state":{"terminated":{"exitCode":%d}}},{"name":"logs","state":{"running":{}}}]}}`, code)).is(http.StatusServiceUnavailable)
		return s.get(e.Clients, ownPods(e.Node)).field("items.0.status.phase")
	}
	s.same("the phase on a node that the filter leaves out", phaseAfterTheWork(0), "Pending")
	rig.Check(t, cluster.LabelNode(t.Context(), e.Node, "jobs", "yes"))
	s.awaitOnDisk(e, `"podFilters":["sidecar"]`, true)
	s.same("the phase once it selects the node", phaseAfterTheWork(1), "Failed")
}
