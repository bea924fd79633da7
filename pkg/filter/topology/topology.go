// Package topology keeps a Service's traffic within a group of nodes, by
// showing each node only its own group's endpoints. It also keeps the cluster's
// verdict on a silent node from taking endpoints away from that node's own site.
package topology

import (
	"fmt"
	"slices"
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

func pods() schema.GroupVersionResource {
	return schema.GroupVersionResource{Version: "v1", Resource: "pods"}
}

type topology struct{ options }

func (t *topology) Spec() filter.Spec {
	return filter.Spec{
		Resources:  []schema.GroupResource{endpointSlices().GroupResource(), {Resource: "endpoints"}},
		Reads:      []schema.GroupVersionResource{services(), endpointSlices(), pods()},
		NodeLabels: []string{t.GroupLabel, poolLabel},
	}
}

// GroupsUnlabelled reports whether the nodes that have no group label form one group.
func (t *topology) GroupsUnlabelled() bool { return t.Ungrouped == ungroupedTogether }

func (t *topology) Apply(obj *unstructured.Unstructured, r *filter.Reader) (filter.Result, error) {
	s := &scope{r: r, obj: obj, kind: endpointsKind{}, serviceName: obj.GetName()}
	if r.Resource().Resource == endpointSlices().Resource {
		s.kind, s.serviceName = sliceKind{}, cow.String(obj.Object, "metadata", "labels", serviceNameLabel)
	}
	if s.serviceName == "" {
		return filter.Keep(), nil
	}
	s.service = r.Object(services(), obj.GetNamespace(), s.serviceName)

	var content map[string]any
	local := false
	switch {
	case s.followService(t.options):
		content, local = scoped(s)
	case s.service.Exists():
		return t.unscoped(s), nil
	case t.MissingService == missingPass:
		return filter.Keep(), nil
	case s.isSlice():
		content = cow.Set(obj.Object, []any{}, "endpoints")
	case obj.Object["subsets"] == nil:
		// It may be a mere lock, which never has a Service.
		return filter.Keep(), nil
	default:
		content = cow.Delete(obj.Object, "subsets")
	}
	// On an object written by hand, this annotation lists every address.
	content = withoutAnnotation(content, corev1.LastAppliedConfigAnnotation)
	// The result is a replacement even if nothing was dropped, because a node
	// cannot tell whether its copy is whole.
	result := filter.Replace(cow.Object(content))
	if local {
		result = result.Local()
	}
	return result, nil
}

// Split implements filter.Splitter.
func (*topology) Split(resource schema.GroupResource, obj *unstructured.Unstructured) (parts []filter.Part, rest map[string]any) {
	if resource == endpointSlices().GroupResource() {
		return sliceKind{}.split(obj.Object)
	}
	return endpointsKind{}.split(obj.Object)
}

// scoped returns the node's copy of a scoped Service's object, and whether the
// endpoints out of scope have no bearing on it.
func scoped(s *scope) (content map[string]any, local bool) {
	content, dropped := s.kind.narrow(s.obj.Object, s.within)
	near, fallsBack := s.kind.survey(content), s.fallsBack()
	c := s.correct(near, fallsBack)
	local = !fallsBack || near.anyReady || len(c.restored) > 0 || dropped && s.servedByOtherSlice()
	if !local && dropped {
		content = s.obj.Object
	}
	return c.apply(s.kind, content), local
}

// unscoped keeps every endpoint, and corrects the verdict on those of the node's site.
func (t *topology) unscoped(s *scope) filter.Result {
	content := s.obj.Object
	var c correction
	// Pods are read before the node is, so that all nodes share one result while
	// endpoints are merely starting or failing.
	if slices.ContainsFunc(s.kind.survey(content).notReady, s.isSilenced) && s.followSite(t.options) {
		c = s.correct(s.surveyOf(content, s.within), true)
	}
	if c.empty() && cow.Get(content, "metadata", "annotations", silencedAnnotation) == nil {
		return filter.Keep()
	}
	return filter.Replace(cow.Object(c.apply(s.kind, content)))
}
