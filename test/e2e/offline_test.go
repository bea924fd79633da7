package e2e

import (
	"crypto/rand"
	"net/http"
	"testing"

	"k8s.io/apimachinery/pkg/watch"

	"edgeproxy.io/edgeproxy/test/rig"
)

func TestOffline(t *testing.T) {
	s := newSite(t, "")
	// One node has used discovery with the link up, and the other has not.
	versed, fresh := s.joinWriter(nil), s.joinWriter(nil)
	rig.Must(versed.Kubectl(t.Context(), "version"))(t)
	rig.Must(versed.Kubectl(t.Context(), "api-resources"))(t)
	s.put("a", "1")
	s.put("b", "1")
	pod := s.schedule("app", versed.Node)
	s.await(versed.Clients, ownPods(versed.Node), http.StatusOK, "app")
	token, node := s.podToken(versed, pod), "/api/v1/nodes/"+versed.Node
	s.get(versed.Clients, node).is(http.StatusOK)
	marker := rand.Text()
	s.put("z", marker)
	for _, e := range []*edge{versed, fresh} {
		s.awaitValues(e.Clients, "a=1 b=1 z="+marker)
		s.awaitOnDisk(e, marker, true)
		s.cut(e)
	}
	s.remove("b")

	check := func(s *site) {
		c := versed.Clients
		s.same("the list", s.get(c, s.core("configmaps")).field("items.#.metadata.name"), `["a","b","z"]`)
		s.get(c, s.core("configmaps?watch=true&timeoutSeconds=1")).is(http.StatusOK, "ADDED", marker)
		s.get(c, s.core("configmaps/b")).is(http.StatusOK)
		s.get(c, s.core("configmaps/absent")).is(http.StatusNotFound)
		s.get(c, ownPods(versed.Node)).is(http.StatusOK, "app")
		s.get(c, s.core("pods/app")).is(http.StatusOK)
		s.get(c, node).is(http.StatusOK)

		for _, path := range []string{s.core("services"), s.core("services?watch=true"), s.core("services/web"), s.core("pods/absent")} {
			s.get(c, path).is(http.StatusServiceUnavailable)
		}
		s.get(fresh.Clients, ownPods(fresh.Node)).is(http.StatusServiceUnavailable, "never synced")
		s.send(c, http.MethodPost, s.core("configmaps"), configMapJSON("c", "1")).is(http.StatusServiceUnavailable)
		s.patch(c, s.core("configmaps/a"), mergePatch, `{"data":{"value":"2"}}`).is(http.StatusServiceUnavailable)
		s.send(c, http.MethodDelete, s.core("configmaps/a"), "").is(http.StatusServiceUnavailable)

		s.send(c, http.MethodPost, s.core("serviceaccounts/default/token"), tokenRequest(pod)).is(http.StatusCreated, token)
		namesake := pod.DeepCopy()
		namesake.UID = "another"
		s.send(c, http.MethodPost, s.core("serviceaccounts/default/token"), tokenRequest(namesake)).is(http.StatusServiceUnavailable)

		for _, e := range []*edge{versed, fresh} {
			// New clients, so that kubectl has no cache of its own.
			s.contains("kubectl get", rig.Must(rig.Must(e.Through(e.Addr))(s).Kubectl(s.Context(), "-n", s.namespace, "get", "cm"))(s), "\nb ")
		}
		s.contains("kubectl api-resources", rig.Must(rig.Must(c.Through(versed.Addr))(s).Kubectl(s.Context(), "api-resources"))(s), "deployments")
		s.get(c, "/version", "Accept", "application/json, */*").is(http.StatusOK, "gitVersion")
	}
	s.run("link down", check)
	version := s.get(versed.Clients, s.core("configmaps")).version()
	rig.Check(t, versed.Restart(t.Context()))
	rig.Check(t, fresh.Restart(t.Context()))
	s.run("killed and started without a link", check)

	f := s.followConfigMaps(versed.Clients)
	if f.version < s.number(version) {
		t.Errorf("the list's version went from %s back to %d", version, f.version)
	}
	s.restore(versed)
	f.expect(watch.Deleted, "b")
	s.fence(f)
	s.same("an object that was written offline", s.stored("a").Data["value"], "1")
}

