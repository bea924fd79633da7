package rollout

import (
	"errors"
	"io"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"edgeproxy.io/edgeproxy/internal/proxy/controller/rollout"
	"edgeproxy.io/edgeproxy/internal/proxy/events"
	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/test/rig"
)

// deafToPods lets the first watch of pods start, and passes nothing of it on.
type deafToPods struct {
	http.RoundTripper
	watching *atomic.Bool
}

func (d deafToPods) RoundTrip(req *http.Request) (*http.Response, error) {
	response, err := d.RoundTripper.RoundTrip(req)
	if err == nil && req.URL.Path == "/api/v1/pods" && req.URL.Query().Has("watch") && d.watching.CompareAndSwap(false, true) {
		_ = response.Body.Close()
		response.Body, _ = io.Pipe()
	}
	return response, err
}

func TestAStaleCacheTakesNoSecondPod(t *testing.T) {
	f := newFleet(t, "stale", rig.GroupLabel, "a1", "a2", "b1")
	f.apply("v1", asking("100%"))
	f.awaitAll("v1")
	f.audit(2)

	var watching atomic.Bool
	server := rest.CopyConfig(account.Config)
	server.Wrap(func(next http.RoundTripper) http.RoundTripper { return deafToPods{next, &watching} })
	log, client := slog.New(slog.DiscardHandler), rig.Must(dynamic.NewForConfig(server))(t)
	c := &rollout.Controller{
		Cache: cache.New(client, cache.Options{}), Client: client, Events: rig.Must(events.New(server, log))(t),
		GroupLabels: func() []string { return []string{rig.GroupLabel} }, Metrics: rollout.NewMetrics(prometheus.NewRegistry()), Log: log,
	}
	var running sync.WaitGroup
	running.Go(func() { c.Run(t.Context()) })
	t.Cleanup(func() {
		running.Wait()
		c.Cache.Close()
	})
	rig.Eventually(t, func() error {
		if !watching.Load() {
			return errors.New("the controller does not watch pods")
		}
		return nil
	})

	t.Log("another leader has deleted a pod, of which this cache does not hear")
	f.halt(true, "a2")
	onA2 := metav1.ListOptions{FieldSelector: "spec.nodeName=" + f.fullName("a2")}
	rig.Check(t, cluster.Client.CoreV1().Pods(f.namespace).DeleteCollection(t.Context(), metav1.DeleteOptions{}, onA2))
	f.apply("v2", asking("100%"))
	f.await("a1=v1 a2=v1! b1=v2")
}
