package filter_test

import (
	"fmt"
	"runtime"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/filtertest"
)

// workload is a fleet with groups of two nodes, of which one subscribes.
type workload struct {
	*fleet
	groups int
	slices [][]backend // of the Service web
}

func nodeOf(group, member int) string { return fmt.Sprintf("node-%d-%d", group, member) }

func newWorkload(t filtertest.T, groups int) *workload {
	w := &workload{fleet: newFleet(t, endpointSlices, stripStep(t, ""), topologyStep(t, "")), groups: groups}
	for group := range groups {
		w.register(group, 0)
		w.register(group, 1)
	}
	return w
}

func (w *workload) register(group, member int) {
	w.put(filter.Nodes(), object("", nodeOf(group, member), map[string]string{groupLabel: fmt.Sprint("g", group)}))
}

func (w *workload) joinAll() {
	w.settle()
	for group := range w.groups {
		w.join(nodeOf(group, 0))
	}
}

func byGroup() map[string]string { return map[string]string{groupAnnotation: "range-nodegroup"} }

func withFallback() map[string]string {
	return map[string]string{groupAnnotation: "range-nodegroup", fallbackAnnotation: "cluster"}
}

// deploy makes the Service web, with slices of 100 endpoints, each in the group that its number gives.
func (w *workload) deploy(annotations map[string]string, slices int, groupOf func(number int) int) *workload {
	w.put(services, serviceOf("web", annotations))
	w.slices = make([][]backend, slices)
	for number := range 100 * slices {
		w.slices[number/100] = append(w.slices[number/100], backend{number: number, node: nodeOf(groupOf(number), 1), ready: true})
	}
	for i := range slices {
		w.putSlice(i)
	}
	w.joinAll()
	return w
}

func (w *workload) putSlice(i int) {
	w.put(endpointSlices, sliceOf("web", fmt.Sprint("web-", i), w.slices[i]))
}

func (w *workload) flip(slice, endpoint int) {
	w.slices[slice][endpoint].ready = !w.slices[slice][endpoint].ready
	w.putSlice(slice)
}

// deployMany makes Services with a slice of 10 endpoints each. One in ten is scoped.
func (w *workload) deployMany(count int) {
	for i := range count {
		name := fmt.Sprint("service-", i)
		var annotations map[string]string
		if i%10 == 0 {
			annotations = byGroup()
		}
		var backends []backend
		for j := range 10 {
			backends = append(backends, backend{number: j, node: nodeOf((i+j)%w.groups, 1), ready: true})
		}
		w.put(services, serviceOf(name, annotations))
		w.put(endpointSlices, sliceOf(name, name, backends))
	}
	w.settle()
}

func (w *workload) expect(t *testing.T, what string, want cost) {
	t.Helper()
	if got := w.settle(); got != want {
		t.Errorf("%s costs %+v, want %+v", what, got, want)
	}
}

func TestAChangedEndpointCostsOneRun(t *testing.T) {
	for _, groups := range []int{50, 500} {
		w := newWorkload(t, groups).deploy(byGroup(), 1, func(number int) int { return number % (groups - 1) })
		for _, endpoint := range []int{3, 40, 3, 98} {
			w.flip(0, endpoint)
			w.expect(t, "a flip", cost{1, 1, 1})
		}
		w.slices[0] = append(w.slices[0], backend{number: 100, node: nodeOf(groups-1, 1), ready: true})
		w.putSlice(0)
		w.expect(t, "a group's first endpoint", cost{1, 1, 1})
		w.slices[0] = w.slices[0][:100]
		w.putSlice(0)
		w.expect(t, "the loss of its last", cost{1, 1, 1})
		w.putSlice(0)
		w.expect(t, "a change of bookkeeping", cost{})
		w.check()
	}
}

func TestAChangedEndpointConcernsOneHost(t *testing.T) {
	w := newWorkload(t, 20).deploy(map[string]string{keysAnnotation: "kubernetes.io/hostname"}, 1, func(number int) int { return number % 20 })
	for group := range w.groups {
		w.join(nodeOf(group, 1))
	}
	w.flip(0, 7)
	w.expect(t, "a flip", cost{1, 1, 1})
	w.check()
}

func TestGroupsThatFallBackShareOneRun(t *testing.T) {
	for layout, groupOf := range map[string]func(int) int{
		"spread":   func(number int) int { return number % 10 },
		"together": func(number int) int { return number / 50 },
	} {
		w := newWorkload(t, 20).deploy(withFallback(), 5, groupOf)
		for _, slice := range []int{0, 3, 0} {
			w.flip(slice, 5)
			// The endpoint's own group, and the ten that have none.
			w.expect(t, layout+": a flip", cost{2, 2, 11})
		}
		w.check()
	}
}

