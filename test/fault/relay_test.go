package fault

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"edgeproxy.io/edgeproxy/test/rig"
)

// relay stands between a replica and the API server, and can hold back watch
// events alone. The replica then lags, but reviews access and serves as usual.
type relay struct {
	addr    string
	holding atomic.Bool
}

func newRelay(t *testing.T, cluster *rig.Cluster) *relay {
	t.Helper()
	r := &relay{}
	asAdmin, anonymously := r.to(t, cluster.Config), r.to(t, rest.AnonymousClientConfig(cluster.Config))
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if len(request.TLS.VerifiedChains) > 0 {
			asAdmin.ServeHTTP(w, request)
		} else { // the replica shows only a pod's token
			anonymously.ServeHTTP(w, request)
		}
	}))
	clientCAs := x509.NewCertPool()
	clientCAs.AppendCertsFromPEM(cluster.CA.CertPEM)
	server.TLS = &tls.Config{
		Certificates: []tls.Certificate{rig.Must(cluster.CA.Issue(rig.ServerSpec()))(t).TLS},
		ClientAuth:   tls.VerifyClientCertIfGiven, ClientCAs: clientCAs,
	}
	server.EnableHTTP2, server.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	r.addr = server.Listener.Addr().String()
	return r
}

// to passes requests on with the credentials of a config.
func (r *relay) to(t *testing.T, config *rest.Config) http.Handler {
	t.Helper()
	target := rig.Must(url.Parse(config.Host))(t)
	return &httputil.ReverseProxy{
		Rewrite:       func(request *httputil.ProxyRequest) { request.SetURL(target) },
		Transport:     rig.Must(rest.TransportFor(config))(t),
		FlushInterval: -1,
		ErrorLog:      log.New(io.Discard, "", 0),
		ModifyResponse: func(response *http.Response) error {
			if response.Request.URL.Query().Has("watch") {
				response.Body = heldBody{response.Body, response.Request.Context(), r}
			}
			return nil
		},
	}
}

type heldBody struct {
	io.ReadCloser
	ctx   context.Context
	relay *relay
}

func (b heldBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	for b.relay.holding.Load() && b.ctx.Err() == nil {
		pause(b.ctx, 20*time.Millisecond)
	}
	return n, err
}
