package e2e

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/tidwall/gjson"

	"edgeproxy.io/edgeproxy/test/rig"
)

// tollgate is an admission webhook that holds up the creation of the ConfigMap
// "held" for as long as the API server waits.
type tollgate struct{ arrived, left atomic.Int64 }

func (s *site) newTollgate() *tollgate {
	gate := &tollgate{}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		review, _ := io.ReadAll(r.Body)
		if gjson.GetBytes(review, "request.name").String() == "held" {
			gate.arrived.Add(1)
			<-r.Context().Done()
			gate.left.Add(1)
		}
		http.Error(w, "closed", http.StatusTeapot)
	}))
	server.TLS = &tls.Config{Certificates: []tls.Certificate{s.issue(rig.ServerSpec()).TLS}}
	server.StartTLS()
	s.Cleanup(server.Close)
	s.apply(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: NAMESPACE}
webhooks:
  - name: tollgate.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    timeoutSeconds: 30
    clientConfig: {url: %q, caBundle: %s}
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: NAMESPACE}}
    rules: [{apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE]}]`,
		server.URL, base64.StdEncoding.EncodeToString(cluster.CA.CertPEM))
	rig.Eventually(s, func() error {
		return s.send(cluster.Clients, http.MethodPost, s.core("configmaps?dryRun=All"), configMapJSON("probe", "1")).mismatch(http.StatusInternalServerError, "tollgate")
	})
	return gate
}

// interrupt calls a function while a write is held up in the API server.
func (s *site) interrupt(ctx context.Context, e *edge, gate *tollgate, with func()) (r reply, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		r, err = s.try(ctx, e.Clients, http.MethodPost, s.core("configmaps"), configMapJSON("held", "1"), "Content-Type", plainJSON)
	}()
	rig.Eventually(s, func() error { return differs("writes that arrived", gate.arrived.Load(), 1) })
	with()
	<-done
	rig.Eventually(s, func() error { return differs("writes that ended", gate.left.Load(), 1) })
	return r, err
}

func TestCancellationReachesTheAPIServer(t *testing.T) {
	s := newSite(t, "")
	e := s.joinWriter(nil)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if _, err := s.interrupt(ctx, e, s.newTollgate(), cancel); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v, want a cancelled request", err)
	}
	s.awaitMetric(s.proxy.Admin, 1, "edgeproxy_forwarded_requests_total", "verb", "create")
	s.same("requests that ran until the webhook timed out", s.metric(s.proxy.Admin, "edgeproxy_forwarded_requests_total", "code", "500"), 0)
	s.get(e.Clients, s.core("configmaps/held")).is(http.StatusNotFound)
	s.same("connections", e.link.Connections(), 1)
}

func TestUnknownOutcomeIsNeverReplayed(t *testing.T) {
	s := newSite(t, "")
	e, gate := s.joinWriter(nil), s.newTollgate()
	r := rig.Must(s.interrupt(t.Context(), e, gate, e.link.Drop))(t).is(http.StatusServiceUnavailable, "may or may not have been carried out")
	s.same("Retry-After, on which client-go would replay", fmt.Sprint(r.header["Retry-After"]), "[]")
	s.await(e.Clients, s.core("configmaps/held"), http.StatusNotFound)
	s.same("writes that arrived", gate.arrived.Load(), 1)
	s.same("writes that were forwarded", s.metric(s.proxy.Admin, "edgeproxy_forwarded_requests_total", "verb", "create"), 1)
}
