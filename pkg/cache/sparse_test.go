package cache_test

import (
	"bytes"
	"context"
	"fmt"
	"strconv"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/test/rig"
)

func testSparse(t *testing.T, cluster *rig.Cluster) {
	const count, private = 60, "hunter2"
	ctx, secrets := t.Context(), corev1.SchemeGroupVersion.WithResource("secrets")
	put := func(i int, value string) error {
		return cluster.ApplyObjects(ctx, &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: "default", Name: "s" + strconv.Itoa(i),
				Labels: map[string]string{"tens": strconv.Itoa(i / 10)}, Annotations: map[string]string{"copy": private},
			},
			Data: map[string][]byte{private: []byte(value)},
		})
	}
	for i := range count {
		rig.Check(t, put(i, "1"))
	}
	w := newWatched(t, cluster.Config, secrets, cache.Options{Sparse: &[]schema.GroupResource{secrets.GroupResource()}})
	named := func(i int) cache.Query { return cache.Query{Namespace: "default", Name: "s" + strconv.Itoa(i)} }
	whole := func(want int) error {
		got := 0
		for _, o := range w.List(cache.Query{}) {
			if o.Whole() != bytes.Contains(o.JSON(), []byte(private)) {
				return fmt.Errorf("Whole is %t for %s", o.Whole(), o.JSON())
			}
			if o.Whole() {
				got++
			}
		}
		if got != want {
			return fmt.Errorf("%d objects are whole, want %d", got, want)
		}
		return nil
	}
	awaitWhole := func(want int) {
		t.Helper()
		awaitAgreement(t, cluster, w.Store)
		rig.Eventually(t, func() error { return whole(want) })
	}
	var changes []cache.Change
	w.cache.Listen(func(change cache.Change) { changes = append(changes, change) })
	takeChanges := func() (taken []cache.Change) {
		w.cache.Freeze(func() { taken, changes = changes, nil })
		return taken
	}

	awaitWhole(0)
	if got := w.take(); got.bodyPages+got.named > 0 || w.Kind() != "Secret" {
		t.Errorf("the first list took %+v, and gave the kind %q", got, w.Kind())
	}

	t.Run("callers share a fetch, and the watch keeps the body", func(t *testing.T) {
		held, release := context.WithCancel(ctx)
		defer release()
		var callers sync.WaitGroup
		for i := range 100 {
			callers.Go(func() {
				if done, err := w.Select(ctx, named(i%2*count)); err != nil { // the second is yet to be created
					t.Error(err)
				} else {
					context.AfterFunc(held, done)
				}
			})
		}
		callers.Wait()
		rig.Check(t, whole(1))
		for _, i := range []int{0, count, 1} {
			rig.Check(t, put(i, "2"))
		}
		awaitWhole(2)
		if got := w.take(); got != (requests{named: 1}) {
			t.Errorf("it took %+v", got)
		}
		release()
		awaitWhole(0)
		if got := takeChanges(); len(got) != 3 || !got[0].Old.Whole() || !got[0].New.Whole() || !got[1].New.Whole() || got[2].New.Whole() {
			t.Errorf("the changes are %+v", got)
		}
	})

	t.Run("a label selects its objects alone", func(t *testing.T) {
		release := rig.Must(w.Select(ctx, cache.Query{Label: cache.LabelMatch{Key: "tens", Value: "2"}}))(t)
		rig.Check(t, whole(10))
		release()
		awaitWhole(0)
		w.take()
	})

	t.Run("many bodies come in pages", func(t *testing.T) {
		release := rig.Must(w.Select(ctx, cache.Query{}))(t)
		rig.Check(t, whole(count+1))
		if got := w.take(); got.named > 0 || got.bodyPages > 4 {
			t.Errorf("it took %+v", got)
		}
		release()
		awaitWhole(0)
	})

	t.Run("versions only rise while bodies come and go", func(t *testing.T) {
		writing, finish := context.WithCancel(ctx)
		var selectors sync.WaitGroup
		for range 2 {
			selectors.Go(func() {
				var last uint64
				for writing.Err() == nil {
					release, err := w.Select(ctx, named(5))
					if err != nil {
						t.Error(err)
						return
					}
					o := w.Get(cache.Key{Namespace: "default", Name: "s5"})
					if !o.Whole() || o.Version() < last {
						t.Errorf("after version %d came %s", last, o.JSON())
					}
					last = o.Version()
					release()
					_, _ = cluster.Client.Discovery().ServerVersion() // time for the body to go
				}
			})
		}
		for i := range 30 {
			if err := put(5, strconv.Itoa(i+2)); err != nil {
				t.Error(err)
			}
		}
		finish()
		selectors.Wait()
		awaitWhole(0)
		if got := takeChanges(); len(got) != 30 {
			t.Errorf("%d changes for 30 writes", len(got))
		}
	})

	t.Run("a failed fetch is an error and no deletion", func(t *testing.T) {
		w.cut()
		if _, err := w.Select(ctx, named(7)); !apierrors.IsServiceUnavailable(err) {
			t.Errorf("Select gave %v", err)
		}
		w.mend()
		defer rig.Must(w.Select(ctx, named(7)))(t)()
		awaitWhole(1)
		if got := takeChanges(); len(got) > 0 {
			t.Errorf("the changes are %+v", got)
		}
	})
}
