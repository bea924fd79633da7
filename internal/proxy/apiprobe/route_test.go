package apiprobe

import (
	"crypto/tls"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/rest"

	"edgeproxy.io/edgeproxy/test/rig"
)

func TestRoute(t *testing.T) {
	ctx := t.Context()
	var code atomic.Int64
	var last atomic.Pointer[http.Request]
	code.Store(http.StatusOK)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		last.Store(r)
		w.WriteHeader(int(code.Load()))
	}))
	server.EnableHTTP2, server.TLS = true, &tls.Config{ClientAuth: tls.RequestClientCert}
	server.StartTLS()
	defer server.Close()
	cert := rig.Must(rig.Must(rig.NewCA(t.TempDir()))(t).Issue(rig.CertificateSpec{CommonName: "proxy"}))(t)
	r, shared, err := newRoute(&rest.Config{Host: server.URL, TLSClientConfig: rest.TLSClientConfig{Insecure: true, CertData: cert.CertPEM, KeyData: cert.KeyPEM}})
	rig.Check(t, err)
	defer r.closeAll()

	rig.Check(t, r.ask(ctx))
	usual := last.Load().RemoteAddr
	rig.Check(t, get(ctx, rig.Must(rest.TransportFor(rest.CopyConfig(shared)))(t), server.URL, false))
	if last.Load().RemoteAddr != usual {
		t.Error("another client does not use the probe's connection")
	}
	rig.Check(t, get(ctx, rig.Must(rest.TransportFor(rest.AnonymousClientConfig(shared)))(t), server.URL, false))
	if len(last.Load().TLS.PeerCertificates) > 0 {
		t.Error("an anonymous client shows the proxy's certificate")
	}

	seen := map[string]bool{usual: true}
	requireNewConnection := func() {
		t.Helper()
		if from := last.Load().RemoteAddr; seen[from] {
			t.Errorf("the connection from %s was used again", from)
		}
		seen[last.Load().RemoteAddr] = true
	}
	for range 2 {
		rig.Check(t, r.askAnew(ctx))
		requireNewConnection()
	}
	r.closeAll()
	rig.Eventually(t, func() error { return r.ask(ctx) })
	requireNewConnection()

	for status, isAnswer := range map[int64]bool{403: true, 404: true, 429: true, 401: false, 500: false, 503: false} {
		code.Store(status)
		if err := r.ask(ctx); (err == nil) != isAnswer {
			t.Errorf("%d gives %v", status, err)
		}
	}
}
