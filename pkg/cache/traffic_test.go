package cache_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/test/rig"
)

// requests counts what a cache asks of the API server, but for lists of the first object.
type requests struct {
	bodyPages, metadataPages, named int
}

// wire is one cache's way to a real API server.
type wire struct {
	mu       sync.Mutex
	down     bool
	requests requests
	watches  []io.Closer // the informers', and not the short ones
	replays  int         // short watches that have ended
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

type closeHook struct {
	io.ReadCloser
	closed func()
}

func (c closeHook) Close() error {
	defer c.closed()
	return c.ReadCloser.Close()
}

func (w *wire) with(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

func (w *wire) wrap(next http.RoundTripper) http.RoundTripper {
	return roundTripper(func(r *http.Request) (*http.Response, error) {
		q, down := r.URL.Query(), false
		w.with(func() {
			switch down = w.down; {
			case down || q.Has("watch") || q.Get("limit") == "1":
			case q.Has("fieldSelector"):
				w.requests.named++
			case strings.Contains(r.Header.Get("Accept"), "PartialObjectMetadata"):
				w.requests.metadataPages++
			default:
				w.requests.bodyPages++
			}
		})
		if down {
			return nil, errors.New("no route")
		}
		response, err := next.RoundTrip(r)
		if err == nil && q.Get("timeoutSeconds") == "3" {
			response.Body = closeHook{response.Body, sync.OnceFunc(func() { w.with(func() { w.replays++ }) })}
		} else if err == nil && q.Has("watch") {
			w.with(func() { w.watches = append(w.watches, response.Body) })
		}
		return response, err
	})
}

// cut breaks the watches, and fails every request until mend.
func (w *wire) cut() {
	w.with(func() {
		w.down = true
		for _, body := range w.watches {
			_ = body.Close()
		}
		w.watches = nil
	})
}

func (w *wire) mend() { w.with(func() { w.down = false }) }

// take returns the requests since the last call.
func (w *wire) take() (r requests) {
	w.with(func() { r, w.requests = w.requests, requests{} })
	return r
}

// awaitReplays waits until the store has looked for its last change so many times.
func (w *wire) awaitReplays(t *testing.T, want int) {
	t.Helper()
	rig.Eventually(t, func() (err error) {
		w.with(func() {
			if w.replays < want {
				err = fmt.Errorf("%d short watches have ended, want %d", w.replays, want)
			}
		})
		return err
	})
}

// watched is a synced store, and what it asks of the API server.
type watched struct {
	*cache.Store
	*wire
	cache *cache.Cache
}

func newWatched(t *testing.T, cluster *rest.Config, resource schema.GroupVersionResource, opts cache.Options) watched {
	t.Helper()
	w, config := &wire{}, rest.CopyConfig(cluster)
	config.QPS = -1
	config.Wrap(w.wrap)
	opts.Metadata = rig.Must(metadata.NewForConfig(config))(t)
	c := cache.New(rig.Must(dynamic.NewForConfig(config))(t), opts)
	t.Cleanup(c.Close)
	store := c.Acquire(resource)
	rig.Check(t, store.WaitSynced(t.Context()))
	return watched{store, w, c}
}
