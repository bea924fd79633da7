package filter_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/filtertest"
)

// modes is the table of the label mode of each source, by its name. It fails on the mode "bad".
type modes struct{}

func (modes) String() string { return "modes" }

func (modes) Rows(r *filter.Reader) map[string]string {
	rows := map[string]string{}
	for _, source := range r.List(sources, "ns") {
		rows[source.GetName()] = source.GetLabels()["mode"]
		if rows[source.GetName()] == "bad" {
			panic("a bad mode")
		}
	}
	r.RowKey("gateway", "rack")
	return rows
}

func modeOfSite(r *filter.Reader) any { row, _ := r.Node().Row("site", modes{}); return row }

// affected lists those of nodes that the last change affects.
func (w *world) affected(nodes ...string) string {
	return strings.Join(slices.DeleteFunc(nodes, func(node string) bool { return !w.stale.Affects(w.target(node)) }), " ")
}

func newSites(t *testing.T, read func(*filter.Reader) any) *world {
	w := newWorld(t, noting("mode", read))
	w.put(things, object("ns", "x", nil))
	for _, site := range []string{"a", "b", "c"} {
		w.put(filter.Nodes(), object("", site, map[string]string{"site": site}))
	}
	return w
}

func TestTablesOutdateOnlyWhatDiffers(t *testing.T) {
	whole := func(r *filter.Reader) any { return r.Table(modes{})["a"] }
	for _, tt := range []struct {
		name     string
		read     func(*filter.Reader) any
		affected string
		runs     int
	}{{"a row", modeOfSite, "a", 2}, {"the whole table", whole, "a b c", 2}} {
		w := newSites(t, tt.read)
		w.put(sources, object("ns", "b", map[string]string{"mode": "1"}))
		for _, node := range []string{"a", "b", "c"} {
			w.get("x", node)
		}
		w.put(sources, object("ns", "b", map[string]string{"mode": "1", "other": "1"}))
		if len(w.stale.Objects) > 0 {
			t.Errorf("%s: a change that leaves the rows alone outdates %v", tt.name, w.stale.Objects)
		}
		w.put(sources, object("ns", "a", map[string]string{"mode": "1"}))
		if got := w.affected("a", "b", "c"); got != tt.affected || len(w.stale.Objects) != 1 {
			t.Errorf("%s: a new row affects %q in %d objects, want %q in 1", tt.name, got, len(w.stale.Objects), tt.affected)
		}
		if got := w.get("x", "a").Object.Object["mode"]; got != "1" || w.runs["mode"] != tt.runs {
			t.Errorf("%s: got %q after %d runs, want 1 after %d", tt.name, got, w.runs["mode"], tt.runs)
		}
	}
}

func TestATableFailsItsReadersUntilItsCauseGoes(t *testing.T) {
	w := newSites(t, modeOfSite)
	w.get("x", "c")
	for _, mode := range []string{"bad", "1"} {
		w.put(sources, object("ns", "a", map[string]string{"mode": mode}))
		if w.affected("c") != "c" {
			t.Errorf("the mode %s does not affect a node without a row", mode)
		}
		if out := w.get("x", "c"); out.Held != (mode == "bad") {
			t.Errorf("with the mode %s, held is %t: %v", mode, out.Held, out.Errors)
		}
	}
	w.cache.Store(things).Delete(cache.Key{Namespace: "ns", Name: "x"})
	if got := w.shared.Tracked(); got != 0 {
		t.Errorf("%d things outlive the object", got)
	}
}

// nosy is a table that asks about the target node.
type nosy struct{ modes }

func (nosy) Rows(r *filter.Reader) map[string]string { return map[string]string{r.Node().Name(): "x"} }

