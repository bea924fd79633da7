package access

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/internal/kube/apirequest"
	"edgeproxy.io/edgeproxy/test/rig"
)

func TestThrottlingReachesTheCaller(t *testing.T) {
	s := newSite(t, "filters: [{type: strip}, {type: topology}]", append(topologyRights(), impersonation(), rig.ReadRule("", "configmaps"))...)
	s.grant(s.node(), rig.ReadRule("", "configmaps"))
	s.grant(s.account("app"), rig.ReadRule("", "configmaps"))
	pod := s.pod("app")
	s.expect(pod, s.core("configmaps/absent"), http.StatusNotFound)
	const (
		leases  = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
		plain   = "application/json"
		merge   = "application/merge-patch+json"
		regroup = `{"metadata":{"labels":{"` + rig.GroupLabel + `":"other"}}}`
	)
	created := s.send(s.agent.Clients, http.MethodPost, leases, plain, fmt.Sprintf(`{"metadata":{"name":%q}}`, s.name))
	rig.Check(t, created.mismatch(http.StatusCreated))
	lease, node := leases+"/"+s.name, "/api/v1/nodes/"+s.name
	everything := func(*http.Request) bool { return true }
	reviews := to(http.MethodPost, "/subjectaccessreviews")

	for name, c := range map[string]struct {
		throttled                     func(*http.Request) bool
		caller                        *rig.Clients
		method, path, mediaType, body string
	}{
		"a lease, with all throttled": {everything, s.agent.Clients, http.MethodPut, lease, plain, created.body},
		"the guard's read":            {to(http.MethodGet, lease), s.agent.Clients, http.MethodPut, lease, plain, created.body},
		"the write":                   {to(http.MethodPut, lease), s.agent.Clients, http.MethodPut, lease, plain, created.body},
		"a dry run":                   {to(http.MethodPatch, node), s.agent.Clients, http.MethodPatch, node, merge, regroup},
		"the review of a refusal":     {reviews, s.agent.Clients, http.MethodPatch, node, merge, regroup},
		"a subscription's review":     {reviews, s.agent.Clients, http.MethodGet, s.core("secrets?watch=true"), "", ""},
		"the check of a denial":       {to(http.MethodGet, "/readyz"), s.agent.Clients, http.MethodGet, s.core("pods?watch=true"), "", ""},
		"a token's review":            {to(http.MethodPost, "/tokenreviews"), pod, http.MethodGet, s.core("configmaps?watch=true"), "", ""},
		"a subscription's probe":      {isWatch, s.agent.Clients, http.MethodGet, s.core("configmaps?watch=true&fieldSelector=metadata.name%3Da"), "", ""},
		"a list's probe":              {isWatch, s.agent.Clients, http.MethodGet, s.core("configmaps?fieldSelector=metadata.name%3Db"), "", ""},
		"a list's review":             {reviews, s.agent.Clients, http.MethodGet, s.core("configmaps?labelSelector=a"), "", ""},
		"columns": {
			to(http.MethodGet, "/gadgets.example.com"), s.agent.Clients, http.MethodGet, apirequest.ColumnsPath + "example.com/v1/gadgets", "", "",
		},
	} {
		s.run(name, func(s *site) {
			s.gateway.fail(http.StatusTooManyRequests, c.throttled)
			defer s.gateway.fail(0, nil)
			r := s.send(c.caller, c.method, c.path, c.mediaType, c.body)
			rig.Check(s, r.mismatch(http.StatusTooManyRequests))
			delay := r.header.Get("Retry-After")
			if strings.Contains(c.path, "watch=true") { // a subscription ends with a Status, which has no header
				delay = gjson.Get(r.body, "details.retryAfterSeconds").String()
			}
			if delay != retryAfter {
				s.Errorf("the delay is %q, want %s", delay, retryAfter)
			}
		})
	}
	rig.Check(t, s.send(s.agent.Clients, http.MethodPut, lease, plain, created.body).mismatch(http.StatusOK))
}

// The API server answers the first watch of a custom resource 429, but not its first list.
func TestListWaitsForTheAPIServersCache(t *testing.T) {
	s := newSite(t, "", impersonation(), rig.ReadRule("", "configmaps"))
	s.grant(s.node(), rig.ReadRule("", "configmaps"))
	var refused atomic.Bool
	s.gateway.initialize(func(r *http.Request) bool {
		return isWatch(r) && to(http.MethodGet, "/configmaps")(r) && refused.CompareAndSwap(false, true)
	})
	list := s.send(s.agent.Clients, http.MethodGet, s.core("configmaps"), "", "")
	rig.Check(t, list.mismatch(http.StatusOK))
	if !refused.Load() {
		t.Fatal("no watch was refused")
	}

	rig.Check(t, cluster.Apply(t.Context(), fmt.Sprintf("apiVersion: v1\nkind: ConfigMap\nmetadata: {namespace: %s, name: later}", s.name)))
	from := gjson.Get(list.body, "metadata.resourceVersion").String()
	w := rig.Must(s.agent.Client.CoreV1().ConfigMaps(s.name).Watch(t.Context(), metav1.ListOptions{ResourceVersion: from}))(t)
	defer w.Stop()
	select {
	case event := <-w.ResultChan():
		if added, ok := event.Object.(*corev1.ConfigMap); !ok || added.Name != "later" {
			t.Errorf("the watch from the list's version began with %s of %v", event.Type, event.Object)
		}
	case <-time.After(rig.Patience):
		t.Error("the watch from the list's version sent nothing")
	}
}
