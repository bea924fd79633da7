package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"edgeproxy.io/edgeproxy/test/rig"
)

func TestProxyReturnsToIdle(t *testing.T) {
	s := newSite(t, "{gracePeriod: 1s, forgetNodesAfter: 1s, filters: [{type: strip}]}")
	const objects, size = 100, 100 << 10
	group := unique("bulk") + ".example.com"
	s.defineGadgets(group)
	for i := range objects {
		s.putGadget(group, fmt.Sprint("gadget-", i), noise(size))
	}
	measure := func() rig.Metrics {
		rig.Must(s.proxy.Get(t.Context(), "/debug/pprof/heap?gc=1"))(t)
		return rig.Must(s.proxy.Metrics(t.Context()))(t)
	}
	const heap = "go_memstats_heap_alloc_bytes"
	informers := s.metric(s.proxy.Admin, "edgeproxy_informers")
	// The compressors' tables are made at their first use, and are a fixed cost.
	early := s.joinWriter(nil)
	f := s.followConfigMaps(early.Clients)
	for i := range 16 {
		s.put(fmt.Sprint("warm-up-", i), noise(1<<10))
		f.next()
	}
	early.Kill()
	s.awaitMetric(s.proxy.Admin, 0, "edgeproxy_node_info")
	s.awaitMetric(s.proxy.Admin, 0, "edgeproxy_resource_sent_bytes_total")
	s.awaitMetric(s.proxy.Admin, 0, "edgeproxy_shared_results")
	s.awaitMetric(s.proxy.Admin, informers, "edgeproxy_informers")
	idle := measure()

	var edges []*edge
	for range 3 {
		e := s.join(inGroup(unique("group")))
		s.grant(e.user(), rig.ReadRule(group, "gadgets"))
		s.await(e.Clients, s.grouped(group+"/v1", "gadgets?limit=1"), http.StatusOK)
		s.get(e.Clients, ownPods(e.Node)).is(http.StatusOK)
		edges = append(edges, e)
	}
	busy := measure()
	// How much above its idle level each may stay. Other tests add Nodes to the cache.
	slack := map[string]float64{
		heap: objects * size / 4, "go_goroutines": 2, "edgeproxy_informers": 0, "edgeproxy_shared_results": 0,
		"edgeproxy_subscriptions": 0, "edgeproxy_node_info": 0, "edgeproxy_node_sent_bytes_total": 0, "edgeproxy_resource_sent_bytes_total": 0,
	}
	for name, allowed := range slack {
		if busy.Sum(name) <= idle.Sum(name)+allowed {
			t.Fatalf("%s is %v when idle and only %v when busy", name, idle.Sum(name), busy.Sum(name))
		}
	}

	for _, e := range edges {
		e.Kill()
	}
	rig.Eventually(t, func() (err error) {
		now := measure()
		for name, allowed := range slack {
			if now.Sum(name) > idle.Sum(name)+allowed {
				err = errors.Join(err, fmt.Errorf("%s is %.0f; it was %.0f when idle and %.0f when busy", name, now.Sum(name), idle.Sum(name), busy.Sum(name)))
			}
		}
		return err
	})
	if total := "edgeproxy_sent_bytes_total"; s.metric(s.proxy.Admin, total) < busy.Sum(total) {
		t.Errorf("%s fell when the nodes were forgotten", total)
	}
}

func TestControllersRunInsideServe(t *testing.T) {
	s := newSite(t, fmt.Sprintf(`
filters: [{type: identity}]
controllers:
  leaderElection: {name: %s}
  garbageCollector: {enabled: true, period: 1s, minimumAge: 1s}
  identitySync: {enabled: true}`, unique("lease")))
	// The proxy is ready without the definitions, and notices them later.
	home, away := s.join(nil), s.join(nil)
	for _, file := range rig.Must(filepath.Glob(filepath.Join(rig.Must(rig.Root())(t), "configs", "crds", "*.yaml")))(t) {
		rig.Check(t, cluster.Apply(t.Context(), string(rig.Must(os.ReadFile(file))(t))))
	}
	s.apply(`
apiVersion: aadpodidentity.k8s.io/v1
kind: AzureIdentity
metadata: {namespace: NAMESPACE, name: reader}
spec: {type: 0, clientID: the-client, tenantID: the-tenant}
---
apiVersion: aadpodidentity.k8s.io/v1
kind: AzureIdentityBinding
metadata: {namespace: NAMESPACE, name: reader}
spec: {azureIdentity: reader, selector: reports}
---
apiVersion: v1
kind: Pod
metadata: {namespace: NAMESPACE, name: report, labels: {aadpodidbinding: reports}}
spec:
  nodeName: %s
  containers: [{name: main, image: example.com/app, envFrom: [{configMapRef: {name: used}}]}]`, home.Node)
	for _, name := range []string{"used", "unused"} {
		s.apply(`
apiVersion: v1
kind: ConfigMap
metadata: {namespace: NAMESPACE, name: %s, labels: {resources.gardener.cloud/garbage-collectable-reference: "true"}}`, name)
	}
	s.awaitMetric(s.proxy.Admin, 1, "edgeproxy_gc_deleted_total")
	s.awaitValues(cluster.Clients, "used=")

	assignments := s.grouped("aadpodidentity.k8s.io/v1", "azureassignedidentities")
	for _, e := range []*edge{home, away} {
		s.grant(e.user(), rig.ReadRule("aadpodidentity.k8s.io", "azureassignedidentities"))
	}
	s.await(home.Clients, assignments, http.StatusOK, "report-"+s.namespace+"-reader")
	s.await(home.Clients, ownPods(home.Node), http.StatusOK, "AZURE_CLIENT_ID", "the-client")
	s.same("another node's assignments", s.get(away.Clients, assignments).field("items"), "[]")
	rig.Check(t, s.proxy.Stop(t.Context()))
}
