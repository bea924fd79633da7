package cache_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"pgregory.net/rapid"

	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/test/rig"
)

var configMaps = corev1.SchemeGroupVersion.WithResource("configmaps")

func TestIndexesAgreeWithAPlainMap(t *testing.T) {
	word := rapid.SampledFrom([]string{"a", "b"})
	optional := rapid.SampledFrom([]string{"", "a", "b"})
	rapid.Check(t, func(t *rapid.T) {
		store := cache.New(nil, cache.Options{}).Acquire(configMaps)
		type facts struct{ node, label string }
		model := map[cache.Key]facts{}
		for range 30 {
			key, f := cache.Key{Namespace: word.Draw(t, "namespace"), Name: word.Draw(t, "name")}, facts{optional.Draw(t, "node"), optional.Draw(t, "label")}
			if rapid.Bool().Draw(t, "delete") {
				store.Delete(key)
				delete(model, key)
			} else {
				u := &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{"nodeName": f.node}}}
				u.SetNamespace(key.Namespace)
				u.SetName(key.Name)
				if f.label != "" {
					u.SetLabels(map[string]string{"k": f.label})
				}
				if err := store.Put(u); err != nil {
					t.Fatal(err)
				}
				model[key] = f
			}

			q := cache.Query{Namespace: optional.Draw(t, "in"), Name: optional.Draw(t, "named"), NodeName: optional.Draw(t, "on")}
			value := optional.Draw(t, "labelled")
			match := cache.LabelMatch{Key: "k", Value: value, Absent: value == ""}
			if rapid.Bool().Draw(t, "by label") {
				q.Label = match
			}
			var want, got []string
			names := sets.New[string]()
			for key, f := range model {
				if f.label == value {
					names.Insert(key.Name)
				}
				if slices.Contains([]string{"", key.Namespace}, q.Namespace) && slices.Contains([]string{"", key.Name}, q.Name) &&
					slices.Contains([]string{"", f.node}, q.NodeName) && (q.Label.Key == "" || f.label == value) {
					want = append(want, key.String())
				}
			}
			for _, o := range store.List(q) {
				got = append(got, o.Key().String())
			}
			if slices.Sort(want); !slices.Equal(got, want) || !store.Names(match).Equal(names) {
				t.Fatalf("%+v gave %v and %v, want %v and %v", q, got, store.Names(match), want, names)
			}
		}
	})
}

func TestInformers(t *testing.T) {
	cluster, ctx := rig.NewCluster(t, rig.ClusterOptions{}), t.Context()
	c := cache.New(cluster.Dynamic, cache.Options{Linger: 10 * time.Millisecond})
	t.Cleanup(c.Close)
	put := func(name, value string) {
		rig.Check(t, cluster.ApplyObjects(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, Labels: map[string]string{"value": value}}}))
	}
	var mu sync.Mutex
	told := map[string]string{}
	c.Listen(func(change cache.Change) {
		mu.Lock()
		defer mu.Unlock()
		if change.New == nil {
			delete(told, change.Key().Name)
		} else if value := change.New.Labels()["value"]; value != "" {
			told[change.Key().Name] = value
		}
	})
	await := func(want string) {
		t.Helper()
		rig.Eventually(t, func() error {
			mu.Lock()
			defer mu.Unlock()
			if got := fmt.Sprint(told); got != want {
				return fmt.Errorf("listeners were told %s, want %s", got, want)
			}
			return nil
		})
	}

	put("a", "1")
	store := c.Acquire(configMaps)
	rig.Check(t, store.WaitSynced(ctx))
	await("map[a:1]")

	t.Run("a restored etcd takes the store back", func(t *testing.T) {
		snapshot := rig.Must(cluster.Snapshot(ctx))(t)
		put("a", "2")
		put("b", "1")
		await("map[a:2 b:1]")
		rig.Check(t, cluster.Restore(ctx, snapshot))
		await("map[a:1]")
	})

	t.Run("catching up does not wait for a version that never comes", func(t *testing.T) {
		ctx, cancel := context.WithTimeout(ctx, rig.Patience)
		defer cancel()
		rig.Check(t, store.CatchUp(ctx, store.Version()+1e9))
	})

	t.Run("a watch resumes", func(t *testing.T) { testResuming(t, cluster) })
	t.Run("a sparse store", func(t *testing.T) { testSparse(t, cluster) })

	t.Run("a missing resource is empty until it appears", func(t *testing.T) {
		widgets := c.Acquire(schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "widgets"})
		defer widgets.Release()
		rig.Check(t, widgets.WaitSynced(ctx))
		if widgets.Installed() || widgets.Len() != 0 {
			t.Fatal("it counts as installed")
		}
		rig.Check(t, cluster.Apply(ctx, `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: widgets, kind: Widget}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
---
{apiVersion: example.com/v1, kind: Widget, metadata: {name: w, labels: {value: "1"}}}
`))
		await("map[a:1 w:1]")
		rig.Eventually(t, func() error {
			if !widgets.Installed() || widgets.Kind() != "Widget" {
				return fmt.Errorf("installed: %t, kind: %q", widgets.Installed(), widgets.Kind())
			}
			return nil
		})
	})

	t.Run("an informer ends after its last user", func(t *testing.T) {
		if second := c.Acquire(configMaps); second != store {
			t.Fatal("a second user got a second informer")
		}
		store.Release()
		store.Release()
		rig.Eventually(t, func() error {
			if n := len(c.Stores()); n > 0 {
				return fmt.Errorf("%d stores are left", n)
			}
			return nil
		})
	})
}
