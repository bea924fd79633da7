package e2e

import (
	"fmt"
	"net/http"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"edgeproxy.io/edgeproxy/test/rig"
)

// account returns clients that reach an agent with a new service account's token.
func (s *site) account(e *edge, name string, rules ...rbacv1.PolicyRule) *rig.Clients {
	s.Helper()
	token := rig.Must(cluster.ServiceAccountToken(s.Context(), s.namespace, name))(s)
	if len(rules) > 0 {
		s.grant(rig.User("system:serviceaccount:"+s.namespace+":"+name), rules...)
	}
	return rig.Must(e.WithToken(token))(s)
}

// tokenRequest is what kubelet asks for a pod.
func tokenRequest(pod *corev1.Pod) string {
	return fmt.Sprintf(`{"apiVersion":"authentication.k8s.io/v1","kind":"TokenRequest",
		"spec":{"boundObjectRef":{"apiVersion":"v1","kind":"Pod","name":%q,"uid":%q}}}`, pod.Name, pod.UID)
}

// podToken gets a pod's token through an agent, once the node authoriser knows the pod.
func (s *site) podToken(e *edge, pod *corev1.Pod) (token string) {
	s.Helper()
	rig.Eventually(s, func() error {
		r := s.send(e.Clients, http.MethodPost, s.core("serviceaccounts/default/token"), tokenRequest(pod))
		token = r.field("status.token")
		return r.mismatch(http.StatusCreated)
	})
	return token
}

func TestTokensHaveTheirOwnRights(t *testing.T) {
	s := newSite(t, "")
	e := s.join(nil)
	s.put("a", "private")
	writer, nobody, latecomer := s.account(e, "writer", fullRule("", "configmaps")), s.account(e, "nobody"), s.account(e, "late", fullRule("", "configmaps"))
	s.awaitValues(writer, "a=private")
	s.send(writer, http.MethodPost, "/apis/authentication.k8s.io/v1/selfsubjectreviews", "{}").is(http.StatusCreated, s.namespace+":writer")
	s.patch(writer, s.core("configmaps/a"), mergePatch, `{"data":{"other":"1"}}`).is(http.StatusOK)
	s.get(e.Clients, s.core("services")).is(http.StatusOK)

	refused := func(code int) {
		t.Helper()
		for _, path := range []string{"configmaps", "configmaps?watch=true", "configmaps/a", "configmaps/a?resourceVersion=0"} {
			s.get(nobody, s.core(path)).is(code)
			s.get(e.Clients, s.core(path)).is(code)
		}
		s.get(writer, s.core("services")).is(code)
	}
	refused(http.StatusForbidden)
	s.patch(nobody, s.core("configmaps/a"), mergePatch, `{}`).is(http.StatusForbidden)

	s.awaitOnDisk(e, `"other"`, true)
	s.same("a caller's token is on disk", s.onDisk(e, writer.Config.BearerToken), false)
	s.cut(e)
	for range 2 {
		refused(http.StatusServiceUnavailable)
		s.get(writer, s.core("configmaps")).is(http.StatusOK, "private")
		s.get(writer, s.core("configmaps/a")).is(http.StatusOK, "private")
		s.get(latecomer, s.core("configmaps")).is(http.StatusServiceUnavailable)
		rig.Check(t, e.Restart(t.Context()))
	}

	// A watch that began without the link goes on with it.
	f := s.followConfigMaps(writer)
	s.restore(e)
	s.fence(f)
}

func TestDeletedAccountLosesAccess(t *testing.T) {
	s := newSite(t, "accessRecheck: 1s")
	e := s.join(nil)
	s.put("a", "private")
	old := s.account(e, "app", rig.ReadRule("", "configmaps"))
	s.awaitValues(old, "a=private")
	f := s.followConfigMaps(old)

	s.send(cluster.Clients, http.MethodDelete, s.core("serviceaccounts/app"), "").is(http.StatusOK)
	s.contains("the end of the watch", fmt.Sprint(f.end()), "Unauthorized")
	successor := s.account(e, "app")
	s.awaitValues(successor, "a=private")
	for _, path := range []string{"configmaps", "configmaps/a", "configmaps/a?resourceVersion=0"} {
		s.get(old, s.core(path)).is(http.StatusUnauthorized)
	}
	s.cut(e)
	s.get(old, s.core("configmaps")).is(http.StatusServiceUnavailable)
	s.awaitValues(successor, "a=private")
}
