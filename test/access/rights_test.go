package access

import (
	"fmt"
	"net/http"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"

	"edgeproxy.io/edgeproxy/test/rig"
)

// topologyRights are the proxy's for that filter.
func topologyRights() []rbacv1.PolicyRule {
	return []rbacv1.PolicyRule{rig.ReadRule("", "services", "endpoints", "pods"), rig.ReadRule("discovery.k8s.io", "endpointslices")}
}

// withdraw takes a role of the proxy away, and breaks its watch of a resource.
func (s *site) withdraw(role, resource string) {
	s.Helper()
	rig.Check(s, cluster.Unbind(s.Context(), role, rig.User(s.account("proxy"))))
	s.await(s.identity, "/api/v1/"+resource+"?watch=true&timeoutSeconds=1", http.StatusForbidden)
	s.gateway.breakWatches(resource)
}

// awaitStale waits until the agent answers a list from its copy, with a warning or without.
func (s *site) awaitStale(want bool, path string, texts ...string) {
	s.Helper()
	rig.Eventually(s, func() error {
		r := s.get(s.agent.Clients, path)
		rig.Check(s, r.mismatch(http.StatusOK))
		if stale := r.header.Get("Warning") != ""; stale != want {
			return fmt.Errorf("%s: stale is %t", path, stale)
		}
		return r.mismatch(http.StatusOK, texts...)
	})
}

func TestAResourceThatTheProxyMayNoLongerRead(t *testing.T) {
	s := newSite(t, "", impersonation())
	proxy := rig.User(s.account("proxy"))
	role := s.grant(proxy.Name, rig.ReadRule("", "configmaps"))
	s.grant(s.node(), rig.ReadRule("", "configmaps"))
	s.put("a", "first")
	w := s.watchConfigMaps(s.agent.Clients)
	empty := s.core("configmaps?labelSelector=none")
	s.expect(s.agent.Clients, empty, http.StatusOK)

	s.withdraw(role, "configmaps")
	s.awaitStale(true, s.core("configmaps"), "first")
	s.expect(s.agent.Clients, s.core("configmaps?watch=true&timeoutSeconds=1&labelSelector=new"), http.StatusMethodNotAllowed,
		"edgeproxy itself may not list and watch configmaps")

	// A replica that has never had the right must leave the copies alone too.
	rig.Check(t, s.proxy.Restart(t.Context()))
	s.awaitCount("refused probes", 4, func() int { return s.gateway.count(to(http.MethodGet, "/configmaps")) })
	s.awaitStale(true, s.core("configmaps"), "first")
	s.awaitStale(true, empty)

	rig.Check(t, cluster.Bind(t.Context(), role, proxy))
	s.expectFlowing(w)
	s.awaitStale(false, s.core("configmaps"), "first")
}

func TestAResourceThatAFilterMayNoLongerRead(t *testing.T) {
	s := newSite(t, "filters: [{type: topology}]", append(topologyRights(), impersonation())...)
	proxy := rig.User(s.account("proxy"))
	s.grant(proxy.Name, rig.ReadRule("", "configmaps"))
	s.grant(s.node(), rig.ReadRule("", "configmaps"), rig.ReadRule("discovery.k8s.io", "endpointslices"))
	// All that the filter reads but Services.
	s.grant(proxy.Name, impersonation(), rig.ReadRule("", "endpoints", "pods"), rig.ReadRule("discovery.k8s.io", "endpointslices"))
	rig.Check(t, cluster.ApplyObjects(t.Context(), rig.Service(s.name, "web"), rig.EndpointSlice(s.name, "web", "web", rig.Endpoint("10.0.0.1", "elsewhere"))))
	slices := "/apis/discovery.k8s.io/v1/namespaces/" + s.name + "/endpointslices"
	s.awaitStale(false, slices, "10.0.0.1")
	bystander := s.watchConfigMaps(s.agent.Clients)

	s.withdraw(s.name, "services")
	s.awaitStale(true, slices, "10.0.0.1")
	s.expect(s.agent.Clients, slices+"?labelSelector=new", http.StatusServiceUnavailable,
		"the filters of endpointslices.discovery.k8s.io read services: edgeproxy itself may not list and watch services")
	s.awaitStale(true, slices+"/web", "10.0.0.1")
	s.expectFlowing(bystander)

	rig.Check(t, cluster.ApplyObjects(t.Context(), rig.ScopedService(s.name, "web")))
	rig.Check(t, cluster.Bind(t.Context(), s.name, proxy))
	rig.Check(t, s.agent.AwaitAddresses(t.Context(), s.name, "web"))
	s.awaitStale(false, slices)
}
