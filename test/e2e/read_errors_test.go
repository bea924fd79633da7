package e2e

import (
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/rig"
)

func (r *reader) testErrors() {
	expect := func(path, accept string, code int, reason metav1.StatusReason) metav1.Status {
		r.Helper()
		var status metav1.Status
		got := r.getJSON(path, accept, &status)
		if got != code || int(status.Code) != code || status.Reason != reason || status.Kind != "Status" || status.Status != metav1.StatusFailure || status.Message == "" {
			r.Errorf("GET %s: got %d %+v, want %d %s", path, got, status, code, reason)
		}
		return status
	}
	for _, c := range []struct {
		path   string
		code   int
		reason metav1.StatusReason
	}{
		{"configmaps/absent?resourceVersion=0", http.StatusNotFound, metav1.StatusReasonNotFound},
		{"secrets", http.StatusForbidden, metav1.StatusReasonForbidden},
		{"secrets?watch=true", http.StatusForbidden, metav1.StatusReasonForbidden},
		{"secrets/absent", http.StatusForbidden, metav1.StatusReasonForbidden},
		{"configmaps?labelSelector=a+in+b", http.StatusBadRequest, metav1.StatusReasonBadRequest},
		{"configmaps?fieldSelector=nonsense", http.StatusBadRequest, metav1.StatusReasonBadRequest},
		{"configmaps?fieldSelector=data.value%3D1", http.StatusBadRequest, metav1.StatusReasonBadRequest},
		{"configmaps?limit=many", http.StatusBadRequest, metav1.StatusReasonBadRequest},
		{"configmaps?limit=1&continue=nonsense", http.StatusBadRequest, metav1.StatusReasonBadRequest},
		{"configmaps?resourceVersionMatch=NotOlderThan", http.StatusUnprocessableEntity, metav1.StatusReasonInvalid},
		{"configmaps?watch=true&sendInitialEvents=true", http.StatusUnprocessableEntity, metav1.StatusReasonInvalid},
	} {
		expect(r.path(c.path), "application/json", c.code, c.reason)
	}
	expect("/api/v1/watch/namespaces/"+r.namespace+"/pods/a/status", "application/json", http.StatusNotFound, metav1.StatusReasonNotFound)
	absent := expect(r.path("configmaps/absent"), "application/json", http.StatusNotFound, metav1.StatusReasonNotFound)
	r.equal("details", absent.Details, &metav1.StatusDetails{Name: "absent", Kind: "configmaps"})
	expect(r.path("configmaps"), "text/csv", http.StatusNotAcceptable, metav1.StatusReasonNotAcceptable)

	// The API server answers these in plain text.
	for _, path := range []string{"/v1/absent", "/v1/absent?watch=true", "/v9/gadgets"} {
		status, _, _ := r.open("/apis/"+r.group+path, "application/json")
		r.equal("status of "+path, status, http.StatusNotFound)
	}

	r.Clients = rig.Must(r.WithToken("not-a-token"))(r)
	expect(r.path("configmaps"), "application/json", http.StatusUnauthorized, metav1.StatusReasonUnauthorized)
}
