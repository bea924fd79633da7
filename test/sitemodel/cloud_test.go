package sitemodel

import (
	"context"
	"crypto/x509"
	"log/slog"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"edgeproxy.io/edgeproxy/internal/proxy/sites"
	"edgeproxy.io/edgeproxy/internal/wire/canon"
	"edgeproxy.io/edgeproxy/internal/wire/roster"
	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
	"edgeproxy.io/edgeproxy/pkg/transport"
	"edgeproxy.io/edgeproxy/test/rig"
)

// cloud is the cluster's Nodes, and two replicas.
type cloud struct {
	t        *testing.T
	ca       *rig.CA
	nodes    *cache.Store
	replicas []*sites.Directory
	writing  sync.Mutex // held while a Node is changed

	mu       sync.Mutex
	sessions map[string]*session
	denied   map[string]bool
	messages int // on all links
}

func newCloud(t *testing.T) *cloud {
	objects := cache.New(nil, cache.Options{})
	c := &cloud{t: t, ca: rig.Must(rig.NewCA(t.TempDir()))(t), nodes: objects.Acquire(filter.Nodes()), sessions: map[string]*session{}, denied: map[string]bool{}}
	roots := c.ca.Pool()
	for i := range 2 {
		replica := sites.New(sites.Options{
			Cache: objects, Steps: func() []filter.Step { return nil }, Roots: func() *x509.CertPool { return roots },
			Denied: c.isDenied, Annotate: c.annotate, CutOff: func() error { return nil }, Log: slog.New(slog.DiscardHandler),
			Session: func(node string) sites.Session {
				if s := c.session(node); s != nil && s.replica == i {
					return s
				}
				return nil
			},
		})
		c.replicas = append(c.replicas, replica)
		go replica.Run(t.Context())
	}
	return c
}

// setField changes a Node, and makes it if need be.
func (c *cloud) setField(node string, value any, path ...string) {
	c.writing.Lock()
	defer c.writing.Unlock()
	object := map[string]any{"metadata": map[string]any{"name": node, "creationTimestamp": time.Now().UTC().Format(time.RFC3339)}}
	if stored := c.nodes.Get(cache.Key{Name: node}); stored != nil {
		object, _ = canon.Unmarshal(stored.JSON()) // the cache has encoded it
	}
	if err := c.nodes.Put(&unstructured.Unstructured{Object: cow.Set(object, value, path...)}); err != nil {
		c.t.Error(err)
	}
}

func (c *cloud) annotate(_ context.Context, node string, value *string) error {
	annotations := map[string]any{}
	if value != nil {
		annotations[roster.Annotation] = *value
	}
	c.setField(node, annotations, "metadata", "annotations")
	return nil
}

func (c *cloud) setReady(node, status string) {
	c.setField(node, []any{map[string]any{"type": "Ready", "status": status}}, "status", "conditions")
}

func (c *cloud) isDenied(node string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.denied[node]
}

func (c *cloud) setDenied(node string, denied bool) {
	c.mu.Lock()
	c.denied[node] = denied
	c.mu.Unlock()
	for _, replica := range c.replicas {
		replica.Refresh()
	}
}

// count adds to the messages on all links, and returns their number.
func (c *cloud) count(n int) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.messages += n
	return c.messages
}

// session is a node's link.
type session struct {
	cloud   *cloud
	replica int
	ctx     context.Context
	end     context.CancelFunc
	notice  func()
}

func (s *session) Context() context.Context { return s.ctx }

func (s *session) SetSettings([]byte) {
	if s.ctx.Err() == nil {
		s.cloud.count(1)
		s.notice()
	}
}

func (c *cloud) session(node string) *session {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.sessions[node]
}

func (c *cloud) connect(node string, replica int, notice func()) {
	c.disconnect(node)
	s := &session{cloud: c, replica: replica, notice: notice}
	s.ctx, s.end = context.WithCancel(c.t.Context())
	c.mu.Lock()
	c.sessions[node] = s
	c.mu.Unlock()
	c.replicas[replica].Connected(node)
}

func (c *cloud) disconnect(node string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s := c.sessions[node]; s != nil {
		s.end()
		delete(c.sessions, node)
	}
}

// link is the agent's end.
type link struct {
	cloud *cloud
	node  string
}

func (l link) DoUnlessSilent(ctx context.Context, request transport.Request) (transport.Response, error) {
	s := l.cloud.session(l.node)
	if s == nil {
		select {
		case <-ctx.Done():
		case <-time.After(1250 * time.Millisecond): // what the agent takes to find a link silent
		}
		return transport.Response{}, transport.ErrOffline
	}
	l.cloud.count(2)
	return l.cloud.replicas[s.replica].Answer(ctx, l.node, request), nil
}