func TestMisuseOfTablesIsAnError(t *testing.T) {
	for words, read := range map[string]func(*filter.Reader) any{
		"a Table read the target node": func(r *filter.Reader) any { return r.Table(nosy{}) },
		"empty key":                    func(r *filter.Reader) any { row, _ := r.Node().Row("", modes{}); return row },
		"only a Splitter":              func(r *filter.Reader) any { peers, _ := r.Node().Peers("site"); return peers },
	} {
		if out := newSites(t, read).get("x", "a"); !out.Held || !strings.Contains(fmt.Sprint(out.Errors), words) {
			t.Errorf("got the errors %v, want one with %q", out.Errors, words)
		}
	}
}

func TestWhatTablesReadIsProtected(t *testing.T) {
	w := newSites(t, modeOfSite)
	req := w.request(object("ns", "x", nil), "a")
	for _, unrecorded := range []bool{true, false} {
		req.Unrecorded = unrecorded
		w.chain.Run(req)
		for _, key := range []string{"site", "rack"} {
			if w.chain.ReadsNodeLabel(key) == unrecorded {
				t.Errorf("after a run with Unrecorded %t, the label %s is protected: %[1]t", unrecorded, key)
			}
		}
	}
}

func TestATableIsExplainedInOneLine(t *testing.T) {
	w := newWorkload(t, 101).deploy(withFallback(), 1, func(number int) int { return number })
	source := w.cache.Store(endpointSlices).List(cache.Query{})[0]
	out := w.chain.Run(filter.Request{
		Cache: w.cache, Resource: endpointSlices, Object: w.cache.Decode(source), Target: w.target(nodeOf(100, 0)), Explain: true,
	})
	want := `this node's label apps.kubeedge.io/belonging-to is "g100"
0 of the object's 100 nodes agree with it on that label
the group's best endpoint in the slices of shop/web, for this node: none
services shop/web: annotation openyurt.io/topologyKeys is not set
services shop/web: annotation apps.kubeedge.io/service-topology is "range-nodegroup"
services shop/web: annotation edgeproxy.io/topology-fallback is "cluster"`
	if diff := cmp.Diff(want, filtertest.Reads(out)); diff != "" {
		t.Error(diff)
	}
}

func TestStaleIsExactForManyResults(t *testing.T) {
	w := newWorld(t, noting("odd", func(r *filter.Reader) any {
		return len(r.Node().Name())%2 == 1 && r.Object(sources, "ns", "s").Exists()
	}))
	w.put(things, object("ns", "x", nil))
	for length := 1; length <= 40; length++ {
		w.get("x", strings.Repeat("n", length))
	}
	w.put(sources, object("ns", "s", nil))
	for length := 1; length <= 40; length++ {
		if got := w.stale.Affects(w.target(strings.Repeat("n", length))); got != (length%2 == 1) {
			t.Errorf("node %d is affected: %t", length, got)
		}
	}
}

// otherCache is a Snapshot of a cache that no longer changes.
type otherCache struct{ *cache.Cache }

func (c otherCache) Get(resource schema.GroupVersionResource, key cache.Key) *cache.Object {
	return c.Store(resource).Get(key)
}

func (c otherCache) List(resource schema.GroupVersionResource, q cache.Query) []*cache.Object {
	return c.Store(resource).List(q)
}

func (c otherCache) Names(resource schema.GroupVersionResource, label cache.LabelMatch) sets.Set[string] {
	return c.Store(resource).Names(label)
}

func TestFiltersAndTablesReadTheSnapshot(t *testing.T) {
	w := newSites(t, func(r *filter.Reader) any {
		return []any{modeOfSite(r), r.Object(sources, "ns", "a").Exists(), sets.List(r.NodesLabelled("site", "a"))}
	})
	past := newWorld(t)
	past.put(sources, object("ns", "a", map[string]string{"mode": "past"}))
	past.put(filter.Nodes(), object("", "former", map[string]string{"site": "a"}))
	w.shared.ReadFrom(otherCache{past.cache})
	if got, want := w.get("x", "a").Object.Object["mode"], "[past true [former]]"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
