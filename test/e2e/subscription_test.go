package e2e

import (
	"net/http"
	"testing"

	"k8s.io/apimachinery/pkg/watch"

	"edgeproxy.io/edgeproxy/test/rig"
)

func TestRefusedSubscriptionsDisturbNobody(t *testing.T) {
	s := newSite(t, "")
	e, other := s.joinWriter(nil), newNode(t, nil)
	s.grant(e.user(), rig.ReadRule("absent.example.com", "*"), rig.ReadRule("", "absences"))
	s.schedule("mine", e.Node)
	s.schedule("theirs", other)
	f := s.followConfigMaps(e.Clients)
	informers := s.metric(s.proxy.Admin, "edgeproxy_informers")

	for path, code := range map[string]int{
		"/apis/absent.example.com/v1/things?": http.StatusNotFound,
		"/api/v1/absences?":                   http.StatusNotFound,
		"/api/v9/configmaps?":                 http.StatusNotFound,
		"/api/v1/secrets?":                    http.StatusForbidden,
		"/apis/apps/v1/deployments?":          http.StatusForbidden,
		"/api/v1/pods?":                       http.StatusForbidden,
		ownPods(other):                        http.StatusForbidden,
		"/api/v1/pods?fieldSelector=spec.nodeName!%3D" + e.Node: http.StatusForbidden,
		s.core("configmaps?fieldSelector=data.value%3D1"):       http.StatusBadRequest,
	} {
		s.get(e.Clients, path).is(code, `"kind":"Status"`)
		s.get(e.Clients, path+"&watch=true").is(code, `"kind":"Status"`)
	}
	s.same("informers", s.metric(s.proxy.Admin, "edgeproxy_informers"), informers)
	s.same("the node's pods", s.await(e.Clients, ownPods(e.Node), http.StatusOK, "mine").field("items.#.metadata.name"), `["mine"]`)
	s.fence(f)
	s.same("connections", e.link.Connections(), 1)
}

func TestCustomResourceComesAndGoes(t *testing.T) {
	s := newSite(t, "")
	e, group := s.joinWriter(nil), unique("late")+".example.com"
	s.grant(e.user(), rig.ReadRule(group, "gadgets"))
	bystander, path := s.followConfigMaps(e.Clients), s.grouped(group+"/v1", "gadgets")
	s.get(e.Clients, path).is(http.StatusNotFound)

	for _, name := range []string{"first", "second"} {
		gadgets := s.defineGadgets(group)
		s.same("gadgets at first", s.await(e.Clients, path, http.StatusOK).field("items"), "[]")
		f := s.follow(e.Clients, gadgets)
		s.putGadget(group, name, "red")
		f.expect(watch.Added, name)
		s.contains("kubectl's output", rig.Must(rig.Must(e.Through(e.Addr))(t).Kubectl(t.Context(), "-n", s.namespace, "get", "gadgets."+group))(t), "red")

		definition := "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/gadgets." + group
		s.send(cluster.Clients, http.MethodDelete, definition, "").is(http.StatusOK)
		f.expect(watch.Deleted, name)
		s.await(e.Clients, path, http.StatusNotFound)
		s.await(cluster.Clients, definition, http.StatusNotFound)
	}
	s.fence(bystander)
}

func TestProxySaysWhichRightItLacks(t *testing.T) {
	s := newSite(t, "")
	user := unique("proxy")
	s.grant(rig.User(user), rig.ReadRule("", "nodes"), fullRule("authorization.k8s.io", "subjectaccessreviews"))
	s.proxy = cluster.NewProxy(t, rig.ProxyOptions{Kubeconfig: rig.Must(cluster.WithCertificate(s.issue(rig.CertificateSpec{CommonName: user})))(t).Kubeconfig})
	e := s.join(nil)
	s.contains("the refusal", s.get(e.Clients, s.core("services?watch=true")).body, "edgeproxy itself may not list and watch services")
	s.grant(rig.User(user), rig.ReadRule("", "services"))
	s.await(e.Clients, s.core("services"), http.StatusOK)
}
