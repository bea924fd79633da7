package cache

import (
	"context"
	"errors"
	"math"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	toolscache "k8s.io/client-go/tools/cache"
)

const (
	pageSize    = 500
	listTimeout = time.Minute // for each page
	minRetry    = 250 * time.Millisecond
	maxRetry    = 4 * time.Second
	// refusedRetry follows a list whose watch was forbidden.
	refusedRetry = 30 * time.Second
	// missingAfter is how many 404s in a row show that a resource has gone.
	missingAfter = 3
	// refusedAfter is how many refusals in a row show that the right to a resource has
	// gone. An API server that is starting refuses for a moment.
	refusedAfter = 3
)

// errRelist ends an attempt whose watch broke. Resuming would be cheaper, but
// the API server may have come back on a restored etcd, in which the old
// version means something else or nothing.
var errRelist = errors.New("the watch ended early")

// inform keeps the store filled until ctx ends.
func (s *Store) inform(ctx context.Context) {
	log := s.cache.opts.Log.With("resource", s.resource.GroupResource().String())
	initial := wait.Backoff{Duration: minRetry, Cap: maxRetry, Factor: 2, Jitter: 0.5, Steps: math.MaxInt}
	backoff, reported, missing := initial, "", 0
	refusals, unproven := 0, &listBudget{}
	for ctx.Err() == nil {
		a := &attempt{store: s, client: s.cache.client.Resource(s.resource), began: time.Now(), unproven: unproven}
		err := a.run(ctx)
		cannotWatch := a.listed && !a.watched
		refusals++
		if !apierrors.IsForbidden(err) && !apierrors.IsUnauthorized(err) {
			refusals = 0
		} else if cannotWatch || refusals >= refusedAfter {
			s.progress.setRefusal(err)
		}
		switch {
		case ctx.Err() != nil:
			return
		case !a.listed && apierrors.IsNotFound(err):
			// Emptying a store deletes its objects on every node, so one 404 from an
			// API server that is starting must not be enough.
			missing++
			if missing >= missingAfter || s.Len() == 0 {
				s.progress.uninstalled()
				s.progress.setRefusal(nil)
				s.replace(nil, 0)
				s.progress.listed(a.began, 0, "", false)
			}
		case a.listed && (err == nil || errors.Is(err, errRelist)):
			log.Debug("listing again", "cause", err)
			missing, reported = 0, ""
			if time.Since(a.began) > maxRetry {
				backoff = initial
			}
		case err != nil:
			s.progress.failed(err)
			if apierrors.IsForbidden(err) && cannotWatch {
				// Each try would list everything again. After this one step, Cap applies.
				backoff.Duration, backoff.Steps = refusedRetry, 1
			}
			missing = 0
			if err.Error() != reported {
				reported = err.Error()
				log.Warn("cannot list and watch; retrying", "error", err)
			}
		}
		select {
		case <-ctx.Done():
		case <-time.After(backoff.Step()):
		}
	}
}

// attempt is one consistent list and the watches that follow it. It is both the
// source and the store of a client-go reflector.
type attempt struct {
	store  *Store
	client dynamic.ResourceInterface
	began  time.Time
	// unproven is shared by a store's attempts.
	unproven *listBudget

	watching  chan struct{} // closed when the first watch runs
	kind      string
	listed    bool
	watched   bool
	watchEnds time.Time
}

func (a *attempt) run(ctx context.Context) error {
	ctx, restart := context.WithCancel(ctx)
	var verifier sync.WaitGroup
	defer verifier.Wait()
	defer restart()
	a.watching = make(chan struct{})
	verifier.Go(func() {
		defer restart()
		a.verifyClaims(ctx)
	})
	source := &toolscache.ListWatch{ListWithContextFunc: a.list, WatchFuncWithContext: a.watch}
	reflector := toolscache.NewReflectorWithOptions(pagedSource{source}, &unstructured.Unstructured{}, a,
		toolscache.ReflectorOptions{Name: a.store.resource.String()})
	return reflector.ListAndWatchWithContext(ctx)
}

// pagedSource makes the reflector list instead of streaming, so that list can
// shrink each page before the next arrives.
type pagedSource struct{ *toolscache.ListWatch }

func (pagedSource) IsWatchListSemanticsUnSupported() bool { return true }

// listedObject carries an Object through the reflector.
type listedObject struct{ *Object }

func (listedObject) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }
func (l listedObject) DeepCopyObject() runtime.Object { return l }

// list ignores the reflector's options: it always reads the latest state.
func (a *attempt) list(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
	all := &internalversion.List{}
	for next := ""; ; {
		pageCtx, cancel := context.WithTimeout(ctx, listTimeout)
		page, err := a.client.List(pageCtx, metav1.ListOptions{Limit: pageSize, Continue: next})
		cancel()
		if err != nil {
			return nil, err
		}
		for i := range page.Items {
			o, err := NewObject(&page.Items[i])
			if err != nil {
				return nil, err
			}
			// Keeping the old copy of an unchanged object halves a relist's peak.
			if old := a.store.Get(o.key); old.Equal(o) {
				o = old
			}
			all.Items = append(all.Items, listedObject{o})
		}
		if next = page.GetContinue(); next == "" {
			a.kind = strings.TrimSuffix(page.GetKind(), "List")
			all.ResourceVersion = page.GetResourceVersion()
			return all, nil
		}
	}
}

func (a *attempt) watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	if time.Now().Before(a.watchEnds) {
		return nil, errRelist
	}
	a.watchEnds = time.Now().Add(time.Duration(*opts.TimeoutSeconds-1) * time.Second)
	w, err := a.client.Watch(ctx, opts)
	if err == nil && !a.watched {
		a.watched = true
		a.store.progress.setRefusal(nil)
		close(a.watching)
	}
	return w, err
}

func (a *attempt) Replace(items []any, resourceVersion string) error {
	objects := make([]*Object, len(items))
	for i, item := range items {
		objects[i] = item.(listedObject).Object // as list made it
	}
	version := parseVersion(resourceVersion)
	a.store.replace(objects, version)
	a.store.progress.listed(a.began, version, a.kind, true)
	a.listed = true
	return nil
}

// The reflector has checked that events carry unstructured objects.

func (a *attempt) Add(obj any) error { return a.store.Put(obj.(*unstructured.Unstructured)) }

func (a *attempt) Update(obj any) error { return a.Add(obj) }

func (a *attempt) Delete(obj any) error {
	u := obj.(*unstructured.Unstructured)
	a.store.apply(Key{Namespace: u.GetNamespace(), Name: u.GetName()}, nil, parseVersion(u.GetResourceVersion()))
	return nil
}

func (a *attempt) Bookmark(resourceVersion string) error {
	a.store.progress.bookmarked(parseVersion(resourceVersion))
	return nil
}

func (a *attempt) Resync() error { return nil }
