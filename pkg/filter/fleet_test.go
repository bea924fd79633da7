package filter_test

import (
	"fmt"
	"maps"
	"slices"

	"github.com/cespare/xxhash/v2"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
	"edgeproxy.io/edgeproxy/pkg/filter/filtertest"
	"edgeproxy.io/edgeproxy/pkg/filter/strip"
	"edgeproxy.io/edgeproxy/pkg/filter/topology"
)

var (
	services       = schema.GroupVersionResource{Version: "v1", Resource: "services"}
	pods           = schema.GroupVersionResource{Version: "v1", Resource: "pods"}
	endpoints      = schema.GroupVersionResource{Version: "v1", Resource: "endpoints"}
	endpointSlices = schema.GroupVersionResource{Group: "discovery.k8s.io", Version: "v1", Resource: "endpointslices"}
)

const (
	groupLabel         = "apps.kubeedge.io/belonging-to"
	poolLabel          = "apps.openyurt.io/nodepool"
	groupAnnotation    = "apps.kubeedge.io/service-topology"
	keysAnnotation     = "openyurt.io/topologyKeys"
	fallbackAnnotation = "edgeproxy.io/topology-fallback"
)

func stripStep(t filtertest.T, options string) filter.Step {
	return filter.Step{Name: "strip", Filter: filtertest.Build(t, strip.Type(), options)}
}

func topologyStep(t filtertest.T, options string) filter.Step {
	return filter.Step{Name: "topology", Filter: filtertest.Build(t, topology.Type(), options)}
}

// fleet keeps some nodes' copies of one resource as the proxy does: it takes changes
// in batches, and looks a result up only where Advance says so.
type fleet struct {
	t        filtertest.T
	resource schema.GroupVersionResource
	cache    *cache.Cache
	chain    *filter.Chain
	shared   *filter.Shared[*cache.Object]

	version int
	batch   []cache.Change
	members map[string]*member
	cost    cost
}

type member struct {
	target *filter.Target
	copies map[cache.Key]*cache.Object
}

// cost is the work that a fleet has caused.
type cost struct{ Runs, Encodings, Lookups int }

func newFleet(t filtertest.T, resource schema.GroupVersionResource, steps ...filter.Step) *fleet {
	f := &fleet{t: t, resource: resource, cache: cache.New(nil, cache.Options{}), members: map[string]*member{}}
	var err error
	f.chain, err = filter.NewChain(steps, func(o filter.Observation) {
		if o.Step == "topology" && o.Reused == 0 {
			f.cost.Runs++
		}
	})
	if err != nil {
		t.Fatalf("%v", err)
	}
	for _, resource := range append(f.chain.Reads(), endpoints) {
		f.cache.Acquire(resource)
	}
	f.shared = filter.NewShared(f.chain, f.cache, func(_ schema.GroupVersionResource, source *cache.Object, o filter.Outcome) (*cache.Object, uint64) {
		if o.Unchanged {
			return source, 0
		}
		f.cost.Encodings++
		encoded := f.encode(o)
		return encoded, xxhash.Sum64(encoded.JSON())
	})
	f.cache.Listen(func(c cache.Change) { f.batch = append(f.batch, c) })
	return f
}

func (f *fleet) encode(o filter.Outcome) *cache.Object {
	if len(o.Errors) > 0 {
		f.t.Fatalf("%v", o.Errors)
	}
	encoded, err := cache.NewObject(o.Object)
	if err != nil {
		f.t.Fatalf("%v", err)
	}
	return encoded
}

// put stores the next version of an object.
func (f *fleet) put(resource schema.GroupVersionResource, u *unstructured.Unstructured) {
	f.version++
	if err := f.cache.Store(resource).Put(cow.Object(cow.Set(u.Object, fmt.Sprint(f.version), "metadata", "resourceVersion"))); err != nil {
		f.t.Fatalf("%v", err)
	}
}

func (f *fleet) target(node string) *filter.Target {
	return filter.NewTarget(node, f.cache.Store(filter.Nodes()).Get(cache.Key{Name: node}))
}

// join gives a node its first copies.
func (f *fleet) join(node string) {
	m := &member{target: f.target(node), copies: map[cache.Key]*cache.Object{}}
	f.members[node] = m
	for _, source := range f.cache.Store(f.resource).List(cache.Query{}) {
		f.lookUp(m, source.Key())
	}
}

func (f *fleet) lookUp(m *member, key cache.Key) {
	source := f.cache.Store(f.resource).Get(key)
	if source == nil {
		delete(m.copies, key)
		return
	}
	f.cost.Lookups++
	m.copies[key], _ = f.shared.Lookup(f.resource, source, m.target, 1)
}

