package adminapi

import (
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"math/big"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/internal/proxy/access"
	"edgeproxy.io/edgeproxy/internal/proxy/peers"
	wire "edgeproxy.io/edgeproxy/internal/wire/adminapi"
)

// tokens is a cluster in which the token "lister" may get the nodes alone.
type tokens struct{}

func (tokens) Check(_ context.Context, caller access.Caller, action access.Action) error {
	switch {
	case caller.Token == "", caller.Token == "lister" && action == access.Action{Verb: "get", Path: "/edgeproxy/v1/nodes"}:
		return nil
	case caller.Token == "lister":
		return apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("no rule allows it"))
	case caller.Token == "unlucky":
		return apierrors.NewServiceUnavailable("cannot review")
	default:
		return apierrors.NewUnauthorized("Unauthorized")
	}
}

// group returns peers that all have one key.
func group(t *testing.T, addresses ...string) *peers.Group {
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	der, err := x509.CreateCertificate(nil, &x509.Certificate{SerialNumber: big.NewInt(1)}, &x509.Certificate{}, key.Public(), key)
	if err != nil {
		t.Fatal(err)
	}
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		t.Fatal(err)
	}
	return peers.NewGroup(addresses, func() *tls.Certificate {
		return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}
	})
}

func replica(t *testing.T, name string, statements ...wire.Node) *handler {
	return NewHandler(Options{
		Replica: name, Access: tokens{}, Peers: group(t),
		Statements: func() ([]wire.Node, wire.Totals) { return statements, wire.Totals{} },
		Explain: func(context.Context, wire.Question) (*wire.Explanation, error) {
			return &wire.Explanation{ResourceVersion: name}, nil
		},
	}).(*handler)
}

func listen(t *testing.T, h http.Handler) string {
	port, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	replicas, done := group(t), make(chan error)
	go func() { done <- replicas.Serve(t.Context(), port, h) }()
	t.Cleanup(func() {
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
	return port.Addr().String()
}

func call(h http.Handler, remote, host, uri string, headerPairs ...string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(http.MethodGet, uri, nil), httptest.NewRecorder()
	r.RemoteAddr, r.Host = remote, host
	for i := 0; i < len(headerPairs); i += 2 {
		r.Header.Set(headerPairs[i], headerPairs[i+1])
	}
	h.ServeHTTP(w, r)
	return w
}

func decode[T any](t *testing.T, w *httptest.ResponseRecorder) (answer T) {
	t.Helper()
	if err := json.Unmarshal(w.Body.Bytes(), &answer); err != nil || w.Code != http.StatusOK {
		t.Fatalf("%d %s: %v", w.Code, w.Body, err)
	}
	return answer
}

const (
	here, elsewhere = "127.0.0.1:5", "192.0.2.7:5"
	question        = "?node=n&resource=pods&name=p"
)

func TestWhoIsAnswered(t *testing.T) {
	const auth = "Authorization"
	for _, tt := range []struct {
		name, remote, host, uri, header, value string
		want                                   int
	}{
		{"loopback", here, "127.0.0.1:10444", wire.NodesPath, auth, "", 200},
		{"localhost", here, "LocalHost", wire.ExplainPath + question, auth, "", 200},
		{"IPv6 loopback", "[::1]:5", "[::1]:10444", wire.NodesPath, auth, "", 200},
		{"a rebound name", here, "page.example:10444", wire.NodesPath, auth, "", 401},
		{"a name that starts like loopback", here, "127.0.0.1.page.example", wire.ExplainPath + question, auth, "", 401},
		{"a reverse proxy", here, "localhost", wire.NodesPath, "X-Forwarded-For", "192.0.2.7", 401},
		{"another machine", elsewhere, "localhost", wire.NodesPath, auth, "", 401},
		{"another machine, explain", elsewhere, "localhost", wire.ExplainPath + question, auth, "", 401},
		{"a token", elsewhere, "proxy.example", wire.NodesPath, auth, "bearer lister", 200},
		{"a token for another path", elsewhere, "proxy.example", wire.ExplainPath + question, auth, "Bearer lister", 403},
		{"an unknown token", elsewhere, "proxy.example", wire.NodesPath, auth, "Bearer x", 401},
		{"an empty token", elsewhere, "proxy.example", wire.NodesPath, auth, "Bearer  ", 401},
		{"another scheme", elsewhere, "proxy.example", wire.NodesPath, auth, "Basic lister", 401},
		{"a failed review", elsewhere, "proxy.example", wire.NodesPath, auth, "Bearer unlucky", 503},
		{"a bad question", here, "localhost", wire.ExplainPath + "?node=n&resource=pods&name=a/b", auth, "", 400},

		{"a user on a peer's path", here, "localhost", wire.PeerNodesPath, auth, "Bearer lister", 401},
		{"loopback on a peer's path", here, "localhost", wire.PeerExplainPath + question, auth, "", 401},
	} {
		if w := call(replica(t, "r"), tt.remote, tt.host, tt.uri, tt.header, tt.value); w.Code != tt.want {
			t.Errorf("%s: got %d %s, want %d", tt.name, w.Code, w.Body, tt.want)
		}
	}
}

func TestAPeerIsNoUser(t *testing.T) {
	h := replica(t, "r")
	remote := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.RemoteAddr = elsewhere
		h.ServeHTTP(w, r)
	})
	withoutTLS := httptest.NewServer(remote)
	defer withoutTLS.Close()
	for _, address := range []string{listen(t, remote), withoutTLS.Listener.Addr().String()} {
		if err := group(t).Get(t.Context(), address, wire.NodesPath, nil, time.Minute, &wire.NodeList{}); !apierrors.IsUnauthorized(err) {
			t.Errorf("%s: got %v, want 401", address, err)
		}
	}
}