// A get that the store answers may be refused, but must not undo what the
// agent has since told its clients.
func TestOfflineGetsDoNotGoBack(t *testing.T) {
	s := newSite(t, "")
	e := s.joinWriter(nil)
	for _, name := range []string{"written", "deleted"} {
		s.put(name, "old")
		s.get(e.Clients, s.core("configmaps/"+name)).is(http.StatusOK)
	}
	s.patch(e.Clients, s.core("configmaps/written"), mergePatch, `{"data":{"value":"new"}}`).is(http.StatusOK)
	s.send(e.Clients, http.MethodDelete, s.core("configmaps/deleted"), "").is(http.StatusOK)

	// This pod is read before it is listed, and its deletion comes by the list.
	s.schedule("gone", e.Node)
	s.await(e.Clients, s.core("pods/gone"), http.StatusOK)
	s.await(e.Clients, ownPods(e.Node), http.StatusOK, "gone")
	s.send(cluster.Clients, http.MethodDelete, s.core("pods/gone?gracePeriodSeconds=0"), "").is(http.StatusOK)
	s.await(e.Clients, ownPods(e.Node), http.StatusOK, `"items":[]`)

	s.cut(e)
	for _, path := range []string{"configmaps/written", "configmaps/deleted", "pods/gone"} {
		if r := s.get(e.Clients, s.core(path)); r.code == http.StatusOK && r.field("data.value") != "new" {
			t.Errorf("%s went back to version %s", path, r.version())
		}
	}
}

// With the API server out of reach the link is up, but the cluster gives no answers.
func TestProxyWithoutAPIServer(t *testing.T) {
	s := newSite(t, "")
	upstream := rig.NewLink(t, cluster.Addr)
	s.proxy = cluster.NewProxy(t, rig.ProxyOptions{Config: "accessRecheck: 1s", Kubeconfig: rig.Must(cluster.Through(upstream.Addr))(t).Kubeconfig})
	e := s.joinWriter(nil)
	s.put("a", "1")
	s.awaitValues(e.Clients, "a=1")
	f := s.followConfigMaps(e.Clients)

	upstream.Cut()
	s.awaitAbove(s.proxy.Admin, 0, "edgeproxy_informers_failing")
	s.get(e.Clients, s.core("configmaps/a")).is(http.StatusOK)
	s.get(e.Clients, s.core("services")).is(http.StatusServiceUnavailable)
	s.send(e.Clients, http.MethodDelete, s.core("configmaps/a"), "").is(http.StatusServiceUnavailable)
	s.put("a", "2")
	upstream.Restore()
	f.expect(watch.Modified, "a")
	s.await(e.Clients, s.core("services"), http.StatusOK)
}

// A pod's collection lies on disk, and ages, until the pod lists again.
func TestOfflineGetPrefersTheNewerCopy(t *testing.T) {
	s := newSite(t, "")
	e := s.join(nil)
	app, path := s.account(e, "app", rig.ReadRule("", "configmaps")), s.core("configmaps/a")
	s.put("a", "old")
	s.awaitValues(app, "a=old")
	rig.Check(t, e.Restart(t.Context()))
	rig.Check(t, e.AwaitReady(t.Context()))
	s.put("a", "new")
	s.get(app, path).is(http.StatusOK, "new")
	s.cut(e)
	s.get(app, path).is(http.StatusOK, "new")

	// This one is read, but has gone again before the collection hears of it.
	s.restore(e)
	s.put("brief", "1")
	s.get(app, s.core("configmaps/brief")).is(http.StatusOK)
	s.remove("brief")
	s.awaitValues(app, "a=new")
	s.cut(e)
	s.get(app, s.core("configmaps/brief")).is(http.StatusNotFound)
}
