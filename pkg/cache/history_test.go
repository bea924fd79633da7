package cache_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"

	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/test/rig"
)

// awaitAgreement waits until a store has what the cluster has.
func awaitAgreement(t *testing.T, cluster *rig.Cluster, store *cache.Store) {
	t.Helper()
	want := rig.Must(cluster.Dynamic.Resource(store.Resource()).List(t.Context(), metav1.ListOptions{}))(t).Items
	rig.Eventually(t, func() error {
		for i := range want {
			o := rig.Must(cache.NewObject(&want[i]))(t)
			got := store.Get(o.Key())
			if got == nil || got.Version() != o.Version() || got.Whole() && !got.Equal(o) {
				return fmt.Errorf("the store lacks version %d of %s", o.Version(), o.Key())
			}
		}
		if store.Len() != len(want) {
			return fmt.Errorf("the store has %d objects, want %d", store.Len(), len(want))
		}
		return nil
	})
}

func testResuming(t *testing.T, cluster *rig.Cluster) {
	ctx, limitRanges := t.Context(), corev1.SchemeGroupVersion.WithResource("limitranges")
	put := func(name, value string) {
		rig.Check(t, cluster.ApplyObjects(ctx, &corev1.LimitRange{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, Labels: map[string]string{"value": value}}}))
	}
	remove := func(name string) {
		rig.Check(t, cluster.Client.CoreV1().LimitRanges("default").Delete(ctx, name, metav1.DeleteOptions{}))
	}
	elsewhere := 0
	writeElsewhere := func() uint64 {
		elsewhere++
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "n" + strconv.Itoa(elsewhere)}}
		written := rig.Must(cluster.Client.CoreV1().Namespaces().Create(ctx, namespace, metav1.CreateOptions{}))(t)
		return rig.Must(strconv.ParseUint(written.ResourceVersion, 10, 64))(t)
	}
	for _, name := range []string{"a", "b", "c", "d"} {
		put(name, "1")
	}
	remove("d")
	w := newWatched(t, cluster.Config, limitRanges, cache.Options{})
	w.awaitReplays(t, 1)
	w.take()

	// The last change is first one from before the list, and then one that was watched.
	for _, value := range []string{"2", "3"} {
		w.cut()
		put("a", value)
		w.mend()
		awaitAgreement(t, cluster, w.Store)
		if got := w.take(); got != (requests{}) {
			t.Errorf("a broken watch caused %+v", got)
		}
	}

	began := time.Now()
	rig.Check(t, w.CatchUp(ctx, writeElsewhere()))
	t.Logf("MEASURED a quiet resource caught up in %.1f s", time.Since(began).Seconds())
	if got := w.take(); got != (requests{}) {
		t.Errorf("catching up caused %+v", got)
	}

	// The only change that the restore undoes is a deletion, which no remaining object shows.
	snapshot := rig.Must(cluster.Snapshot(ctx))(t)
	remove("b")
	awaitAgreement(t, cluster, w.Store)
	for range 20 { // more than the API server writes when it starts
		writeElsewhere()
	}
	late := newWatched(t, cluster.Config, limitRanges, cache.Options{})
	sparse := newWatched(t, cluster.Config, limitRanges, cache.Options{Sparse: &[]schema.GroupResource{limitRanges.GroupResource()}})
	defer rig.Must(sparse.Select(ctx, cache.Query{Name: "b"}))(t)()
	stores := []watched{w, late, sparse}
	passed := writeElsewhere()
	for _, store := range stores {
		store.cut()
	}
	rig.Check(t, cluster.Restore(ctx, snapshot))
	for version := uint64(0); version <= passed; {
		version = writeElsewhere()
	}
	for _, store := range stores {
		store.mend()
	}
	for _, store := range stores {
		awaitAgreement(t, cluster, store.Store)
	}
	if !sparse.Get(cache.Key{Namespace: "default", Name: "b"}).Whole() {
		t.Error("a list brought a selected object without its body")
	}

	// This API server has seen no change to the resource, so it cannot repeat one.
	quiet := newWatched(t, cluster.Config, limitRanges, cache.Options{})
	quiet.awaitReplays(t, 1)
	quiet.take()
	quiet.cut()
	remove("c")
	quiet.mend()
	awaitAgreement(t, cluster, quiet.Store)
	quiet.awaitReplays(t, 2)
	if got, want := quiet.take(), (requests{metadataPages: 1, named: 1}); got != want {
		t.Errorf("a broken watch of a quiet resource caused %+v, want %+v", got, want)
	}
}