func seen(node string, connected bool, since, bytes int64) wire.Node {
	return wire.Node{
		Name: node, Connected: connected, Since: time.Unix(since, 0).UTC(), Totals: wire.Totals{SentBytes: bytes}, ResourceBytes: map[string]int64{"pods": bytes},
	}
}

func TestReplicasAreMergedOnceEach(t *testing.T) {
	a := replica(t, "a", seen("moved", false, 9, 1), seen("left", false, 5, 1), seen("n", true, 1, 1))
	b := replica(t, "b", seen("moved", true, 3, 10), seen("left", false, 4, 10), seen("n", true, 2, 10))
	a.Peers = group(t, listen(t, a), listen(t, b), listen(t, b))
	node := func(name, replica string, connected bool, since int64) wire.Node {
		return wire.Node{
			Name: name, Replica: replica, Connected: connected, Since: time.Unix(since, 0),
			Totals: wire.Totals{SentBytes: 11}, ResourceBytes: map[string]int64{"pods": 11},
		}
	}
	want := wire.NodeList{Replicas: []string{"a", "b"}, Items: []wire.Node{node("left", "a", false, 5), node("moved", "b", true, 3), node("n", "b", true, 2)}}
	if diff := cmp.Diff(want, decode[wire.NodeList](t, call(a, here, "localhost", wire.NodesPath))); diff != "" {
		t.Error(diff)
	}
	if e := decode[wire.Explanation](t, call(a, here, "localhost", wire.ExplainPath+question)); e.Replica != "b" || e.ResourceVersion != "b" {
		t.Errorf("the node's replica did not explain: %+v", e)
	}
}

func TestUnansweredPeersAreNamedAndGetNoToken(t *testing.T) {
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if sent := strings.Join(r.Header["Authorization"], ""); !strings.HasPrefix(sent, "Edgeproxy-Peer ") || strings.Contains(sent+r.RequestURI, "lister") {
			t.Errorf("a peer was sent %q", sent)
		}
		_, _ = w.Write([]byte(`{"instance": "x", "replica": "x", "nodes": [{"name": "invented"}]}`))
	}))
	defer other.Close()
	a, peer := replica(t, "a", seen("n", true, 1, 1)), other.Listener.Addr().String()
	a.Peers = group(t, peer)
	list := decode[wire.NodeList](t, call(a, elsewhere, "x", wire.NodesPath, "Authorization", "Bearer lister"))
	if len(list.Items) != 1 || len(list.Unanswered) != 1 || list.Unanswered[0].Peer != peer || !strings.Contains(list.Unanswered[0].Error, "did not sign") {
		t.Errorf("got %+v", list)
	}
}
