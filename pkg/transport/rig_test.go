package transport

import (
	"context"
	"crypto/tls"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var testQuery = Query{Resource: schema.GroupVersionResource{Version: "v1", Resource: "things"}}

func keyOf(name string) types.NamespacedName {
	return types.NamespacedName{Namespace: "ns", Name: name}
}

// testObject is an object whose significant part ends before its version.
func testObject(name, content string, version int, verbatim bool) *Object {
	head := fmt.Sprintf(`{"content":%q,"metadata":{"name":%q,"uid":"uid-%s"`, content, name, name)
	return NewObject(keyOf(name), fmt.Appendf(nil, `%s,"resourceVersion":"%d"}}`, head, version), len(head), verbatim)
}

type fataler interface{ Fatalf(string, ...any) }

func eventually(t fataler, condition func() error) {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(2 * time.Millisecond) {
		err := condition()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("gave up: %v", err)
		}
	}
}

// fakeHandler is a Handler that serves one set of objects to every stream.
type fakeHandler struct {
	mu      sync.Mutex
	objects map[string]*Object
	streams map[*Stream]bool
	sent    atomic.Int64 // objects
	refuse  error
	forward func(context.Context, Request) Response
}

func newFakeHandler() *fakeHandler {
	return &fakeHandler{objects: map[string]*Object{}, streams: map[*Stream]bool{}}
}

func (h *fakeHandler) Subscribe(ctx context.Context, s *Stream) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.refuse != nil {
		return h.refuse
	}
	for _, object := range h.objects {
		s.Set(object.id, object)
	}
	h.streams[s] = true
	context.AfterFunc(ctx, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.streams, s)
	})
	s.Start(Source{Kind: "Thing", Position: func() Position { return Position{{1, 7}} }, Sent: func(n, _ int) { h.sent.Add(int64(n)) }})
	return nil
}

func (h *fakeHandler) Forward(ctx context.Context, _ string, r Request) Response {
	return h.forward(ctx, r)
}

func (h *fakeHandler) openStreams() []*Stream {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Collect(maps.Keys(h.streams))
}

func (h *fakeHandler) set(name string, object *Object) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.objects[name] = object
	if object == nil {
		delete(h.objects, name)
	}
	for s := range h.streams {
		s.Set(IDOf(keyOf(name)), object)
	}
}

// recordingSink is a Sink that keeps what it is told.
type recordingSink struct {
	// check, if set, sees each item.
	check func(Item)

	mu       sync.Mutex
	items    map[string]Item
	syncs    int
	failures []error
}

func (c *recordingSink) Update(u Update) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.items == nil {
		c.items = map[string]Item{}
	}
	for _, item := range u.Items {
		if c.check != nil {
			c.check(item)
		}
		c.items[item.Key.Name] = item
		if item.JSON == nil {
			delete(c.items, item.Key.Name)
		}
	}
	if u.Synced {
		c.syncs++
	}
}

func (c *recordingSink) Failed(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failures = append(c.failures, err)
}

func (c *recordingSink) state() (items map[string]Item, syncs int, failures []error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.items), c.syncs, c.failures
}

// matches reports whether the copy has been synced so often and has every
// object's tagged bytes, and nothing else.
func (c *recordingSink) matches(h *fakeHandler, syncs int) error {
	items, got, _ := c.state()
	h.mu.Lock()
	defer h.mu.Unlock()
	if got < syncs || len(items) != len(h.objects) {
		return fmt.Errorf("%d objects after %d syncs, want %d after %d", len(items), got, len(h.objects), syncs)
	}
	for name, want := range h.objects {
		if !strings.HasPrefix(string(items[name].JSON), string(want.data[:want.tagged])) {
			return fmt.Errorf("%s is %.200s, want %.200s", name, items[name].JSON, want.data)
		}
	}
	return nil
}

// testServer is a Server on loopback.
// Each client says who it is in its TLS server name.
type testServer struct {
	*Server
	http *httptest.Server
}

func newTestServer(t *testing.T, h Handler, limits Limits) *testServer {
	t.Helper()
	srv, err := NewServer(ServerOptions{Handler: h, Limits: limits, Remember: time.Minute})
	if err != nil {
		t.Fatal(err)
	}
	s := &testServer{srv, httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = srv.Accept(w, r, strings.TrimSuffix(r.TLS.ServerName, ".example.com"))
	}))}
	t.Cleanup(func() {
		srv.Close()
		s.http.Close()
	})
	return s
}

func (s *testServer) url() string { return "wss://" + s.http.Listener.Addr().String() }

func (s *testServer) tlsAs(node string) *tls.Config {
	config := s.http.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
	config.ServerName = node + ".example.com"
	return config
}

// testClient counts its bytes, and can stop reading or connecting.
type testClient struct {
	*Client
	bytes   atomic.Int64
	reading sync.RWMutex // locked for writing while the client is frozen
	offline atomic.Bool
	conn    atomic.Pointer[net.Conn]
}

type testConn struct {
	net.Conn
	c *testClient
}

func (c testConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.c.reading.RLock()
	defer c.c.reading.RUnlock()
	c.c.bytes.Add(int64(n))
	return n, err
}

func (c testConn) Write(p []byte) (int, error) {
	c.c.bytes.Add(int64(len(p)))
	return c.Conn.Write(p)
}

func (s *testServer) connect(t *testing.T, node string) *testClient {
	t.Helper()
	c := &testClient{}
	var err error
	c.Client, err = NewClient(ClientOptions{
		Servers: []string{s.url()}, TLS: func() (*tls.Config, error) { return s.tlsAs(node), nil },
		Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			if c.offline.Load() {
				return nil, net.ErrClosed
			}
			conn, err := Dial(ctx, network, address)
			if err != nil {
				return nil, err
			}
			c.conn.Store(&conn)
			return testConn{conn, c}, nil
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	var running sync.WaitGroup
	running.Go(func() { c.Run(t.Context()) })
	t.Cleanup(running.Wait)
	c.awaitLink(t, true)
	return c
}

func (c *testClient) awaitLink(t *testing.T, up bool) {
	t.Helper()
	eventually(t, func() error {
		if c.Connected() != up {
			return fmt.Errorf("connected is not %t", up)
		}
		return nil
	})
}

func (c *testClient) cut(t *testing.T) {
	t.Helper()
	c.offline.Store(true)
	_ = (*c.conn.Load()).Close()
	c.awaitLink(t, false)
}

// confirm returns when the node has all that was set so far.
func (s *testServer) confirm(t *testing.T, node string) {
	t.Helper()
	eventually(t, func() error {
		if s.Session(node) == nil {
			return fmt.Errorf("%s has no session", node)
		}
		if backlog := s.Session(node).Stats().Backlog; backlog > 0 {
			return fmt.Errorf("%d objects wait", backlog)
		}
		return nil
	})
	if err := s.Session(node).Confirm(t.Context()); err != nil {
		t.Fatal(err)
	}
}
