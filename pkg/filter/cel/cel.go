// Package cel is the filter that operators write in the config: a CEL expression
// picks objects, which are then hidden, or changed by a JSON Patch that another
// expression yields.
package cel

import (
	"errors"
	"fmt"
	"strings"

	"github.com/google/cel-go/common/types"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	kubepod "edgeproxy.io/edgeproxy/internal/kube/pod"
	"edgeproxy.io/edgeproxy/internal/kube/resourcename"
	"edgeproxy.io/edgeproxy/pkg/filter"
)

// defaultCostLimit allows a few passes over the largest EndpointSlice.
const defaultCostLimit = 100_000

type options struct {
	Resources  []string `json:"resources" doc:"The resources that the rule applies to, as plural[.group], or * for all."`
	Match      *string  `json:"match" doc:"A CEL expression over object and node that is true for the objects to drop or patch. Without it, all are."`
	Drop       bool     `json:"drop" doc:"Hides the objects that match."`
	Patch      *string  `json:"patch" doc:"A CEL expression over object and node that yields a JSON Patch for the objects that match."`
	Disruptive bool     `json:"disruptive" doc:"Allows the rule to hide pods and to change their images, which stops or restarts containers."`
	CostLimit  uint64   `json:"costLimit" min:"1" doc:"The CEL cost at which an expression is stopped, for each object."`
}

// Type returns the filter type "cel".
func Type() filter.Type {
	return filter.NewType("cel", func() options { return options{CostLimit: defaultCostLimit} }, build)
}

type rule struct {
	spec       filter.Spec
	match      *expression // nil matches everything
	patch      *expression // nil drops
	disruptive bool
}

func build(o options) (filter.Filter, error) {
	resources, err := resourcename.ParseList(o.Resources)
	if err != nil {
		return nil, err
	}
	switch {
	case o.Drop && o.Patch != nil:
		return nil, errors.New("it has both drop and patch; keep one")
	case !o.Drop && o.Patch == nil:
		return nil, errors.New("it does nothing; add `drop: true` or a patch")
	case o.Drop && resourcename.CoversPods(resources) && !o.Disruptive:
		return nil, errors.New("drop: the resources include pods, and hiding a pod kills it; set `disruptive: true` if you mean that")
	}

	env, err := newEnv()
	if err != nil {
		return nil, fmt.Errorf("setting up CEL: %w", err)
	}
	r := &rule{spec: filter.Spec{Resources: resources}, disruptive: o.Disruptive}
	if o.Match != nil {
		if r.match, err = compile(env, *o.Match, types.BoolType, "bool", o.CostLimit); err != nil {
			return nil, fmt.Errorf("match: %w", err)
		}
		declareNodeKeys(&r.spec, r.match.ast)
	}
	if o.Patch != nil {
		operations := types.NewListType(types.NewMapType(types.StringType, types.DynType))
		if r.patch, err = compile(env, *o.Patch, operations, patchInWords, o.CostLimit); err != nil {
			return nil, fmt.Errorf("patch: %w", err)
		}
		declareNodeKeys(&r.spec, r.patch.ast)
	}
	return r, nil
}

func (r *rule) Spec() filter.Spec { return r.spec }

func (r *rule) Apply(obj *unstructured.Unstructured, reader *filter.Reader) (filter.Result, error) {
	in := input{
		variables: map[string]any{objectVariable: obj.Object, nodeVariable: nodeValue{reader.Node()}},
		secret:    reader.Resource().GroupResource() == schema.GroupResource{Resource: "secrets"},
	}
	if r.match != nil {
		result, err := r.match.eval(in)
		if err != nil {
			return filter.Keep(), fmt.Errorf("match: %w", err)
		}
		matched, ok := result.(types.Bool)
		if !ok {
			return filter.Keep(), fmt.Errorf("match: the result has type %s, not bool", result.Type().TypeName())
		}
		if !matched {
			return filter.Keep(), nil
		}
	}
	if r.patch == nil {
		return filter.Hide(), nil
	}

	patched, err := r.patched(obj, in)
	switch {
	case err != nil:
		return filter.Keep(), fmt.Errorf("patch: %w", err)
	case patched == nil:
		return filter.Keep(), nil
	default:
		return filter.Replace(patched), nil
	}
}

// patched returns nil if the patch changes nothing.
func (r *rule) patched(obj *unstructured.Unstructured, in input) (*unstructured.Unstructured, error) {
	result, err := r.patch.eval(in)
	if err != nil {
		return nil, err
	}
	operations, err := toPatch(result)
	if err != nil {
		return nil, in.conceal("the result is not a JSON Patch", err)
	}
	patched, err := applyPatch(obj, operations, in)
	if patched == nil || r.disruptive {
		return patched, err
	}
	if changes := kubepod.Disruptions(obj, patched); len(changes) > 0 {
		return nil, fmt.Errorf("it %s; set `disruptive: true` if you mean that", strings.Join(changes, ", and "))
	}
	return patched, nil
}