// write is a revision of a logServer. One without a name is to another resource, and one without a value is a deletion.
type write struct{ name, value string }

// logServer serves a history that a test can rewrite. Its watches time out, and it runs on synctest's clock.
type logServer struct {
	fakeServer
	log    []write // the first is version 1
	oldest int     // the lowest version to watch from
}

func (l *logServer) Resource(schema.GroupVersionResource) dynamic.NamespaceableResourceInterface {
	return l
}

func (w write) at(version int) *unstructured.Unstructured {
	u := objectAt(uint64(version))
	u.SetName(w.name)
	u.Object["value"] = w.value
	return u
}

func (l *logServer) state() map[string]*unstructured.Unstructured {
	state := map[string]*unstructured.Unstructured{}
	for i, w := range l.log {
		state[w.name] = w.at(i + 1)
	}
	maps.DeleteFunc(state, func(_ string, u *unstructured.Unstructured) bool { return u.Object["value"] == "" })
	return state
}

func (l *logServer) List(_ context.Context, opts metav1.ListOptions) (*unstructured.UnstructuredList, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	list := &unstructured.UnstructuredList{}
	list.SetResourceVersion(strconv.Itoa(len(l.log)))
	for name, u := range l.state() {
		if opts.FieldSelector == "" || opts.FieldSelector == "metadata.name="+name {
			list.Items = append(list.Items, *u)
		}
	}
	return list, nil
}

func (l *logServer) Watch(_ context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	w := watch.NewRaceFreeFake()
	time.AfterFunc(time.Duration(*opts.TimeoutSeconds)*time.Second, w.Stop)
	from, _ := strconv.Atoi(opts.ResourceVersion)
	if from < l.oldest {
		w.Error(&apierrors.NewResourceExpired("too old").ErrStatus)
		return w, nil
	}
	for i := from; i < len(l.log); i++ {
		if next := l.log[i]; next.value != "" {
			w.Modify(next.at(i + 1))
		} else if next.name != "" {
			w.Delete(next.at(i + 1))
		}
	}
	w.Action(watch.Bookmark, objectAt(uint64(len(l.log))))
	return w, nil
}

// A real API server cannot be made to give a version to one write or another.
func TestARestoreIsNoticedWhenTheWatchTimesOut(t *testing.T) {
	a1, a2, b1, b2, c1, noB, other := write{"a", "1"}, write{"a", "2"}, write{"b", "1"}, write{"b", "2"}, write{"c", "1"}, write{"b", ""}, write{}
	for name, c := range map[string]struct{ before, after []write }{
		"nothing is restored":               {[]write{a2, other}, []write{a2, other, b2}},
		"the cluster is still behind":       {[]write{other, a2}, nil},
		"a write is lost":                   {[]write{a2}, []write{other, other}},
		"a write is lost, and others come":  {[]write{a2}, []write{other, c1}},
		"a creation is lost":                {[]write{c1}, []write{other, other}},
		"a deletion is lost":                {[]write{noB, other}, []write{other, other, other}},
		"a version has other content":       {[]write{a2}, []write{{"a", "3"}, other}},
		"a write takes a version passed":    {[]write{other, other}, []write{b2, other, other}},
		"a deletion takes a version passed": {[]write{other, other}, []write{noB, other, other}},
	} {
		for _, mode := range []string{"replayed", "audited", "sparse"} {
			t.Run(name+"/"+mode, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					snapshot := []write{other, a1, b1}
					server, opts := &logServer{log: slices.Concat(snapshot, c.before)}, cache.Options{}
					if mode != "replayed" {
						server.oldest = len(server.log)
					}
					if mode == "sparse" {
						opts.Sparse = &[]schema.GroupResource{configMaps.GroupResource()}
					}
					objects := cache.New(server, opts)
					defer objects.Close()
					store := objects.Acquire(configMaps)
					time.Sleep(time.Minute)
					defer rig.Must(store.Select(t.Context(), cache.Query{}))(t)()

					server.with(func() {
						server.log = slices.Concat(snapshot, c.after)
						server.oldest = min(server.oldest, len(server.log))
					})
					time.Sleep(10 * time.Minute)
					want := server.state()
					for name, u := range want {
						if got := store.Get(cache.Key{Name: name}); !got.Equal(rig.Must(cache.NewObject(u))(t)) {
							t.Errorf("the store lacks %v", u.Object)
						}
					}
					if store.Len() != len(want) || store.Version() > uint64(len(server.log)) {
						t.Errorf("%d objects at version %d, want %d", store.Len(), store.Version(), len(want))
					}
				})
			})
		}
	}
}
