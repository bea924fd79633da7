package peers

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	wire "edgeproxy.io/edgeproxy/internal/wire/adminapi"
)

// certificate returns a new certificate each time, for the key that seed stands for.
func certificate(t *testing.T, seed string) *tls.Certificate {
	key := ed25519.NewKeyFromSeed([]byte(strings.Repeat(seed, ed25519.SeedSize)))
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, key.Public(), key)
	if err != nil {
		t.Fatal(err)
	}
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		t.Fatal(err)
	}
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}
}

func group(t *testing.T, seed string, peers ...string) *Group {
	own := certificate(t, seed)
	g := NewGroup(peers, func() *tls.Certificate { return own })
	g.timeout = time.Minute
	g.lookup = func(_ context.Context, host string) ([]string, error) {
		if host == "gone.test" {
			return nil, errors.New("no such host")
		}
		return []string{"127.0.0.1"}, nil
	}
	return g
}

// answering tells replicas its name, and whether they came by TLS.
func answering(g *Group, name string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, err := g.Answer(w.Header(), r, func(r *http.Request) ([]byte, error) {
			return fmt.Appendf(nil, `"%s, TLS %t"`, name, overTLS(r)), nil
		})
		if err != nil {
			w.WriteHeader(http.StatusUnauthorized)
			body = fmt.Appendf(nil, `{"kind": "Status", "message": %q}`, err)
		}
		_, _ = w.Write(body)
	}
}

func serve(t *testing.T, g *Group, handler http.Handler) string {
	port, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	done := make(chan error)
	go func() { done <- g.Serve(t.Context(), port, handler) }()
	t.Cleanup(func() {
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
	return port.Addr().String()
}

func replica(t *testing.T, seed, name string) string {
	g := group(t, seed)
	return serve(t, g, answering(g, name))
}

func servePlain(t *testing.T, handler http.Handler) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func TestEveryAddressOfANameIsAsked(t *testing.T) {
	g := group(t, "k", "replicas.test:1", "again.test:1")
	g.lookup = func(context.Context, string) ([]string, error) { return []string{"192.0.2.1", "2001:db8::1"}, nil }
	servers := map[string]string{"192.0.2.1:1": replica(t, "k", "b"), "[2001:db8::1]:1": replica(t, "k", "c")}
	var dials atomic.Int64
	g.client.Transport.(*http.Transport).DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		dials.Add(1)
		return new(net.Dialer).DialContext(ctx, network, servers[address])
	}
	got, unanswered := GetAll[string](t.Context(), g, "/", nil)
	if diff := cmp.Diff(map[string]string{"192.0.2.1:1": "b, TLS true", "[2001:db8::1]:1": "c, TLS true"}, got); diff != "" || dials.Load() != 2 {
		t.Errorf("after %d dials, with %v unanswered:\n%s", dials.Load(), unanswered, diff)
	}
}

func TestUnansweredPeersAreNamed(t *testing.T) {
	unsigned := servePlain(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte(`"invented"`)) }))
	stuck := serve(t, group(t, "k"), http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-t.Context().Done() }))
	httpOnlyRelay := servePlain(t, httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: replica(t, "k", "b")}))
	for peer, want := range map[string]string{
		unsigned:             "did not sign",
		stuck:                "timed out",
		httpOnlyRelay:        "both replicas speak TLS",
		"gone.test:1":        "no such host",
		replica(t, "j", "b"): "its certificate has another key; all replicas need the same tls.keyFile",
	} {
		g := group(t, "k", peer)
		if peer == stuck {
			g.timeout = 10 * time.Millisecond
		}
		got, unanswered := GetAll[string](t.Context(), g, "/", nil)
		if len(got) != 0 || len(unanswered) != 1 || unanswered[0].Peer != peer || !strings.Contains(unanswered[0].Error, want) {
			t.Errorf("want %q, got %v and %v", want, got, unanswered)
		}
	}
}

func TestOnlyTheKeyIsAnsweredOverTLS(t *testing.T) {
	target := &url.URL{Scheme: "https", Host: replica(t, "k", "b")}
	withoutItsKey := certificate(t, "k")
	withoutItsKey.PrivateKey = certificate(t, "j").PrivateKey
	for name, tt := range map[string]struct {
		shown    *tls.Certificate
		answered bool
	}{
		"the key, in another certificate": {certificate(t, "k"), true},
		"no certificate":                  {&tls.Certificate{}, false},
		"another key":                     {certificate(t, "j"), false},
		"the certificate without its key": {withoutItsKey, false},
	} {
		g := group(t, "k")
		g.client.Transport.(*http.Transport).TLSClientConfig.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return tt.shown, nil
		}
		if body, _, err := wire.Get(t.Context(), g.client, target, "", time.Minute); (err == nil) != tt.answered {
			t.Errorf("%s: got %q, %v", name, body, err)
		}
	}
}

func TestANewKeyNeedsNoRestart(t *testing.T) {
	var current atomic.Pointer[tls.Certificate]
	current.Store(certificate(t, "j"))
	g := NewGroup(nil, current.Load)
	address := serve(t, g, answering(g, "b"))
	current.Store(certificate(t, "k"))
	for seed, answered := range map[string]bool{"j": false, "k": true} {
		if err := group(t, seed).Get(t.Context(), address, "/", nil, time.Minute, new(string)); (err == nil) != answered {
			t.Errorf("key %s: got %v", seed, err)
		}
	}
}

func TestAnIdleConnectionBlocksNoOther(t *testing.T) {
	address := replica(t, "k", "b")
	idle, err := net.Dial("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	defer idle.Close()
	if err := group(t, "k").Get(t.Context(), address, "/", nil, time.Minute, new(string)); err != nil {
		t.Error(err)
	}
}
