package cache

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
)

const (
	pageSize    = 500
	listTimeout = time.Minute // for each page
	// A sparse store's pages are its peak of memory, so their length follows the size of the objects.
	sparsePageBytes = 512 << 10
	minSparsePage   = 8
	maxSparsePage   = 128
)

// page describes one response to a list.
type page struct {
	kind         string // empty for metadata
	version      string
	next         string
	items, bytes int
}

func (s *Store) client(namespace string) dynamic.ResourceInterface {
	client := s.cache.client.Resource(s.resource)
	if namespace == "" {
		return client
	}
	return client.Namespace(namespace)
}

func (s *Store) wholePage(ctx context.Context, namespace string, opts metav1.ListOptions, found func(*Object)) (page, error) {
	list, err := s.client(namespace).List(ctx, opts)
	if err != nil {
		return page{}, err
	}
	p := page{kind: strings.TrimSuffix(list.GetKind(), "List"), version: list.GetResourceVersion(), next: list.GetContinue(), items: len(list.Items)}
	for i := range list.Items {
		o, err := NewObject(&list.Items[i])
		if err != nil {
			return page{}, err
		}
		p.bytes += len(o.JSON())
		found(o)
	}
	return p, nil
}

func (s *Store) stubPage(ctx context.Context, opts metav1.ListOptions, found func(*Object)) (page, error) {
	if s.cache.opts.Metadata == nil {
		return s.wholePage(ctx, "", opts, func(o *Object) { found(o.stub()) })
	}
	list, err := s.cache.opts.Metadata.Resource(s.resource).List(ctx, opts)
	if err != nil {
		return page{}, err
	}
	for i := range list.Items {
		m := &list.Items[i]
		found(newStub(Key{Namespace: m.Namespace, Name: m.Name}, m.UID, parseVersion(m.ResourceVersion), m.Labels))
	}
	return page{version: list.ResourceVersion, next: list.Continue, items: len(list.Items), bytes: list.Size()}, nil
}

// listWhole lists a namespace, or all, and returns the last page.
func (s *Store) listWhole(ctx context.Context, namespace string, opts metav1.ListOptions, found func(*Object)) (page, error) {
	return s.paginate(ctx, opts, func(ctx context.Context, opts metav1.ListOptions) (page, error) {
		return s.wholePage(ctx, namespace, opts, found)
	})
}

// listStubs lists the latest metadata, and returns the last page.
func (s *Store) listStubs(ctx context.Context, found func(*Object)) (page, error) {
	return s.paginate(ctx, metav1.ListOptions{}, func(ctx context.Context, opts metav1.ListOptions) (page, error) {
		return s.stubPage(ctx, opts, found)
	})
}

func (s *Store) paginate(ctx context.Context, opts metav1.ListOptions, get func(context.Context, metav1.ListOptions) (page, error)) (page, error) {
	limit := pageSize
	if s.sparse != nil {
		limit = minSparsePage
	}
	for {
		opts.Limit = int64(limit)
		pageCtx, cancel := context.WithTimeout(ctx, listTimeout)
		p, err := get(pageCtx, opts)
		cancel()
		if err != nil || p.next == "" {
			return p, err
		}
		if s.sparse != nil {
			fitting := sparsePageBytes * p.items / max(p.bytes, 1)
			limit = max(minSparsePage, min(fitting, 2*limit, maxSparsePage))
		}
		opts = metav1.ListOptions{Continue: p.next}
	}
}

// clusterVersion returns the cluster's present version, or 0 if that is not a number.
func (s *Store) clusterVersion(ctx context.Context) (uint64, error) {
	ctx, cancel := context.WithTimeout(ctx, verifyTimeout)
	defer cancel()
	p, err := s.stubPage(ctx, metav1.ListOptions{Limit: 1}, func(*Object) {})
	return parseVersion(p.version), err
}

// list makes the store hold the cluster's latest state, and returns the last page.
func (s *Store) list(ctx context.Context) (page, error) {
	if s.sparse != nil {
		return s.listSparse(ctx)
	}
	var objects []*Object
	last, err := s.listWhole(ctx, "", metav1.ListOptions{}, func(o *Object) { objects = append(objects, s.reuse(o)) })
	if err == nil {
		s.replace(objects, parseVersion(last.version))
	}
	return last, err
}

// reuse returns the stored copy of o, if it is equal. That halves the peak of a later list.
func (s *Store) reuse(o *Object) *Object {
	if old := s.Get(o.key); old.Equal(o) {
		return old
	}
	return o
}

// listSparse lists metadata, and fetches only the selected bodies that the store lacks.
func (s *Store) listSparse(ctx context.Context) (page, error) {
	kind := s.Kind()
	if kind == "" {
		ctx, cancel := context.WithTimeout(ctx, listTimeout)
		defer cancel()
		first, err := s.wholePage(ctx, "", metav1.ListOptions{Limit: 1}, func(*Object) {})
		if err != nil {
			return page{}, err
		}
		kind = first.kind
	}
	var objects []*Object
	var newest *Object // of the whole objects that seem unchanged
	last, err := s.listStubs(ctx, func(o *Object) {
		objects = append(objects, s.reuse(o))
		if old := s.Get(o.key); old.sameWrite(o) && old.Whole() {
			newest = newer(newest, old)
		}
	})
	if err != nil {
		return page{}, err
	}
	last.kind = kind
	sameHistory, err := s.clusterHas(ctx, newest, last.version)
	if err != nil {
		return page{}, err
	}

	needless := func(o *Object) bool {
		return o.Whole() || !s.wantsBody(o) || sameHistory && s.Get(o.key).sameWrite(o)
	}
	// More may be selected during each fetch.
	for {
		s.sparse.replacing.Lock()
		needed := slices.DeleteFunc(slices.Clone(objects), needless)
		if len(needed) == 0 {
			defer s.sparse.replacing.Unlock()
			s.replace(objects, parseVersion(last.version))
			return last, nil
		}
		s.sparse.replacing.Unlock()
		if err := s.complete(ctx, objects, needed, last.version); err != nil {
			return page{}, err
		}
	}
}

// complete replaces the needed stubs among objects, which were listed at a version, by whole objects.
func (s *Store) complete(ctx context.Context, objects, needed []*Object, at string) error {
	var mu sync.Mutex
	bodies := make(map[Key]*Object, len(needed))
	for _, o := range needed {
		bodies[o.key] = nil
	}
	err := s.fetch(ctx, needed, at, func(o *Object) {
		mu.Lock()
		defer mu.Unlock()
		if _, isNeeded := bodies[o.key]; isNeeded {
			bodies[o.key] = s.reuse(o)
		}
	})
	if err != nil {
		return err
	}
	for i, stub := range objects {
		if body, isNeeded := bodies[stub.key]; body.sameWrite(stub) {
			objects[i] = body
		} else if isNeeded {
			return fmt.Errorf("two lists at version %s disagree about %s", at, stub.key)
		}
	}
	return nil
}
