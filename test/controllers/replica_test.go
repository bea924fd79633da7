package controllers

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"edgeproxy.io/edgeproxy/internal/proxy/config"
	"edgeproxy.io/edgeproxy/internal/proxy/controller"
	"edgeproxy.io/edgeproxy/internal/proxy/events"
	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/test/rig"
)

const (
	leader  = "edgeproxy_controller_leader"
	sweeps  = "edgeproxy_gc_sweeps_total"
	deleted = "edgeproxy_gc_deleted_total"
	syncs   = "edgeproxy_identity_syncs_total"
	writes  = "edgeproxy_identity_writes_total"
)

// settings has a Lease too long for a loaded machine to lose by accident.
func settings() config.Controllers {
	c := config.Default().Controllers
	c.GarbageCollector.Period.Duration, c.GarbageCollector.MinimumAge.Duration = 20*time.Millisecond, 0
	c.LeaderElection.LeaseDuration.Duration = time.Minute
	return c
}

func collecting() config.Controllers {
	c := settings()
	c.GarbageCollector.Enabled = true
	return c
}

func syncing() config.Controllers {
	c := settings()
	c.IdentitySync.Enabled = true
	return c
}

// interceptor sees each request of a replica before it is sent, and may hold it
// back or, by returning a status other than 0, answer it.
type interceptor func(*http.Request) (status int)

type interceptedTransport struct {
	http.RoundTripper
	intercept interceptor
}

func (i interceptedTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	if status := i.intercept(req); status != 0 {
		return &http.Response{StatusCode: status, Body: io.NopCloser(strings.NewReader("injected")), Request: req}, nil
	}
	return i.RoundTripper.RoundTrip(req)
}

// replica is the controllers' part of one proxy.
type replica struct {
	t        *testing.T
	registry *prometheus.Registry
	stop     func()

	mu  sync.Mutex
	log strings.Builder
}

func start(t *testing.T, c config.Controllers, intercept interceptor) *replica {
	return startWith(t, account.Config, c, intercept)
}

func startWith(t *testing.T, server *rest.Config, c config.Controllers, intercept interceptor) *replica {
	t.Helper()
	server = rest.CopyConfig(server)
	if intercept != nil {
		server.Wrap(func(next http.RoundTripper) http.RoundTripper { return interceptedTransport{next, intercept} })
	}
	r := &replica{t: t, registry: prometheus.NewRegistry()}
	log := slog.New(slog.NewTextHandler(r, nil))
	objects := cache.New(rig.Must(dynamic.NewForConfig(server))(t), cache.Options{Log: log})
	recorder := rig.Must(events.New(server, log))(t)

	ctx, cancel := context.WithCancel(context.Background())
	var running errgroup.Group
	running.Go(func() error { return recorder.Run(ctx) })
	running.Go(func() error {
		// Every replica has the same name, as two processes on one host would.
		return controller.Run(ctx, controller.Options{
			Config: c, Cluster: server, Cache: objects, Events: recorder, Metrics: r.registry, Replica: "replica", Log: log,
		})
	})
	r.stop = sync.OnceFunc(func() {
		cancel()
		if err := running.Wait(); err != nil {
			t.Error(err)
		}
		objects.Close()
	})
	t.Cleanup(func() {
		r.stop()
		if log := r.logged(); t.Failed() {
			t.Logf("end of a replica's log:\n%s", log[max(0, len(log)-4000):])
		}
	})
	return r
}

func (r *replica) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.Write(p)
}

func (r *replica) logged() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.String()
}

func (r *replica) awaitLog(text string) {
	r.t.Helper()
	rig.Eventually(r.t, func() error {
		if !strings.Contains(r.logged(), text) {
			return fmt.Errorf("the log lacks %q", text)
		}
		return nil
	})
}

func (r *replica) metrics() rig.Metrics {
	response := httptest.NewRecorder()
	promhttp.HandlerFor(r.registry, promhttp.HandlerOpts{}).ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/", nil))
	return rig.Must(rig.ParseMetrics(response.Body.String()))(r.t)
}

func (r *replica) metric(name string, labelPairs ...string) float64 {
	return r.metrics().Sum(name, labelPairs...)
}

// await waits until a metric has a value.
func (r *replica) await(want float64, name string, labelPairs ...string) {
	r.t.Helper()
	rig.Eventually(r.t, func() error {
		if got := r.metric(name, labelPairs...); got != want {
			return fmt.Errorf("%s%v is %g, want %g", name, labelPairs, got, want)
		}
		return nil
	})
}

// awaitMore waits until a counter has risen by at least n.
func (r *replica) awaitMore(n float64, name string, labelPairs ...string) {
	r.t.Helper()
	want := r.metric(name, labelPairs...) + n
	rig.Eventually(r.t, func() error {
		if got := r.metric(name, labelPairs...); got < want {
			return fmt.Errorf("%s%v is %g, want at least %g", name, labelPairs, got, want)
		}
		return nil
	})
}

// gate stops the requests that match until the test lets them go.
type gate struct {
	t       *testing.T
	matches func(*http.Request) bool
	arrived chan chan int
	held    chan int
}

func newGate(t *testing.T, matches func(*http.Request) bool) *gate {
	return &gate{t: t, matches: matches, arrived: make(chan chan int)}
}

func (g *gate) intercept(req *http.Request) int {
	if !g.matches(req) {
		return 0
	}
	answer := make(chan int, 1)
	select {
	case g.arrived <- answer:
		select {
		case status := <-answer:
			return status
		case <-req.Context().Done():
		}
	case <-req.Context().Done():
	}
	return 0
}

// hold waits for the next request, and keeps it until answer is called.
func (g *gate) hold() {
	g.t.Helper()
	select {
	case g.held = <-g.arrived:
	case <-time.After(rig.Patience):
		g.t.Fatal("no request came to the gate")
	}
}

// answer gives the held request a status, or with 0 sends it on.
func (g *gate) answer(status int) { g.held <- status }

// step answers the held request and holds the next.
func (g *gate) step(status int) {
	g.t.Helper()
	g.answer(status)
	g.hold()
}

func listing(path string) func(*http.Request) bool {
	return func(req *http.Request) bool { return req.Method == http.MethodGet && req.URL.Path == path }
}