// settle works through the changes since its last call, and returns what that cost.
func (f *fleet) settle() cost {
	type due struct {
		key   cache.Key
		nodes func(*filter.Target) bool // nil for all
	}
	var all []due
	var relabelled []string
	f.cost = cost{}
	for _, c := range f.batch {
		stale, concerns := f.shared.Advance(c)
		if c.Resource == f.resource {
			all = append(all, due{c.Key(), concerns})
		}
		for _, o := range stale.Objects {
			all = append(all, due{o.Object.Key(), stale.Affects})
		}
		name := c.Key().Name
		if c.Resource == filter.Nodes() && f.members[name] != nil && f.chain.Distinguishes(f.members[name].target, f.target(name)) {
			relabelled = append(relabelled, name)
		}
	}
	f.batch = nil
	for _, node := range relabelled {
		f.join(node)
	}
	if len(all) == 0 {
		return f.cost
	}
	for _, node := range slices.Sorted(maps.Keys(f.members)) {
		m := f.members[node]
		for _, d := range all {
			if d.nodes == nil || d.nodes(m.target) {
				f.lookUp(m, d.key)
			}
		}
	}
	return f.cost
}

// run is a node's copy according to a plain run of the chain.
func (f *fleet) run(node string, source *cache.Object) *cache.Object {
	return f.encode(f.chain.Run(filter.Request{
		Cache: f.cache, Resource: f.resource, Object: f.cache.Decode(source), Target: f.target(node), Unrecorded: true,
	}))
}

// check compares every copy with a plain run, apart from bookkeeping.
func (f *fleet) check() {
	f.t.Helper()
	sources := f.cache.Store(f.resource).List(cache.Query{})
	for _, node := range slices.Sorted(maps.Keys(f.members)) {
		copies := f.members[node].copies
		if len(copies) != len(sources) {
			f.t.Fatalf("%s has %d objects, want %d", node, len(copies), len(sources))
		}
		for _, source := range sources {
			if got, want := copies[source.Key()].Significant(), f.run(node, source).Significant(); string(got) != string(want) {
				f.t.Fatalf("%s has\n%s\nwant\n%s", node, got, want)
			}
		}
	}
}

// backend is an endpoint, whose pod and address have its number.
type backend struct {
	number                    int
	node                      string
	ready, terminating, noPod bool
}

func (b backend) address() string { return fmt.Sprintf("10.0.%d.%d", b.number/256, b.number%256) }

func podName(number int) string { return fmt.Sprint("web-5d8f7c9b6-", number) }

func podUID(number int) string { return fmt.Sprintf("%036d", number) }

func (b backend) with(fields map[string]any) map[string]any {
	if b.node != "" {
		fields["nodeName"] = b.node
	}
	if !b.noPod {
		fields["targetRef"] = map[string]any{"kind": "Pod", "namespace": "shop", "name": podName(b.number), "uid": podUID(b.number)}
	}
	return fields
}

func sliceOf(service, name string, backends []backend) *unstructured.Unstructured {
	var list []any
	for _, b := range backends {
		conditions := map[string]any{"ready": b.ready, "serving": b.ready, "terminating": b.terminating}
		list = append(list, b.with(map[string]any{"addresses": []any{b.address()}, "conditions": conditions}))
	}
	u := object("shop", name, map[string]string{"kubernetes.io/service-name": service})
	u.SetUID(types.UID(name))
	u.Object["addressType"], u.Object["endpoints"] = "IPv4", list
	u.Object = cow.Set(u.Object, []any{map[string]any{"manager": "kube-controller-manager"}}, "metadata", "managedFields")
	return u
}

// endpointsOf has a subset for each list of backends.
func endpointsOf(service string, lists ...[]backend) *unstructured.Unstructured {
	u := object("shop", service, nil)
	for i, backends := range lists {
		subset := map[string]any{"ports": []any{map[string]any{"port": int64(i)}}}
		for _, b := range backends {
			list := map[bool]string{true: "addresses", false: "notReadyAddresses"}[b.ready]
			subset = cow.Append(subset, list, b.with(map[string]any{"ip": b.address()}))
		}
		u.Object = cow.Append(u.Object, "subsets", subset)
	}
	return u
}

func serviceOf(name string, annotations map[string]string) *unstructured.Unstructured {
	u := object("shop", name, nil)
	u.SetAnnotations(annotations)
	return u
}
