package access

import (
	"net/http"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/rig"
)

// awaitFailedReviews returns once a recheck has surely ended that met a webhook which is down.
func (s *site) awaitFailedReviews(subject string) {
	s.Helper()
	// A denial takes two reviews, so there is no third after one.
	s.awaitCount("calls of the webhook", 3, func() int { return webhooks.timesAsked(subject) })
}

func TestTheLastAnswerStandsWhileAnAuthoriserIsDown(t *testing.T) {
	s := newSite(t, "", impersonation(), rig.ReadRule("", "configmaps"))
	s.put("a", "first")
	webhooks.set(s.node(), accepts)
	w := s.watchConfigMaps(s.agent.Clients)
	s.expect(s.agent.Clients, s.core("serviceaccounts/default"), http.StatusOK)
	role := s.grant(s.account("app"), rig.ReadRule("", "configmaps"))
	pod := s.pod("app")
	s.expect(pod, s.core("configmaps"), http.StatusOK, "first")

	webhooks.set(s.node(), down)
	s.awaitFailedReviews(s.node())
	s.expectFlowing(w)
	s.expect(s.agent.Clients, s.core("configmaps"), http.StatusOK, "first")

	s.run("a get is answered from the store", func(s *site) {
		s.expect(rig.Must(cluster.AsNode(s.name))(s), s.core("serviceaccounts/default"), http.StatusInternalServerError)
		s.expect(s.agent.Clients, s.core("serviceaccounts/default"), http.StatusOK)
	})
	s.run("a new subscription is neither granted nor denied", func(s *site) {
		s.expect(s.agent.Clients, s.core("secrets?watch=true"), http.StatusServiceUnavailable, "an authoriser of the API server fails")
	})
	s.run("deleting another caller's role revokes, although its binding stays", func(s *site) {
		rig.Check(s, cluster.Client.RbacV1().ClusterRoles().Delete(s.Context(), role, metav1.DeleteOptions{}))
		rig.Eventually(s, func() error {
			return s.get(pod, s.core("configmaps?watch=true&timeoutSeconds=1")).mismatch(http.StatusForbidden, role+`\" not found`)
		})
	})

	webhooks.set(s.node(), noOpinion)
	s.await(s.agent.Clients, s.core("configmaps"), http.StatusForbidden)
}

func TestTheLastAnswerStandsWhileAnAuthenticatorIsDown(t *testing.T) {
	s := newSite(t, "", rig.ReadRule("", "configmaps"))
	token := unique()
	webhooks.set(token, accepts)
	s.grant(token, rig.ReadRule("", "configmaps", "serviceaccounts"))
	client := rig.Must(s.agent.WithToken(token))(t)
	w := s.watchConfigMaps(client)
	s.expect(client, s.core("serviceaccounts/default"), http.StatusOK)

	webhooks.set(token, down)
	s.awaitFailedReviews(token)
	s.expectFlowing(w)
	s.expect(rig.Must(cluster.WithToken(token))(t), s.core("serviceaccounts/default"), http.StatusUnauthorized)
	s.expect(client, s.core("serviceaccounts/default"), http.StatusOK)

	webhooks.set(token, noOpinion)
	s.expect(client, s.core("serviceaccounts/default"), http.StatusUnauthorized)
	s.await(client, s.core("configmaps"), http.StatusUnauthorized)
}

func TestADeletedAccountIsRefusedWhileAnAuthenticatorIsDown(t *testing.T) {
	s := newSite(t, "", rig.ReadRule("", "configmaps"))
	s.grant(s.account("app"), rig.ReadRule("", "configmaps"))
	pod := s.pod("app")
	webhooks.set(pod.Config.BearerToken, down)
	s.expect(pod, s.core("configmaps"), http.StatusOK)
	rig.Check(t, cluster.Client.CoreV1().ServiceAccounts(s.name).Delete(t.Context(), "app", metav1.DeleteOptions{}))
	s.await(pod, s.core("configmaps"), http.StatusUnauthorized)
}

// The API server answers a failure to authorise an impersonation with 403, not with 500.
func TestARefusalOfTheProxyIsNotTheNodes(t *testing.T) {
	s := newSite(t, "")
	s.grant(s.node(), rig.ReadRule("", "serviceaccounts"))
	for _, fault := range []stance{down, noOpinion} {
		webhooks.set(s.account("proxy"), accepts)
		s.await(s.agent.Clients, s.core("serviceaccounts/proxy"), http.StatusOK)
		s.await(s.agent.Clients, s.core("secrets/a"), http.StatusForbidden)

		webhooks.set(s.account("proxy"), fault)
		s.await(s.agent.Clients, s.core("serviceaccounts/default"), http.StatusServiceUnavailable, "edgeproxy itself may not act as this node")
		s.expect(s.agent.Clients, s.core("serviceaccounts/proxy"), http.StatusOK)
	}
}
