package view

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/tidwall/gjson"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"

	"edgeproxy.io/edgeproxy/internal/proxy/access"
	"edgeproxy.io/edgeproxy/internal/proxy/metrics"
	"edgeproxy.io/edgeproxy/internal/proxy/traffic"
	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

var (
	pods    = schema.GroupVersionResource{Version: "v1", Resource: "pods"}
	banners = schema.GroupVersionResource{Version: "v1", Resource: "banners"}
	allPods = transport.Query{Resource: pods}
)

// bySite gives a node the entry of a pod's "data" for the node's label "site", as
// the label "value". Without an entry the pod is hidden. The entry "everywhere" is for all
// nodes, which it does not look at. Some entries are orders:
//
//	fail    the filter fails
//	name    the value is the node's name
//	banner  the value is the label "text" of the banner that is named like the site
//	peers   the value is "peers:" and the names of the site's nodes
//	wait    the filter waits until it can receive from the channel
type bySite struct {
	prefix string // of every value
	runs   atomic.Int64
	gate   sync.RWMutex // holds the runs up while it is locked
	wait   chan struct{}
}

func (*bySite) Spec() filter.Spec {
	return filter.Spec{Resources: []schema.GroupResource{pods.GroupResource()}, Reads: []schema.GroupVersionResource{banners}, NodeLabels: []string{"site"}}
}

func (f *bySite) Apply(u *unstructured.Unstructured, r *filter.Reader) (filter.Result, error) {
	f.runs.Add(1)
	f.gate.RLock()
	defer f.gate.RUnlock()
	if everywhere := cow.String(u.Object, "data", "everywhere"); everywhere != "" {
		return f.give(u, everywhere), nil
	}
	site, _ := r.Node().Label("site")
	value := cow.String(u.Object, "data", site)
	switch value {
	case "":
		return filter.Hide(), nil
	case "fail":
		return filter.Keep(), errors.New("broken")
	case "name":
		value = r.Node().Name()
	case "banner":
		value, _ = r.Object(banners, "", site).Label("text")
	case "peers":
		value = "peers:" + strings.Join(sets.List(r.NodesLabelled("site", site)), "+")
	case "wait":
		<-f.wait
	}
	return f.give(u, value), nil
}

func (f *bySite) give(u *unstructured.Unstructured, value string) filter.Result {
	return filter.Replace(cow.Object(cow.Set(cow.Delete(u.Object, "data"), f.prefix+value, "metadata", "labels", "value")))
}

// lister answers a fake cluster's list of one resource.
type lister func(context.Context) ([]unstructured.Unstructured, error)

// fakeCluster has no objects but those of its listers, and its watches stay silent.
type fakeCluster map[schema.GroupVersionResource]lister

func (c fakeCluster) Resource(r schema.GroupVersionResource) dynamic.NamespaceableResourceInterface {
	return fakeResource{list: c[r]}
}

type fakeResource struct {
	dynamic.NamespaceableResourceInterface
	list lister
}

func (r fakeResource) Namespace(string) dynamic.ResourceInterface { return r }

func (fakeResource) Watch(context.Context, metav1.ListOptions) (watch.Interface, error) {
	return watch.NewFake(), nil
}

func (r fakeResource) List(ctx context.Context, _ metav1.ListOptions) (list *unstructured.UnstructuredList, err error) {
	list = &unstructured.UnstructuredList{}
	if r.list != nil {
		list.Items, err = r.list(ctx)
	}
	return list, err
}

// rig is Views behind a real transport on loopback, with a fake cluster and fake access rights.
type rig struct {
	*testing.T
	views   *Views
	filter  *bySite
	server  *transport.Server
	https   *httptest.Server
	version int

	mu       sync.Mutex
	denial   error
	revoke   map[string]func(error) // by node
	warnings []string
}

// newRig has no chain yet. With a nil cluster the test fills the cache itself, by put.
func newRig(t *testing.T, cluster dynamic.Interface) *rig {
	r := &rig{T: t, revoke: map[string]func(error){}}
	objects := cache.New(cluster, cache.Options{Sparse: &[]schema.GroupResource{banners.GroupResource()}})
	r.views = New(Options{
		Cache: objects, Cluster: fakeCluster{}, Access: r, Events: r, Ledger: traffic.New(func(string) string { return "" }),
		Metrics: metrics.New(prometheus.NewRegistry()), ConcurrentSyncs: 2, Log: slog.New(slog.DiscardHandler),
	})
	var err error
	r.server, err = transport.NewServer(transport.ServerOptions{Handler: r})
	r.check(err)
	r.https = httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		_, _ = r.server.Accept(w, req, strings.TrimSuffix(req.TLS.ServerName, ".example.com"))
	}))
	t.Cleanup(func() {
		r.server.Close()
		r.https.Close()
		r.views.Close()
		objects.Close()
	})
	return r
}

// newSites has the filter bySite, the nodes n1 and n2 in the site north, and s1 in south.
func newSites(t *testing.T) *rig {
	r := newRig(t, nil)
	r.reload("")
	r.label("n1", "north")
	r.label("n2", "north")
	r.label("s1", "south")
	return r
}

func (r *rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) locked(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
}

func (r *rig) Subscribe(ctx context.Context, s *transport.Stream) error {
	return r.views.Subscribe(ctx, s)
}

func (*rig) Forward(context.Context, string, transport.Request) transport.Response {
	return transport.Response{Code: http.StatusNotImplemented}
}

func (r *rig) Monitor(_ context.Context, caller access.Caller, _ access.Action, revoke func(error)) (err error) {
	r.locked(func() { r.revoke[caller.Node], err = revoke, r.denial })
	return err
}

