// Package topology keeps a Service's traffic within a group of nodes, by
// showing each node only its own group's endpoints.
package topology

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

const serviceNameLabel = "kubernetes.io/service-name"

// The values of the options.
const (
	ungroupedTogether = "together"
	ungroupedOwnNode  = "own-node"
	missingEmpty      = "empty"
	missingPass       = "pass"
)

type options struct {
	GroupLabel     string `json:"groupLabel" doc:"The node label that names a node's group, for Services annotated range-nodegroup."`
	Ungrouped      string `json:"ungrouped" enum:"together,own-node" doc:"Whether nodes without the group label form one group, or each keep only their own endpoints."`
	MissingService string `json:"missingService" enum:"empty,pass" doc:"Whether the objects of a Service that does not exist are delivered without endpoints, or unchanged."`
}

// Type returns the filter type "topology".
func Type() filter.Type {
	return filter.NewType("topology", func() options {
		return options{GroupLabel: "apps.kubeedge.io/belonging-to", Ungrouped: ungroupedTogether, MissingService: missingEmpty}
	}, build)
}

func build(o options) (filter.Filter, error) {
	if problems := validation.IsQualifiedName(o.GroupLabel); len(problems) > 0 {
		return nil, fmt.Errorf("groupLabel %q is not a label key: %s", o.GroupLabel, strings.Join(problems, "; "))
	}
	if o.Ungrouped != ungroupedTogether && o.Ungrouped != ungroupedOwnNode {
		return nil, fmt.Errorf("ungrouped is %q; use %s or %s", o.Ungrouped, ungroupedTogether, ungroupedOwnNode)
	}
	if o.MissingService != missingEmpty && o.MissingService != missingPass {
		return nil, fmt.Errorf("missingService is %q; use %s or %s", o.MissingService, missingEmpty, missingPass)
	}
	return &topology{o}, nil
}

func services() schema.GroupVersionResource {
	return schema.GroupVersionResource{Version: "v1", Resource: "services"}
}

func endpointSlices() schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: "discovery.k8s.io", Version: "v1", Resource: "endpointslices"}
}

type topology struct{ options }

func (t *topology) Spec() filter.Spec {
	return filter.Spec{
		Resources:  []schema.GroupResource{endpointSlices().GroupResource(), {Resource: "endpoints"}},
		Reads:      []schema.GroupVersionResource{services(), endpointSlices()},
		NodeLabels: []string{t.GroupLabel, poolLabel},
	}
}

func (t *topology) Apply(obj *unstructured.Unstructured, r *filter.Reader) (filter.Result, error) {
	isSlice := r.Resource().Resource == endpointSlices().Resource
	name := obj.GetName()
	if isSlice {
		name = cow.String(obj.Object, "metadata", "labels", serviceNameLabel)
	}
	if name == "" {
		return filter.Keep(), nil
	}

	service := r.Object(services(), obj.GetNamespace(), name)
	s := t.scopeOf(service, name, r)
	// An Endpoints object without subsets may be a mere lock, which never has a Service.
	if s == nil && (t.MissingService == missingPass || !isSlice && obj.Object["subsets"] == nil || service.Exists()) {
		return filter.Keep(), nil
	}

	// The result is a replacement even if nothing was dropped, because a node
	// cannot tell whether its copy is whole.
	var content map[string]any
	switch {
	case s == nil && isSlice:
		content = cow.Set(obj.Object, []any{}, "endpoints")
	case s == nil:
		content = cow.Delete(obj.Object, "subsets")
	case isSlice:
		content = s.slice(obj)
	default:
		content = s.endpoints(obj)
	}
	// On an object written by hand, this annotation lists every address.
	if annotations := cow.Map(content, "metadata", "annotations"); annotations[corev1.LastAppliedConfigAnnotation] != nil {
		content = cow.Set(content, cow.Delete(annotations, corev1.LastAppliedConfigAnnotation), "metadata", "annotations")
	}
	return filter.Replace(cow.Object(content)), nil
}
