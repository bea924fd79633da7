package filter_test

import (
	"fmt"
	"maps"
	"runtime"
	"slices"
	"testing"
	"weak"

	"github.com/cespare/xxhash/v2"
	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"pgregory.net/rapid"

	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

var (
	things  = schema.GroupVersionResource{Version: "v1", Resource: "things"}
	sources = schema.GroupVersionResource{Version: "v1", Resource: "sources"}
)

// funcFilter applies to things and may read sources.
type funcFilter func(*unstructured.Unstructured, *filter.Reader) (filter.Result, error)

func (funcFilter) Spec() filter.Spec {
	return filter.Spec{Resources: []schema.GroupResource{things.GroupResource()}, Reads: []schema.GroupVersionResource{sources}}
}

func (f funcFilter) Apply(u *unstructured.Unstructured, r *filter.Reader) (filter.Result, error) {
	return f(u, r)
}

// noting returns a step that writes what read returns into the field of its name.
func noting(name string, read func(*filter.Reader) any) filter.Step {
	return filter.Step{Name: name, Filter: funcFilter(func(u *unstructured.Unstructured, r *filter.Reader) (filter.Result, error) {
		return filter.Replace(cow.Object(cow.Set(u.Object, fmt.Sprint(read(r)), name))), nil
	})}
}

func object(namespace, name string, labels map[string]string) *unstructured.Unstructured {
	u := &unstructured.Unstructured{}
	u.SetNamespace(namespace)
	u.SetName(name)
	u.SetLabels(labels)
	return u
}

type failer interface{ Fatal(...any) }

// world is a cache without a cluster, and a chain that counts its runs.
type world struct {
	t      failer
	cache  *cache.Cache
	chain  *filter.Chain
	shared *filter.Shared[filter.Outcome]
	runs   map[string]int
	reused map[string]int
	stale  filter.Stale
}

func newWorld(t failer, steps ...filter.Step) *world {
	w := &world{t: t, cache: cache.New(nil, cache.Options{}), runs: map[string]int{}, reused: map[string]int{}}
	var err error
	if w.chain, err = filter.NewChain(steps, func(o filter.Observation) {
		if w.reused[o.Step] += o.Reused; o.Reused == 0 {
			w.runs[o.Step]++
		}
	}); err != nil {
		t.Fatal(err)
	}
	for _, resource := range []schema.GroupVersionResource{things, sources, filter.Nodes()} {
		w.cache.Acquire(resource)
	}
	w.shared = filter.NewShared(w.chain, w.cache, func(_ schema.GroupVersionResource, _ *cache.Object, o filter.Outcome) (filter.Outcome, uint64) {
		return o, xxhash.Sum64String(fmt.Sprint(o.Object, o.Held, o.Errors))
	})
	w.cache.Listen(func(c cache.Change) { w.stale = w.shared.Invalidate(c) })
	return w
}

func (w *world) put(resource schema.GroupVersionResource, u *unstructured.Unstructured) {
	w.stale = filter.Stale{}
	if err := w.cache.Store(resource).Put(u); err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) target(node string) *filter.Target {
	return filter.NewTarget(node, w.cache.Store(filter.Nodes()).Get(cache.Key{Name: node}))
}

func (w *world) get(thing, node string) filter.Outcome {
	return w.shared.Get(things, w.cache.Store(things).Get(cache.Key{Namespace: "ns", Name: thing}), w.target(node))
}

func (w *world) request(u *unstructured.Unstructured, node string) filter.Request {
	return filter.Request{Cache: w.cache, Resource: things, Object: u, Target: w.target(node)}
}

func label(key string) func(*filter.Reader) any {
	return func(r *filter.Reader) any { value, _ := r.Node().Label(key); return value }
}

func TestEachStepRunsOncePerDistinctAnswer(t *testing.T) {
	keeping := func(key string) filter.Step {
		return filter.Step{Name: key, Filter: funcFilter(func(_ *unstructured.Unstructured, r *filter.Reader) (filter.Result, error) {
			r.Node().Label(key)
			return filter.Keep(), nil
		})}
	}
	w := newWorld(t, noting("constant", func(*filter.Reader) any { return 1 }), keeping("a"), keeping("b"))
	w.put(things, object("ns", "x", nil))
	for i := range 60 {
		node := fmt.Sprint("n", i)
		w.put(filter.Nodes(), object("", node, map[string]string{"a": fmt.Sprint(i % 3), "b": fmt.Sprint(i % 5), "own": node}))
		w.get("x", node)
	}
	w.shared.Report()
	if diff := cmp.Diff(map[string]int{"constant": 1, "a": 3, "b": 5}, w.runs); diff != "" {
		t.Errorf("runs: %s", diff)
	}
	if diff := cmp.Diff(map[string]int{"constant": 59, "a": 57, "b": 55}, w.reused); diff != "" {
		t.Errorf("reuses: %s", diff)
	}
	if got := w.shared.Len(); got != 15 {
		t.Errorf("%d results are kept, want 15", got)
	}
}

func TestEqualResultsAreKeptOnce(t *testing.T) {
	w := newWorld(t, noting("north", func(r *filter.Reader) any { site, _ := r.Node().Label("site"); return site == "north" }))
	w.put(things, object("ns", "x", nil))
	for _, site := range []string{"south", "north", "west"} {
		w.put(filter.Nodes(), object("", site, map[string]string{"site": site}))
	}
	south, north, west := w.get("x", "south").Object, w.get("x", "north").Object, w.get("x", "west").Object
	if south != west || south.Object["north"] != "false" || north.Object["north"] != "true" {
		t.Errorf("south has %p, %[1]v, west %p, %[2]v and north %v", south, west, north)
	}
}

// Small objects with a result for each of many groups must not slip past the
// bound on decoded objects.
func TestDecodedResultsAreBounded(t *testing.T) {
	const objects, groups = 200, 200
	var made []weak.Pointer[unstructured.Unstructured]
	w := newWorld(t, filter.Step{Name: "site", Filter: funcFilter(func(u *unstructured.Unstructured, r *filter.Reader) (filter.Result, error) {
		r.Node().Name()
		changed := cow.Object(u.Object)
		made = append(made, weak.Make(changed))
		return filter.Replace(changed), nil
	})})
	for i := range objects {
		w.put(things, object("ns", fmt.Sprint(i), nil))
		for group := range groups {
			w.get(fmt.Sprint(i), fmt.Sprint(group))
		}
	}
	runtime.GC()
	if alive := len(slices.DeleteFunc(made, func(p weak.Pointer[unstructured.Unstructured]) bool { return p.Value() == nil })); alive > objects*groups/2 {
		t.Errorf("%d of %d decoded results are still kept", alive, objects*groups)
	}
	if got := w.shared.Len(); got != objects*groups {
		t.Errorf("%d results are kept, want %d", got, objects*groups)
	}
}

func TestOnlyWhatWasReadOutdates(t *testing.T) {
	w := newWorld(t, noting("peers", func(r *filter.Reader) any {
		group, _ := r.Node().Label("group")
		mode, _ := r.Object(sources, "ns", "s").Label("mode")
		return fmt.Sprint(mode, sets.List(r.NodesLabelled("group", group)))
	}))
	w.put(things, object("ns", "x", nil))
	for node, group := range map[string]string{"a1": "a", "b1": "b"} {
		w.put(filter.Nodes(), object("", node, map[string]string{"group": group}))
	}
	for _, step := range []struct {
		why      string
		resource schema.GroupVersionResource
		object   *unstructured.Unstructured
		affected []string
	}{
		{"a heartbeat", filter.Nodes(), object("", "a1", map[string]string{"group": "a", "other": "1"}), nil},
		{"a node joins a group", filter.Nodes(), object("", "a2", map[string]string{"group": "a"}), []string{"a1"}},
		{"a node joins another group", filter.Nodes(), object("", "c1", map[string]string{"group": "c"}), nil},
		{"a missed object appears without the label", sources, object("ns", "s", nil), nil},
		{"it gets the label", sources, object("ns", "s", map[string]string{"mode": "1"}), []string{"a1", "b1"}},
		{"it gets another", sources, object("ns", "s", map[string]string{"mode": "1", "other": "1"}), nil},
	} {
		w.get("x", "a1")
		w.get("x", "b1")
		w.put(step.resource, step.object)
		var affected []string
		for _, node := range []string{"a1", "b1"} {
			if w.stale.Affects(w.target(node)) {
				affected = append(affected, node)
			}
		}
		if !slices.Equal(affected, step.affected) {
			t.Errorf("%s: it affects %v, want %v", step.why, affected, step.affected)
		}
	}
}

func TestSweepKeepsWhatIsInUse(t *testing.T) {
	w := newWorld(t, noting("name", func(r *filter.Reader) any { return fmt.Sprint(r.Node().Name(), r.Object(sources, "ns", "s").Exists()) }))
	w.put(things, object("ns", "x", nil))
	w.get("x", "gone")
	w.get("x", "stays")
	w.shared.Mark()
	w.get("x", "stays")
	w.shared.Sweep()
	if w.shared.Len() != 1 || w.runs["name"] != 2 {
		t.Fatalf("%d results after %d runs, want 1 after 2", w.shared.Len(), w.runs["name"])
	}
	if w.put(sources, object("ns", "s", nil)); !w.stale.Affects(w.target("stays")) || w.stale.Affects(w.target("gone")) {
		t.Error("the kept result, and it alone, must still follow what it read")
	}
}

// A subscriber that looks again only when it is told to must always hold what a
// fresh run gives.
func TestSharedEqualsFreshRuns(t *testing.T) {
	selected := noting("annotation", func(r *filter.Reader) any { v, _ := r.Object(sources, "ns", "s0").Annotation("k"); return v })
	selected.NodeSelector = labels.SelectorFromSet(labels.Set{"k": "1"})
	steps := []filter.Step{
		noting("label", label("k")),
		selected,
		noting("branch", func(r *filter.Reader) any {
			switch mode, _ := r.Object(sources, "ns", "s1").Label("k"); mode {
			case "0":
				name, _ := r.Node().Among("n0", "n1")
				return name
			case "1":
				return []any{r.ListLabelled(sources, "ns", "j", "1"), len(r.List(sources, ""))}
			default:
				if group, ok := r.Node().Label("j"); ok {
					return sets.List(r.NodesLabelled("j", group))
				}
				return []any{sets.List(r.NodesWithout("j")), r.Node().Exists(), r.Object(sources, "ns", "s2").Get()}
			}
		}),
	}
	nodes := []string{"n0", "n1", "n2", "n3"}
	pairs := rapid.MapOf(rapid.SampledFrom([]string{"j", "k"}), rapid.SampledFrom([]string{"0", "1"}))

	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t, steps...)
		w.put(things, object("ns", "x", nil))
		held := map[string]filter.Outcome{}
		for _, node := range nodes {
			held[node] = w.get("x", node)
		}
		for range 40 {
			resource, key := sources, cache.Key{Namespace: "ns", Name: rapid.SampledFrom([]string{"s0", "s1", "s2"}).Draw(t, "source")}
			if rapid.Bool().Draw(t, "of a node") {
				resource, key = filter.Nodes(), cache.Key{Name: rapid.SampledFrom(nodes).Draw(t, "node")}
			}
			before := w.target(key.Name)
			if w.stale = (filter.Stale{}); rapid.IntRange(0, 4).Draw(t, "delete") == 0 {
				w.cache.Store(resource).Delete(key)
			} else {
				u := object(key.Namespace, key.Name, pairs.Draw(t, "labels"))
				u.SetAnnotations(pairs.Draw(t, "annotations"))
				w.put(resource, u)
			}
			for _, node := range slices.Sorted(maps.Keys(held)) {
				if w.stale.Affects(w.target(node)) || node == key.Name && w.chain.Distinguishes(before, w.target(node)) {
					held[node] = w.get("x", node)
				}
				if diff := cmp.Diff(w.chain.Run(w.request(object("ns", "x", nil), node)).Object, held[node].Object); diff != "" {
					t.Fatalf("%s holds a stale result: %s", node, diff)
				}
			}
		}
	})
}
