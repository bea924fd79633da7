// Package render shows what a filter chain makes of objects for one node,
// without a running proxy.
package render

import (
	"cmp"
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/internal/cli/manifest"
	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter"
)

// Input is what a chain runs over.
type Input struct {
	// Objects are filtered, and filters can read them.
	Objects []manifest.Object
	// Background objects are only read.
	Background []manifest.Object

	groups *clusterGroups // nil for manifests, whose NodeGroups are among Objects
}

// Clone returns an input whose Nodes can be labelled without changing those of in.
func (in Input) Clone() Input {
	// A Node that is both rendered and read must stay one object.
	copies := map[manifest.Object]manifest.Object{}
	for _, node := range nodesOf(in) {
		copied := node
		copied.Unstructured = node.DeepCopy()
		copies[node] = copied
	}
	in.Objects, in.Background = slices.Clone(in.Objects), slices.Clone(in.Background)
	for _, objects := range [][]manifest.Object{in.Objects, in.Background} {
		for i, o := range objects {
			objects[i] = cmp.Or(copies[o], o)
		}
	}
	return in
}

// Result is one object with what the chain made of it.
type Result struct {
	Source  manifest.Object
	Outcome filter.Outcome

	advice  []filter.Advice
	preview *subject // of the pod that the object will become or make, if any
}

// View is a node's view of the input.
type View struct {
	Node string
	// Registered says whether the input has the node's Node object.
	Registered bool
	Results    []Result
}

// Run filters the input as a list or a watch by the node would be.
func Run(ctx context.Context, chain *filter.Chain, node string, in Input) (*View, error) {
	objects := cache.New(nil, cache.Options{})
	defer objects.Close()
	stores := map[schema.GroupResource][]*cache.Store{}
	for _, resource := range chain.Reads() {
		stores[resource.GroupResource()] = append(stores[resource.GroupResource()], objects.Acquire(resource))
	}
	for _, o := range slices.Concat(in.Background, in.Objects) {
		for _, store := range stores[o.Resource.GroupResource()] {
			if err := store.Put(o.Unstructured); err != nil {
				return nil, err
			}
		}
	}

	registration := objects.Store(filter.Nodes()).Get(cache.Key{Name: node})
	target := filter.NewTarget(node, registration)
	view := &View{Node: node, Registered: registration != nil}
	for _, o := range in.Objects {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		request := filter.Request{Cache: objects, Resource: o.Resource, Object: o.Unstructured, Target: target, Explain: true}
		r := Result{Source: o, Outcome: chain.Run(request), preview: previewOf(o, node)}
		r.advice = chain.Advise(request, r.Outcome.Trace)
		if r.preview != nil {
			request.Resource, request.Object = pods().WithVersion("v1"), r.preview.source
			r.preview.outcome = chain.Run(request)
		}
		view.Results = append(view.Results, r)
	}
	return view, nil
}

// List returns the objects that the node gets, as one v1 List.
func (v *View) List() map[string]any {
	items := []map[string]any{}
	for _, r := range v.Results {
		if r.Outcome.Object != nil {
			items = append(items, r.Outcome.Object.Object)
		}
	}
	return map[string]any{"apiVersion": "v1", "kind": "List", "items": items}
}
