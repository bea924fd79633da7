package cache

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"edgeproxy.io/edgeproxy/internal/sleep"
)

const (
	// concurrentFetches bounds the requests of one fetch.
	concurrentFetches = 8
	fetchTimeout      = 10 * time.Second // for one object
	// A namespace, or the whole resource, is listed in place of single objects if
	// at least minSweep of its objects are needed, and one in sweepShare.
	minSweep   = 16
	sweepShare = 4
)

// batch is the stubs that callers of Select have asked for while the last batch was fetched.
type batch struct {
	stubs map[Key]*Object
	done  chan struct{}
	err   error
}

// request adds stubs to the next batch, and waits for it.
func (sp *sparse) request(ctx context.Context, stubs []*Object) error {
	sp.mu.Lock()
	if sp.next == nil {
		sp.next = &batch{stubs: map[Key]*Object{}, done: make(chan struct{})}
		sp.wake <- struct{}{} // the fetcher took the last one before it took that batch
	}
	b := sp.next
	for _, o := range stubs {
		b.stubs[o.key] = o
	}
	sp.mu.Unlock()

	select {
	case <-b.done:
		return b.err
	case <-sp.stopped:
		return errors.New("the informer has stopped")
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// fetchBatches serves Select, one batch at a time, until ctx ends.
func (s *Store) fetchBatches(ctx context.Context) {
	sp := s.sparse
	defer close(sp.stopped)
	for receive(ctx, sp.wake) {
		sp.mu.Lock()
		b := sp.next
		sp.next = nil
		sp.mu.Unlock()

		maps.DeleteFunc(b.stubs, func(key Key, _ *Object) bool { return !s.lacksBody(key) })
		b.err = s.fetch(ctx, slices.Collect(maps.Values(b.stubs)), "", s.adjustBody)
		close(b.done)
		if b.err != nil {
			sleep.For(ctx, minRetry)
		}
	}
}

// fetch reads the objects that stubs stand for, as they were at a version or, if that is
// empty, no older than the stubs. It calls found concurrently, and perhaps with other objects
// too. It only lists, which is the right that an informer has.
func (s *Store) fetch(ctx context.Context, stubs []*Object, at string, found func(*Object)) error {
	var exact metav1.ListOptions
	if at != "" {
		exact = metav1.ListOptions{ResourceVersion: at, ResourceVersionMatch: metav1.ResourceVersionMatchExact}
	}
	if len(stubs) >= minSweep && len(stubs)*sweepShare >= s.Len() {
		_, err := s.listWhole(ctx, "", exact, found)
		return err
	}

	byNamespace := map[string][]*Object{}
	for _, o := range stubs {
		byNamespace[o.key.Namespace] = append(byNamespace[o.key.Namespace], o)
	}
	var singles []*Object
	for namespace, needed := range byNamespace {
		if len(needed) < minSweep || len(needed)*sweepShare < len(s.List(Query{Namespace: namespace})) {
			singles = append(singles, needed...)
		} else if _, err := s.listWhole(ctx, namespace, exact, found); err != nil { // one at a time, as pages are large
			return err
		}
	}

	requests, failed := errgroup.WithContext(ctx)
	requests.SetLimit(concurrentFetches)
	for _, o := range singles {
		opts := exact
		if at == "" {
			// The API server answers this from its memory, and without waiting for etcd.
			opts.ResourceVersion, opts.ResourceVersionMatch = strconv.FormatUint(o.version, 10), metav1.ResourceVersionMatchNotOlderThan
		}
		opts.FieldSelector = fields.OneTermEqualSelector("metadata.name", o.key.Name).String()
		requests.Go(func() error {
			if err := failed.Err(); err != nil {
				return err
			}
			ctx, cancel := context.WithTimeout(failed, fetchTimeout)
			defer cancel()
			_, err := s.wholePage(ctx, o.key.Namespace, opts, found)
			return err
		})
	}
	return requests.Wait()
}
