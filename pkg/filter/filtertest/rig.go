package filtertest

import (
	"errors"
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

// Build makes a filter from options in YAML, which may be empty. It does not
// apply the options' enum and min tags; `edgeproxy validate` does.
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

// Rig runs filters, with some objects in place of a cluster. An object's resource
// is its kind in lower case, with the usual English plural.
type Rig struct {
	t     T
	cache *cache.Cache
	chain *filter.Chain
	// pristine holds a deep copy of each object that the cache hands to filters.
	pristine map[*unstructured.Unstructured]*unstructured.Unstructured
}

// New chains filters. manifests has the Nodes and other objects that they can
// read, as YAML documents or a List.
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
		t: t, cache: cache.New(nil, cache.Options{}), chain: chain,
		pristine: map[*unstructured.Unstructured]*unstructured.Unstructured{},
	}
	for _, resource := range chain.Reads() {
		r.cache.Acquire(resource)
	}
	r.Put(parse(t, manifests)...)
	return r
}

// Put adds objects that filters can read, or replaces them.
func (r *Rig) Put(objects ...*unstructured.Unstructured) {
	r.t.Helper()
	for _, obj := range objects {
		r.pristine[obj] = obj.DeepCopy()
		if err := r.cache.Acquire(resourceOf(obj)).Put(obj); err != nil {
			r.t.Fatalf("%v", err)
		}
	}
}

func resourceOf(obj *unstructured.Unstructured) schema.GroupVersionResource {
	resource, _ := meta.UnsafeGuessKindToResource(obj.GroupVersionKind())
	return resource
}

// Watch returns what a node's list or watch makes of obj. The test fails if a
// filter does.
func (r *Rig) Watch(node string, obj *unstructured.Unstructured) filter.Outcome {
	r.t.Helper()
	return r.requireSuccess(r.Try(node, obj))
}

// Get is Watch for a get, or the response to a write, to which watch-only
// results do not apply.
func (r *Rig) Get(node string, obj *unstructured.Unstructured) filter.Outcome {
	r.t.Helper()
	return r.requireSuccess(r.run(node, filter.Request{Object: obj, Direct: true}))
}

// Try is Watch for a filter that may fail. Its error is in the outcome.
func (r *Rig) Try(node string, obj *unstructured.Unstructured) filter.Outcome {
	r.t.Helper()
	return r.run(node, filter.Request{Object: obj})
}

func (r *Rig) run(node string, req filter.Request) filter.Outcome {
	r.t.Helper()
	req.Cache, req.Resource, req.Explain = r.cache, resourceOf(req.Object), true
	req.Target = filter.NewTarget(node, r.cache.Store(filter.Nodes()).Get(cache.Key{Name: node}))
	input := req.Object.DeepCopy()
	out := r.chain.Run(req)
	r.checkUnmodified(req.Object, input)
	for obj, pristine := range r.pristine {
		r.checkUnmodified(obj, pristine)
	}
	return out
}

func (r *Rig) checkUnmodified(obj, pristine *unstructured.Unstructured) {
	r.t.Helper()
	if diff := cmp.Diff(pristine.Object, obj.Object); diff != "" {
		r.t.Errorf("a filter modified %s %s; edit it with package cow (-before +after):\n%s", pristine.GetKind(), pristine.GetName(), diff)
	}
}

func (r *Rig) requireSuccess(out filter.Outcome) filter.Outcome {
	r.t.Helper()
	if len(out.Errors) > 0 {
		r.t.Fatalf("%v", errors.Join(out.Errors...))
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
