package access

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"
	"strings"
	"sync"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"edgeproxy.io/edgeproxy/pkg/transport"
	"edgeproxy.io/edgeproxy/test/rig"
)

// retryAfter is not the proxy's own 1, and so long that a single retry would fail a test.
const retryAfter = "600"

// gateway stands between one proxy and the API server. It records requests, ends
// watches, and refuses in plain text, as API Priority and Fairness does.
type gateway struct {
	addr string
	next *httputil.ReverseProxy

	mu       sync.Mutex
	failing  func(*http.Request) bool
	refusal  http.HandlerFunc // for those
	requests []*http.Request
	watches  map[*http.Request]context.CancelFunc
	silenced string // a resource
}

func newGateway(t *testing.T) *gateway {
	g := &gateway{watches: map[*http.Request]context.CancelFunc{}}
	g.next = httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "https", Host: cluster.Addr})
	g.next.Transport = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: cluster.CA.Pool()}, ForceAttemptHTTP2: true}
	g.next.FlushInterval, g.next.ErrorLog = -1, log.New(io.Discard, "", 0)
	cert := rig.Must(cluster.CA.Issue(rig.ServerSpec()))(t)
	server := httptest.NewUnstartedServer(g)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{rig.Must(tls.X509KeyPair(cert.CertPEM, cert.KeyPEM))(t)}}
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(server.Close)
	g.addr = server.Listener.Addr().String()
	return g
}

func isWatch(r *http.Request) bool { return r.URL.Query().Has("watch") }

func (g *gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	g.mu.Lock()
	g.requests = append(g.requests, r)
	fails, refusal := g.failing != nil && g.failing(r), g.refusal
	if isWatch(r) {
		g.watches[r] = cancel
	}
	g.mu.Unlock()
	if fails {
		refusal(w, r)
		return
	}
	if isWatch(r) {
		w = watchWriter{w, g, path.Base(r.URL.Path)}
	}
	g.next.ServeHTTP(w, r.WithContext(ctx))
}

// watchWriter drops the events of a resource that is silenced.
type watchWriter struct {
	http.ResponseWriter
	gateway  *gateway
	resource string
}

func (w watchWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w watchWriter) Write(data []byte) (int, error) {
	w.gateway.mu.Lock()
	silenced := w.gateway.silenced == w.resource
	w.gateway.mu.Unlock()
	if silenced {
		return len(data), nil
	}
	return w.ResponseWriter.Write(data)
}

// silenceWatches keeps a resource's watches open, and lets nothing more through.
func (g *gateway) silenceWatches(resource string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.silenced = resource
}

// fail answers the requests that match with a code, or none if match is nil.
func (g *gateway) fail(code int, match func(*http.Request) bool) {
	g.refuse(match, func(w http.ResponseWriter, _ *http.Request) {
		if code == http.StatusTooManyRequests {
			w.Header().Set("Retry-After", retryAfter)
		}
		http.Error(w, http.StatusText(code), code)
	})
}

// initialize answers the requests that match as an API server does whose watch cache is not ready.
func (g *gateway) initialize(match func(*http.Request) bool) {
	g.refuse(match, func(w http.ResponseWriter, _ *http.Request) {
		response := transport.ErrorResponse(apierrors.NewTooManyRequests("storage is (re)initializing", 1))
		maps.Copy(w.Header(), response.Header)
		w.WriteHeader(response.Code)
		_, _ = w.Write(response.Body)
	})
}

func (g *gateway) refuse(match func(*http.Request) bool, refusal http.HandlerFunc) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.failing, g.refusal = match, refusal
}

func (g *gateway) breakWatches(resource string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for r, cancel := range g.watches {
		if strings.HasSuffix(r.URL.Path, "/"+resource) {
			cancel()
		}
	}
}

// count says how many of the requests so far match.
func (g *gateway) count(match func(*http.Request) bool) (n int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, r := range g.requests {
		if match(r) {
			n++
		}
	}
	return n
}

// to matches the requests with a method and this end of the path.
func to(method, pathSuffix string) func(*http.Request) bool {
	return func(r *http.Request) bool { return r.Method == method && strings.HasSuffix(r.URL.Path, pathSuffix) }
}
