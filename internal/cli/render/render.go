// Package render shows what a filter chain makes of objects for one node,
// without a running proxy.
package render

import (
	"context"
	"fmt"
	"slices"
	"strings"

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

// Result is one object with what the chain made of it.
type Result struct {
	Source  manifest.Object
	Outcome filter.Outcome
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
		outcome := chain.Run(filter.Request{Cache: objects, Resource: o.Resource, Object: o.Unstructured, Target: target, Explain: true})
		view.Results = append(view.Results, Result{o, outcome})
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

// WarnOfSingulars points out a filter that names a custom resource by its kind,
// which the config alone cannot tell from a plural.
func WarnOfSingulars(steps []filter.Step, objects []manifest.Object, warn func(message string)) {
	for _, step := range steps {
		for _, named := range step.Filter.Spec().Resources {
			if i := slices.IndexFunc(objects, func(o manifest.Object) bool {
				return o.Resource.Group == named.Group && o.Resource.Resource != named.Resource && strings.EqualFold(o.GetKind(), named.Resource)
			}); i >= 0 {
				warn(fmt.Sprintf("filter %s: %s matches nothing; write the plural, %s", step.Name, named, objects[i].Resource.GroupResource()))
			}
		}
	}
}

// Report tells warn of every warning and filter error, and returns an error if
// an object was held.
func (v *View) Report(warn func(message string)) error {
	if !v.Registered {
		warn(fmt.Sprintf("there is no Node named %s, so filters see a node without labels or annotations; check --node, or add its Node", v.Node))
	}
	held := 0
	for _, r := range v.Results {
		for _, w := range r.Outcome.Warnings {
			warn(fmt.Sprintf("%s: filter %s: %s: %s", r.Source, w.Filter, w.Reason, w.Message))
		}
		for _, step := range r.Outcome.Trace {
			if step.Verdict == filter.Failed {
				warn(fmt.Sprintf("%s: %v (%s)", r.Source, step.Err, consequence(step)))
			}
		}
		if r.Outcome.Held {
			held++
		}
	}
	if held > 0 {
		return fmt.Errorf("filters failed on %d of %d objects, which are held", held, len(v.Results))
	}
	return nil
}

func consequence(failed filter.StepTrace) string {
	if failed.After == nil {
		return "held: the node keeps the copy it has, or gets none"
	}
	return "passed on as it was"
}
