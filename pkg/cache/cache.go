// Package cache mirrors any Kubernetes resource with one dynamic informer,
// keeps its objects compact and indexed, and reports every change. It knows
// nothing of filters or of nodes' connections.
package cache

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
)

// Change is one object's step from Old to New. Old is nil for a creation and
// New for a deletion.
type Change struct {
	Resource schema.GroupVersionResource
	Old, New *Object
	// Version is the change's resourceVersion. It is 0 for one that a new list brought to light.
	Version uint64
}

// Key names the object that changed.
func (c Change) Key() Key {
	if c.New != nil {
		return c.New.key
	}
	return c.Old.key
}

// Options tune a Cache. The zero value is usable.
type Options struct {
	// Linger is how long an informer, or a selection of bodies, outlives its last user.
	Linger time.Duration
	Log    *slog.Logger
	// Sparse names the resources whose objects are whole only while Store.Select asks for them.
	// It is a pointer so that Options stay comparable.
	Sparse *[]schema.GroupResource
	// Metadata is a client of the same cluster, for the lists that need no bodies.
	// Without it those lists transfer the bodies too.
	Metadata metadata.Interface
}

// Cache is a set of stores, one for each resource in use.
type Cache struct {
	client  dynamic.Interface
	opts    Options
	decoded *decodedForms

	ctx       context.Context // the informers' lifetime, which Close ends
	cancel    context.CancelFunc
	informers sync.WaitGroup

	// commit is held while a change is stored and reported.
	commit    sync.Mutex
	listeners []*func(Change)

	mu     sync.RWMutex
	stores map[schema.GroupVersionResource]*Store
}

// New returns a cache of the cluster behind client. With a nil client there is
// no cluster: stores start synced and empty, and Store.Put fills them.
func New(client dynamic.Interface, opts Options) *Cache {
	if opts.Log == nil {
		opts.Log = slog.New(slog.DiscardHandler)
	}
	c := &Cache{client: client, opts: opts, decoded: newDecodedForms(), stores: map[schema.GroupVersionResource]*Store{}}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	return c
}

// Close stops every informer and waits for it.
func (c *Cache) Close() {
	c.mu.Lock()
	c.cancel()
	c.mu.Unlock()
	c.informers.Wait()
}

// Acquire returns the store of a resource, and starts its informer if it has
// none. Each call needs a Store.Release.
func (c *Cache) Acquire(resource schema.GroupVersionResource) *Store {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.stores[resource]
	if s == nil {
		s = &Store{cache: c, resource: resource, objects: map[Key]*Object{}, indexes: map[indexKey]*index{}}
		s.progress.claims, s.progress.claimed = map[*claim]bool{}, make(chan struct{}, 1)
		c.stores[resource] = s
		if c.client == nil {
			s.progress.listed(time.Now(), 0, "", true)
		} else if c.ctx.Err() == nil {
			var ctx context.Context
			ctx, s.stop = context.WithCancel(c.ctx)
			if c.opts.Sparse != nil && slices.Contains(*c.opts.Sparse, resource.GroupResource()) {
				s.sparse = newSparse()
				c.informers.Go(func() { s.fetchBatches(ctx) })
			}
			c.informers.Go(func() {
				s.inform(ctx)
				for _, o := range s.List(Query{}) {
					c.decoded.remove(o)
				}
			})
		}
	}
	s.users++
	return s
}

// Release ends one use of the store.
func (s *Store) Release() {
	c := s.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	if s.users--; s.users > 0 || s.stop == nil {
		return
	}
	if s.idle != nil {
		s.idle.Stop()
	}
	// A store that has nothing to offer is not worth keeping warm.
	if !s.Installed() {
		c.retire(s)
		return
	}
	s.idle = time.AfterFunc(c.opts.Linger, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if s.users == 0 && c.stores[s.resource] == s {
			c.retire(s)
		}
	})
}

func (c *Cache) retire(s *Store) {
	s.stop()
	delete(c.stores, s.resource)
}

// Store returns the store of a resource that someone has acquired, or nil.
func (c *Cache) Store(resource schema.GroupVersionResource) *Store {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.stores[resource]
}

// Stores returns every running store.
func (c *Cache) Stores() []*Store {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.AppendSeq(make([]*Store, 0, len(c.stores)), maps.Values(c.stores))
}

// Listen calls listener for every later change to any store, until stop is
// called. Calls come one at a time, with the cache frozen just after the
// change, so a listener must be quick and must not call Freeze.
func (c *Cache) Listen(listener func(Change)) (stop func()) {
	c.Freeze(func() { c.listeners = append(c.listeners, &listener) })
	return func() {
		c.Freeze(func() {
			c.listeners = slices.DeleteFunc(c.listeners, func(l *func(Change)) bool { return l == &listener })
		})
	}
}

// Freeze runs f while no store changes and no listener runs. State that only
// listeners and frozen functions touch needs no lock of its own.
func (c *Cache) Freeze(f func()) {
	c.commit.Lock()
	defer c.commit.Unlock()
	f()
}