func TestResultsFollowTheGroupsWithEndpoints(t *testing.T) {
	const count, scoped = 100, 10
	w := newWorkload(t, 200)
	w.deployMany(count)
	w.joinAll()
	if got, want := w.shared.Len(), count-scoped+scoped*11; got != want || w.cost.Runs != want {
		t.Errorf("%d results after %d runs, want %d of each", got, w.cost.Runs, want)
	}

	w.register(0, 2)
	w.register(200, 0)
	w.expect(t, "the registration of a node", cost{})
	w.join(nodeOf(200, 0))
	if want := (cost{Lookups: count}); w.cost != want {
		t.Errorf("a new group's first sync costs %+v, want %+v", w.cost, want)
	}

	w.put(filter.Nodes(), object("", nodeOf(0, 1), map[string]string{groupLabel: "g200"}))
	w.expect(t, "moving the node of one scoped endpoint", cost{Lookups: 2})
	w.check()
}

func TestNoLookupGoesBackInVersion(t *testing.T) {
	w := newWorkload(t, 3).deploy(byGroup(), 1, func(number int) int { return min(number, 1) })
	w.slices[0] = w.slices[0][1:]
	w.putSlice(0)
	w.settle()
	// The first group now shares the result of the third, which the change did not concern.
	got := w.members[nodeOf(0, 0)].copies[cache.Key{Namespace: "shop", Name: "web-0"}]
	if got.Version() != uint64(w.version) {
		t.Errorf("got version %d, want %d", got.Version(), w.version)
	}
}

// benchmarkFlips times Advance, the tests of every group, the runs and the encodings.
func benchmarkFlips(b *testing.B, w *workload) {
	var members []*member
	for _, m := range w.members {
		members = append(members, m)
	}
	w.cost = cost{}
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		b.StopTimer()
		w.flip(i/2%len(w.slices), i/2%100)
		c := w.batch[0]
		w.batch = w.batch[:0]
		b.StartTimer()
		stale, concerns := w.shared.Advance(c)
		for _, m := range members {
			if concerns == nil || concerns(m.target) {
				w.lookUp(m, c.Key())
			}
			if stale.Affects(m.target) {
				for _, o := range stale.Objects {
					w.lookUp(m, o.Object.Key())
				}
			}
		}
	}
	b.ReportMetric(float64(w.cost.Runs)/float64(b.N), "runs/op")
}

func BenchmarkFlip(b *testing.B) {
	for _, groups := range []int{50, 500, 3000} {
		b.Run(fmt.Sprint(groups, "-groups"), func(b *testing.B) {
			benchmarkFlips(b, newWorkload(b, groups).deploy(byGroup(), 1, func(number int) int { return number % groups }))
		})
	}
}

func BenchmarkLargeService(b *testing.B) {
	for _, tt := range []struct {
		name        string
		annotations map[string]string
	}{{"scoped", byGroup()}, {"fallback", withFallback()}} {
		b.Run(tt.name, func(b *testing.B) {
			benchmarkFlips(b, newWorkload(b, 100).deploy(tt.annotations, 50, func(number int) int { return number % 50 }))
		})
	}
}

// BenchmarkManyServices times a group's first sync once every group has had one. It
// reports the heap that Shared takes, apart from encodings and decoded objects.
func BenchmarkManyServices(b *testing.B) {
	const count = 10000
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	for _, groups := range []int{50, 3000} {
		b.Run(fmt.Sprint(groups, "-groups"), func(b *testing.B) {
			w := newWorkload(b, groups)
			w.deployMany(count)
			var sum uint64
			w.shared = filter.NewShared(w.chain, w.cache, func(_ schema.GroupVersionResource, source *cache.Object, _ filter.Outcome) (*cache.Object, uint64) {
				sum++
				return source, sum
			})
			sources := w.cache.Store(endpointSlices).List(cache.Query{})
			sync := func(group int) {
				target := w.target(nodeOf(group, 0))
				for _, source := range sources {
					w.shared.Lookup(endpointSlices, source, target, 1)
				}
			}
			for group := range groups {
				sync(group)
			}
			for i := 0; b.Loop(); i++ {
				sync(i % groups)
			}
			w.shared.Sweep() // lets the decoded objects go
			results, with := w.shared.Len(), heap()
			w.shared = nil
			b.ReportMetric(float64(results), "results")
			b.ReportMetric((with-heap())/count, "heap-B/slice")
			runtime.KeepAlive(w)
		})
	}
}
