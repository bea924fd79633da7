package cache_test

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"

	"edgeproxy.io/edgeproxy/pkg/cache"
)

// fakeServer has one object, and runs on synctest's clock.
type fakeServer struct {
	dynamic.NamespaceableResourceInterface

	mu                sync.Mutex
	version, written  uint64 // the cluster's, and the object's
	noBookmarks       bool
	listErr, watchErr error
	lists, peeks      int                        // whole ones, and those of one object
	main              *watch.RaceFreeFakeWatcher // the informer's; it gets only what a test sends
}

func (f *fakeServer) Resource(schema.GroupVersionResource) dynamic.NamespaceableResourceInterface {
	return f
}

func (f *fakeServer) with(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
}

func objectAt(version uint64) *unstructured.Unstructured {
	u := &unstructured.Unstructured{}
	u.SetName("a")
	u.SetResourceVersion(strconv.FormatUint(version, 10))
	return u
}

func (f *fakeServer) List(_ context.Context, opts metav1.ListOptions) (*unstructured.UnstructuredList, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if opts.Limit == 1 {
		f.peeks++
	} else {
		f.lists++
	}
	list := &unstructured.UnstructuredList{Items: []unstructured.Unstructured{*objectAt(f.written)}}
	list.SetResourceVersion(strconv.FormatUint(f.version, 10))
	return list, f.listErr
}

func (f *fakeServer) Watch(_ context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	w := watch.NewRaceFreeFake()
	if *opts.TimeoutSeconds > 60 {
		f.main = w
		return w, f.watchErr
	}
	if from, _ := strconv.ParseUint(opts.ResourceVersion, 10, 64); from < f.written {
		w.Modify(objectAt(f.written))
	}
	if !f.noBookmarks {
		w.Action(watch.Bookmark, objectAt(f.version))
	}
	w.Stop()
	return w, nil
}

// following is a synced store at version 100, and its server.
type following struct {
	*testing.T
	*fakeServer
	store *cache.Store
}

func follow(t *testing.T, test func(following)) {
	synctest.Test(t, func(t *testing.T) {
		server := &fakeServer{version: 100, written: 50}
		c := cache.New(server, cache.Options{})
		defer c.Close()
		f := following{t, server, c.Acquire(configMaps)}
		time.Sleep(time.Minute)
		test(f)
	})
}

func (f following) catchUp(version uint64) error {
	ctx, cancel := context.WithTimeout(f.Context(), 15*time.Second)
	defer cancel()
	return f.store.CatchUp(ctx, version)
}

// expect catches up, and demands the object at a version after so many lists in all.
func (f following) expect(claim, object uint64, lists int) {
	f.Helper()
	err := f.catchUp(claim)
	got := f.store.Get(cache.Key{Name: "a"}).Version()
	f.with(func() {
		if err != nil || got != object || f.lists != lists {
			f.Fatalf("version %d after %d lists, want %d after %d: %v", got, f.lists, object, lists, err)
		}
	})
}

func TestClaimsShareSpacedQuestionsAndCauseNoList(t *testing.T) {
	follow(t, func(f following) {
		var nodes sync.WaitGroup
		end := time.Now().Add(time.Minute)
		for i := range 50 {
			nodes.Go(func() {
				for time.Now().Before(end) {
					claim := uint64(1e9)
					if i%2 == 0 { // the version of a write to another resource
						f.with(func() { f.version++; claim = f.version })
					}
					if err := f.catchUp(claim); err != nil {
						t.Error(err)
					}
				}
			})
		}
		nodes.Wait()
		if f.lists != 1 || f.peeks > 32 {
			t.Errorf("%d lists and %d of one object in a minute", f.lists, f.peeks)
		}
	})
}

func TestAStoreThatTrailsWaitsForItsWatch(t *testing.T) {
	follow(t, func(f following) {
		f.with(func() { f.version, f.written = 120, 110 })
		time.AfterFunc(time.Second, func() { f.with(func() { f.main.Modify(objectAt(110)) }) })
		f.expect(120, 110, 1)
	})
}

func TestAStuckStoreListsAgain(t *testing.T) {
	follow(t, func(f following) {
		f.with(func() { f.version, f.written = 120, 110 })
		f.expect(120, 110, 2)
	})
}

func TestAStoreBeyondTheClusterListsAgain(t *testing.T) {
	follow(t, func(f following) {
		f.with(func() { f.version, f.written = 40, 30 })
		f.expect(101, 30, 2)
	})
}

func TestWithoutBookmarksListsGrowRarer(t *testing.T) {
	follow(t, func(f following) {
		f.with(func() { f.version, f.noBookmarks = 101, true })
		f.expect(101, 50, 2)
		for end := time.Now().Add(10 * time.Minute); time.Now().Before(end); {
			var claim uint64
			f.with(func() { f.version++; claim = f.version })
			_ = f.catchUp(claim) // it fails while no list is due
		}
		f.with(func() {
			if f.lists > 11 {
				t.Errorf("%d lists in ten minutes", f.lists)
			}
		})
	})
}

func TestNoClaimIsSettledDuringAnOutage(t *testing.T) {
	follow(t, func(f following) {
		f.expect(1e9, 50, 1)
		f.with(func() { f.listErr = errors.New("no route") })
		if f.catchUp(1e9) == nil {
			t.Error("an old answer settled a new claim")
		}
	})
}

func TestOnlyALastingRefusalCounts(t *testing.T) {
	forbidden := apierrors.NewForbidden(configMaps.GroupResource(), "", errors.New("no rule"))
	for name, c := range map[string]struct {
		listErr, watchErr error
		lasts             time.Duration
		refused           bool
	}{
		"an outage":            {apierrors.NewServiceUnavailable("down"), nil, time.Hour, false},
		"a server that starts": {forbidden, forbidden, time.Second / 2, false},
		"no right":             {forbidden, forbidden, 10 * time.Second, true},
		"no right to watch":    {nil, forbidden, 10 * time.Second, true},
		"no valid credentials": {apierrors.NewUnauthorized(""), nil, 10 * time.Second, true},
	} {
		follow(t, func(f following) {
			f.with(func() {
				f.listErr, f.watchErr = c.listErr, c.watchErr
				f.main.Stop()
			})
			time.Sleep(c.lasts)
			if err := f.store.Refusal(); (err != nil) != c.refused {
				t.Errorf("%s: the refusal is %v", name, err)
			}
			f.with(func() { f.listErr, f.watchErr = nil, nil })
			time.Sleep(time.Minute)
			if err := f.store.Refusal(); err != nil {
				t.Errorf("%s has ended, and the refusal is %v", name, err)
			}
		})
	}
}
