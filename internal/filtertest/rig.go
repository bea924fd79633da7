package filtertest

import (
	"fmt"
	"strings"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter"
)

func build(typ filter.Type, options string) (filter.Filter, error) {
	return typ.Build(func(into any) error { return yaml.UnmarshalStrict([]byte(options), into) })
}

// Build makes a filter from options in YAML, which may be empty.
func Build(t T, typ filter.Type, options string) filter.Filter {
	t.Helper()
	f, err := build(typ, options)
	if err != nil {
		t.Fatalf("building %s with %q: %v", typ.Name(), options, err)
	}
	return f
}

// Refuses fails the test unless the options give an error that contains words.
func Refuses(t T, typ filter.Type, options, words string) {
	t.Helper()
	if _, err := build(typ, options); err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("building %s with %q: got error %v, want one with %q", typ.Name(), options, err, words)
	}
}

// Rig is a chain over a cache that has no cluster.
type Rig struct {
	Cache *cache.Cache
	Chain *filter.Chain

	t T
	// pristine holds a deep copy of each object that the cache hands to filters.
	pristine map[*unstructured.Unstructured]*unstructured.Unstructured
}

// New chains filters over a cache that holds the objects in manifests.
func New(t T, manifests string, filters ...filter.Filter) *Rig {
	t.Helper()
	var steps []filter.Step
	for i, f := range filters {
		steps = append(steps, filter.Step{Name: fmt.Sprint("step-", i+1), Filter: f})
	}
	chain, err := filter.NewChain(steps, nil)
	if err != nil {
		t.Fatalf("%v", err)
	}
	r := &Rig{
		Cache: cache.New(nil, cache.Options{}), Chain: chain,
		t: t, pristine: map[*unstructured.Unstructured]*unstructured.Unstructured{},
	}
	for _, resource := range chain.Reads() {
		r.Cache.Acquire(resource)
	}
	r.Put(Objects(t, manifests)...)
	return r
}

// Put adds objects to the cache, or replaces them.
func (r *Rig) Put(objects ...*unstructured.Unstructured) {
	r.t.Helper()
	for _, obj := range objects {
		r.pristine[obj] = obj.DeepCopy()
		if err := r.Cache.Acquire(Resource(obj)).Put(obj); err != nil {
			r.t.Fatalf("%v", err)
		}
	}
}

// Resource derives an object's resource from its kind.
func Resource(obj *unstructured.Unstructured) schema.GroupVersionResource {
	resource, _ := meta.UnsafeGuessKindToResource(obj.GroupVersionKind())
	return resource
}

// Request asks for a node's copy of obj, as a list or a watch would.
func (r *Rig) Request(node string, obj *unstructured.Unstructured) filter.Request {
	target := filter.NewTarget(node, r.Cache.Store(filter.Nodes()).Get(cache.Key{Name: node}))
	return filter.Request{Cache: r.Cache, Resource: Resource(obj), Object: obj, Target: target}
}

// Try runs the chain, with a trace. The test fails if a filter changed its input
// or an object in the cache.
func (r *Rig) Try(req filter.Request) filter.Outcome {
	r.t.Helper()
	unchanged := func(obj, pristine *unstructured.Unstructured) {
		r.t.Helper()
		if diff := cmp.Diff(pristine.Object, obj.Object); diff != "" {
			r.t.Errorf("a filter mutated %s %s (-before +after):\n%s", pristine.GetKind(), pristine.GetName(), diff)
		}
	}
	input := req.Object.DeepCopy()
	req.Explain = true
	out := r.Chain.Run(req)
	unchanged(req.Object, input)
	for obj, pristine := range r.pristine {
		unchanged(obj, pristine)
	}
	return out
}

// Watch returns what a node's list or watch makes of obj. No filter may fail.
func (r *Rig) Watch(node string, obj *unstructured.Unstructured) filter.Outcome {
	r.t.Helper()
	return r.succeed(r.Request(node, obj))
}

// Get is Watch for a get, or the response to a write.
func (r *Rig) Get(node string, obj *unstructured.Unstructured) filter.Outcome {
	r.t.Helper()
	req := r.Request(node, obj)
	req.Direct = true
	return r.succeed(req)
}

func (r *Rig) succeed(req filter.Request) filter.Outcome {
	r.t.Helper()
	out := r.Try(req)
	if len(out.Errors) > 0 {
		r.t.Fatalf("filtering %s for %s: %v", req.Object.GetName(), req.Target.Name(), out.Errors)
	}
	return out
}

// Reads lists, a line each, what the filters read on the way to an outcome.
func Reads(out filter.Outcome) string {
	var lines []string
	for _, step := range out.Trace {
		lines = append(lines, step.Reads...)
	}
	return strings.Join(lines, "\n")
}

// Reasons lists the reasons of an outcome's warnings, separated by spaces.
func Reasons(out filter.Outcome) string {
	var reasons []string
	for _, warning := range out.Warnings {
		reasons = append(reasons, warning.Reason)
	}
	return strings.Join(reasons, " ")
}
