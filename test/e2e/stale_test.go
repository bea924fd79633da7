package e2e

import (
	"net/http"
	"strings"
	"testing"

	utilnet "k8s.io/apimachinery/pkg/util/net"

	"edgeproxy.io/edgeproxy/test/rig"
)

// warnings returns the texts that kubectl would print.
func (r reply) warnings() string {
	r.site.Helper()
	parsed, problems := utilnet.ParseWarningHeaders(r.header["Warning"])
	r.site.same("malformed warnings", problems, "[]")
	var texts []string
	for _, warning := range parsed {
		r.site.same("a warning's code", warning.Code, 299)
		texts = append(texts, warning.Text)
	}
	return strings.Join(texts, "\n")
}

func TestOnlyStaleAnswersCarryAWarning(t *testing.T) {
	s := newSite(t, "")
	upstream := rig.NewLink(t, cluster.Addr)
	s.proxy = cluster.NewProxy(t, rig.ProxyOptions{Kubeconfig: rig.Must(cluster.Through(upstream.Addr))(t).Kubeconfig})
	e := s.joinWriter(nil)
	s.put("a", "1")
	s.schedule("app", e.Node)
	s.awaitValues(e.Clients, "a=1")
	s.await(e.Clients, ownPods(e.Node), http.StatusOK, "app")
	s.await(e.Clients, s.core("pods/app"), http.StatusOK)

	live := []string{s.core("configmaps/a"), s.core("configmaps/absent"), s.core("pods/app"), "/api/v1/nodes/" + e.Node, "/api", "/version"}
	all := append([]string{
		s.core("configmaps"), s.core("configmaps?watch=true&timeoutSeconds=1"), s.core("configmaps/a?resourceVersion=0"), ownPods(e.Node),
	}, live...)
	expect := func(when string, paths []string, stale bool) {
		t.Helper()
		for _, path := range paths {
			code := http.StatusOK
			if strings.HasSuffix(path, "absent") {
				code = http.StatusNotFound
			}
			rig.Eventually(t, func() error {
				got := s.await(e.Clients, path, code).warnings()
				facts := []bool{got != "", strings.Contains(got, "may be stale"), strings.Contains(got, "edgeproxy status")}
				return differs(when+": the warning of "+path+" "+got, facts, []bool{stale, stale, stale && strings.Contains(path, "/pods")})
			})
		}
	}
	expect("online", all, false)

	// It is kubelet's get of a pod that finds the link silent.
	asKubelet := func() string { return s.get(e.Clients, s.core("pods/app"), "User-Agent", "kubelet/v1.34.3").warnings() }
	e.link.Stall()
	s.contains("kubelet's first warning", asKubelet(), "may be stale")
	s.same("kubelet's second warning", asKubelet(), "")
	expect("on a silent link", []string{ownPods(e.Node)}, true)
	s.contains("the status", rig.Must(e.StatusText(t.Context()))(t), "stopped answering")

	s.cut(e)
	expect("offline", all, true)
	kubectl := rig.NewProcess(t, rig.Must(e.KubectlProcess("get", "pods", "-A", "--field-selector", "spec.nodeName="+e.Node))(t))
	rig.Check(t, kubectl.Wait(t.Context()))
	s.contains("kubectl's output", kubectl.Log(), "run 'edgeproxy status' on the node")
	s.same("the warning of a 503", s.get(e.Clients, s.core("services")).is(http.StatusServiceUnavailable).warnings(), "")

	s.restore(e)
	expect("online again", all, false)
	upstream.Cut()
	expect("without the API server", live, true)
}

func TestHealthChecksPassWithoutTheLink(t *testing.T) {
	s := newSite(t, "")
	e := s.join(nil)
	anonymous, refused := rig.Must(e.WithToken(""))(t), rig.Must(e.WithToken("not-a-token"))(t)
	callers := []*rig.Clients{e.Clients, s.account(e, "app"), anonymous}
	paths := []string{"/healthz", "/livez", "/readyz"}
	passes := func(callers ...*rig.Clients) {
		t.Helper()
		for _, c := range callers {
			for _, path := range paths {
				s.same(path, s.get(c, path).is(http.StatusOK).body, "ok")
			}
			s.get(c, "/readyz?verbose").is(http.StatusOK, "readyz check passed")
		}
	}

	for _, path := range paths {
		s.same("the API server's "+path, s.get(rig.Must(cluster.WithToken(""))(t), path).is(http.StatusOK).body, "ok")
	}
	passes(callers...)
	s.await(e.Clients, "/readyz?verbose", http.StatusOK, "[+]etcd ok")
	s.await(refused, "/readyz", http.StatusUnauthorized)

	e.link.Stall()
	passes(refused, e.Clients)
	s.same("the agent still counts on the silent link", s.metric(e.Admin, "edgeproxy_agent_connected"), 1)

	s.cut(e)
	passes(append(callers, refused)...)
	rig.Eventually(t, func() error { return differs("the admin port's /readyz fails", e.Ready(t.Context()) != nil, true) })
}