func (r *rig) Warn(object corev1.ObjectReference, reason, _ string) bool {
	r.locked(func() { r.warnings = append(r.warnings, object.Name+" "+reason) })
	return true
}

func (r *rig) reload(prefix string) {
	r.Helper()
	r.filter = &bySite{prefix: prefix}
	r.check(r.views.SetChain(r.Context(), []filter.Step{{Name: "by-site", Filter: r.filter}}))
}

// object makes the next version of an object from YAML.
func (r *rig) object(name, text string) *unstructured.Unstructured {
	r.Helper()
	u := &unstructured.Unstructured{}
	r.check(yaml.Unmarshal([]byte(text), &u.Object))
	r.version++
	u.SetName(name)
	u.SetResourceVersion(strconv.Itoa(r.version))
	return u
}

func (r *rig) put(resource schema.GroupVersionResource, name, text string) {
	r.Helper()
	r.queue(resource, name, text)
	r.settle()
}

// queue is put without the wait for the views.
func (r *rig) queue(resource schema.GroupVersionResource, name, text string) {
	r.Helper()
	r.check(r.views.Cache.Acquire(resource).Put(r.object(name, text)))
}

// settle waits until the views have every change of the cache.
func (r *rig) settle() { r.views.eachWorker(func(w *worker) { w.do(func() {}) }) }

func (r *rig) label(node, site string) {
	r.Helper()
	r.put(filter.Nodes(), node, "metadata: {labels: {site: "+site+"}}")
}

func (r *rig) eventually(what string, done func() bool) {
	r.Helper()
	for deadline := time.Now().Add(30 * time.Second); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatalf("gave up waiting until %s", what)
		}
	}
}

// wantRuns demands that the filter has run so often since the last call.
func (r *rig) wantRuns(want int64) {
	r.Helper()
	if got := r.filter.runs.Swap(0); got != want {
		r.Errorf("the filter ran %d times, want %d", got, want)
	}
}

func (r *rig) wantCohorts(want int) {
	r.Helper()
	var got atomic.Int64
	r.views.eachWorker(func(w *worker) {
		w.do(func() {
			for _, sel := range w.selections {
				got.Add(int64(len(sel.cohorts)))
			}
		})
	})
	if got.Load() != int64(want) {
		r.Errorf("%d cohorts, want %d", got.Load(), want)
	}
}

// subscriber is a node with one subscription.
type subscriber struct {
	*transport.Subscription
	rig *rig
	// stop ends the node's link for good.
	stop func()
	node string

	// Guarded by rig.mu.
	received map[string]string // since the last want: the label "value" by name, or "deleted"
	history  []string          // all that it has received, as in "a=1"
	synced   bool
	failure  error
}

func (s *subscriber) Update(u transport.Update) {
	s.rig.locked(func() {
		s.synced = s.synced || u.Synced
		for _, item := range u.Items {
			value := gjson.GetBytes(item.JSON, "metadata.labels.value").String()
			switch {
			case item.JSON == nil:
				value = "deleted"
			case gjson.GetBytes(item.JSON, "metadata.deletionTimestamp").Exists():
				value += ",terminating"
			}
			s.received[item.Key.Name], s.history = value, append(s.history, item.Key.Name+"="+value)
		}
	})
}

func (s *subscriber) Failed(err error) { s.rig.locked(func() { s.failure = err }) }

// dial connects a node and subscribes, without waiting for either.
func (r *rig) dial(node string, q transport.Query) *subscriber {
	r.Helper()
	config := r.https.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
	config.ServerName = node + ".example.com"
	client, err := transport.NewClient(transport.ClientOptions{
		Servers: []string{"wss://" + r.https.Listener.Addr().String()}, TLS: func() (*tls.Config, error) { return config, nil },
	})
	r.check(err)
	var running sync.WaitGroup
	ctx, stop := context.WithCancel(r.Context())
	running.Go(func() { client.Run(ctx) })
	r.Cleanup(running.Wait)
	s := &subscriber{rig: r, stop: stop, node: node, received: map[string]string{}}
	s.Subscription = client.Subscribe(transport.SubscribeOptions{Query: q, Sink: s})
	return s
}

// subscribe demands a first sync with these objects.
func (r *rig) subscribe(node string, q transport.Query, want string) *subscriber {
	r.Helper()
	s := r.dial(node, q)
	r.check(s.outcome())
	s.want(want)
	return s
}

func (s *subscriber) state() (synced bool, failure error) {
	s.rig.locked(func() { synced, failure = s.synced, s.failure })
	return synced, failure
}

// outcome waits until the subscription has synced or failed.
func (s *subscriber) outcome() (failure error) {
	s.rig.Helper()
	s.rig.eventually(s.node+" has an answer", func() (synced bool) {
		synced, failure = s.state()
		return synced || failure != nil
	})
	return failure
}

// await lets the node receive all that the cache has for it.
func (s *subscriber) await() {
	r := s.rig
	r.Helper()
	r.settle()
	session := r.server.Session(s.node)
	r.eventually(s.node+" has no backlog", func() bool { return session.Stats().Backlog == 0 })
	r.check(session.Confirm(r.Context()))
}

// want demands that the node got exactly these objects since the last call, as in "a=1 b=deleted".
func (s *subscriber) want(want string) {
	r := s.rig
	r.Helper()
	s.await()
	var got []string
	r.locked(func() {
		for _, name := range slices.Sorted(maps.Keys(s.received)) {
			got = append(got, fmt.Sprintf("%s=%s", name, s.received[name]))
		}
		clear(s.received)
	})
	if strings.Join(got, " ") != want {
		r.Errorf("%s received %q, want %q", s.node, got, want)
	}
}
