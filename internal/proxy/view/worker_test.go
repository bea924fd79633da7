package view

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// stall makes a change to a pod, and returns while the filter is stuck in it.
func (r *rig) stall(name, text string) (resume func()) {
	r.filter.gate.Lock()
	r.filter.runs.Store(0)
	r.queue(pods, name, text)
	r.eventually("the filter runs", func() bool { return r.filter.runs.Load() > 0 })
	return r.filter.gate.Unlock
}

func (s *subscriber) has(name, value string) (has bool) {
	s.rig.locked(func() { has = s.received[name] == value })
	return has
}

func TestASlowFilterDelaysOnlyItsOwnResource(t *testing.T) {
	r, n1, _, _ := subscribeSites(t)
	other := r.subscribe("other", transport.Query{Resource: banners}, "")
	resume := r.stall("a", `data: {north: late}`)

	r.queue(banners, "b", `metadata: {labels: {value: prompt}}`)
	r.eventually("the banner has arrived", func() bool { return other.has("b", "prompt") })
	r.check(r.dial("another", transport.Query{Resource: banners}).outcome())
	if got := r.views.Results(); got < 2 {
		t.Errorf("%d results are counted meanwhile, want at least the pod's two", got)
	}
	resume()
	n1.want("a=late")
}

func TestAFilterSeesOneMomentOfTheCache(t *testing.T) {
	r := newSites(t)
	r.put(banners, "north", `metadata: {labels: {text: old, kind: x}}`)
	r.put(banners, "gone", `metadata: {labels: {kind: x}}`)
	r.subscribe("n1", allPods, "")
	w := r.views.subscriptions()[0].worker
	w.do(func() {
		r.queue(banners, "north", `metadata: {labels: {text: new}}`)
		r.queue(banners, "north", `metadata: {labels: {text: newer}}`)
		r.queue(banners, "added", `metadata: {labels: {kind: x}}`)
		r.views.Cache.Store(banners).Delete(cache.Key{Name: "gone"})

		kind := cache.LabelMatch{Key: "kind", Value: "x"}
		var listed []string
		for _, o := range w.snapshot.List(banners, cache.Query{Label: kind}) {
			listed = append(listed, o.Key().Name+"="+o.Labels()["text"])
		}
		names := w.snapshot.Names(banners, kind)
		got := fmt.Sprint(listed, len(names), names.HasAll("gone", "north"), w.snapshot.Get(banners, cache.Key{Name: "added"}) == nil)
		if want := "[gone= north=old] 2 true true"; got != want {
			t.Errorf("the snapshot has %s, want %s", got, want)
		}
	})
}

func TestUpdatesThatWaitForASlowFilterMerge(t *testing.T) {
	r := newSites(t)
	n1 := r.subscribe("n1", allPods, "")
	resume := r.stall("first", `data: {north: x}`)
	for i := range 100 {
		r.queue(pods, "a", fmt.Sprintf(`data: {north: v%d}`, i))
	}
	resume()
	n1.want("a=v99 first=x")
	r.wantRuns(2)
}

func TestANodeThatMovesGetsNothingOfItsFormerCohort(t *testing.T) {
	r := newSites(t)
	r.filter.wait = make(chan struct{})
	r.put(pods, "follows", `data: {north: x}`)
	r.put(pods, "goes", `data: {north: x}`)
	n1, n2 := r.subscribe("n1", allPods, "follows=x goes=x"), r.subscribe("n2", allPods, "follows=x goes=x")
	r.locked(func() { n1.history = nil })

	r.views.subscriptions()[0].worker.do(func() {
		r.queue(filter.Nodes(), "n1", `metadata: {labels: {site: south}}`)
		r.queue(pods, "follows", `data: {south: z}`)
		r.queue(pods, "goes", `data: {north: peers}`)
		r.views.Cache.Store(pods).Delete(cache.Key{Name: "goes"})
		r.queue(pods, "web", `data: {north: peers, south: peers}`)
		r.queue(pods, "slow", `data: {north: wait}`)
	})
	r.eventually("the node that stays has the changes", func() bool { return n2.has("web", "peers:n2") })
	r.check(r.server.Session("n1").Confirm(t.Context()))
	close(r.filter.wait)
	n1.await()
	r.locked(func() {
		if got, want := slices.Sorted(slices.Values(n1.history)), []string{"follows=z", "goes=deleted", "web=peers:n1+s1"}; !slices.Equal(got, want) {
			t.Errorf("n1 received %q, want %q", got, want)
		}
	})
}

func TestALiveResponseFollowsAMoveDuringItsFilters(t *testing.T) {
	r := newSites(t)
	pod, outcome := r.object("web", `data: {north: peers, south: peers}`), make(chan filter.Outcome)
	r.filter.gate.Lock()
	go func() { outcome <- r.views.Filter("n1", filter.Request{Resource: pods, Object: pod}) }()
	r.eventually("the filter runs", func() bool { return r.filter.runs.Load() > 0 })
	r.label("n1", "south")
	r.filter.gate.Unlock()
	if got, want := (<-outcome).Object.GetLabels()["value"], "peers:n1+s1"; got != want {
		t.Errorf("n1 gets %q, want %q", got, want)
	}
}

func TestAViewOutlivesItsLinkForAWhile(t *testing.T) {
	r := newSites(t)
	r.views.Linger = time.Hour
	r.put(pods, "a", `data: {north: up}`)
	leave := func(s *subscriber) {
		s.stop()
		r.eventually("the node has left", func() bool { return len(r.views.subscriptions()) == 0 })
		r.views.Collect()
	}
	leave(r.subscribe("n1", allPods, "a=up"))
	r.wantRuns(1)
	back := r.subscribe("n1", transport.Query{Resource: pods, LabelSelector: "value"}, "a=up")
	r.wantRuns(0)
	r.wantCohorts(2)

	leave(back)
	r.wantCohorts(1) // only those of a node's last connection stay
}

// After any run of changes, in batches of any size, each node has what a plain run of the chain gives it.
// On the way, it is never given peers among which it is missing.
func TestViewsAgreeWithTheChain(t *testing.T) {
	seed := rand.Uint64()
	random := rand.New(rand.NewPCG(seed, 0))
	pick := func(options ...string) string { return options[random.IntN(len(options))] }
	r := newSites(t)
	r.views.Linger = time.Hour
	queries := map[string]transport.Query{"n1": allPods, "n2": allPods, "s1": allPods, "s2": {Resource: pods, LabelSelector: "value!=x"}}
	subscribers := map[string]*subscriber{}
	for node, q := range queries {
		subscribers[node] = r.subscribe(node, q, "")
	}
	entry := func() string { return pick(`""`, "x", "z", "name", "banner", "peers") }
	change := func() {
		switch pod := pick("a", "b", "c"); random.IntN(7) {
		case 0:
			r.queue(pods, pod, "data: {everywhere: "+pick("x", "z")+"}")
		case 1, 2, 3:
			r.queue(pods, pod, fmt.Sprintf("data: {north: %s, south: %s}", entry(), entry()))
		case 4:
			r.views.Cache.Store(pods).Delete(cache.Key{Name: pod})
		case 5:
			r.queue(banners, pick("north", "south"), "metadata: {labels: {text: "+pick("x", "z")+"}}")
		default:
			r.queue(filter.Nodes(), pick("n1", "n2", "s1", "s2"), "metadata: {labels: {site: "+pick("north", "south")+"}}")
		}
	}
	w := r.views.subscriptions()[0].worker
	for round := range 400 {
		w.do(func() {
			for range 1 + random.IntN(6) {
				change()
			}
		})
		switch node := pick("n1", "n2", "s1", "s2"); random.IntN(16) {
		case 0:
			r.reload(pick("", "new-"))
		case 1, 2:
			r.views.Collect()
		case 3:
			subscribers[node].stop()
			subscribers[node] = r.dial(node, queries[node])
			r.check(subscribers[node].outcome())
		}
		for node, s := range subscribers {
			want := map[string]string{}
			for _, o := range w.store.List(cache.Query{}) {
				outcome := r.views.Filter(node, filter.Request{Resource: pods, Object: r.views.Cache.Decode(o)})
				if outcome.Object == nil {
					continue
				}
				if value := cow.String(outcome.Object.Object, "metadata", "labels", "value"); node != "s2" || value != "x" {
					want[o.Key().Name] = value
				}
			}
			s.await()
			var got map[string]string
			var history []string
			r.locked(func() { got, history, s.history = maps.Clone(s.received), s.history, nil })
			if slices.ContainsFunc(history, func(item string) bool { return strings.Contains(item, "peers:") && !strings.Contains(item, node) }) {
				t.Fatalf("seed %d, round %d: %s received %q", seed, round, node, history)
			}
			maps.DeleteFunc(got, func(_, value string) bool { return value == "deleted" })
			if !maps.Equal(got, want) {
				t.Fatalf("seed %d, round %d: %s has %v, want %v", seed, round, node, got, want)
			}
		}
	}
}
