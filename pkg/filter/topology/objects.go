package topology

import (
	"slices"

	discoveryv1 "k8s.io/api/discovery/v1"

	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

// How Kubernetes' own controllers label their objects.
const (
	sliceController       = "endpointslice-controller.k8s.io"
	endpointsManagerLabel = "endpoints.kubernetes.io/managed-by"
	endpointsController   = "endpoint-controller"
)

// kind has what differs between EndpointSlices and Endpoints. Its methods take
// an object's content, and those that edit it return a copy.
type kind interface {
	// narrow leaves the endpoints that keep returns, and reports whether any went.
	narrow(content map[string]any, keep func(endpoints []any) []any) (narrowed map[string]any, dropped bool)
	survey(content map[string]any) survey
	// restore makes some endpoints ready.
	restore(content map[string]any, backends []backend) map[string]any
}

// survey sums up the readiness of an object's endpoints.
type survey struct {
	anyReady bool
	// notReady are the endpoints that are neither ready nor terminating.
	// An object with a manager of its own has none, as that may have other rules for readiness.
	notReady []backend
}

// foreign reports whether an object's label names a manager other than controller.
func foreign(content map[string]any, label, controller string) bool {
	manager := cow.String(content, "metadata", "labels", label)
	return manager != "" && manager != controller
}

type sliceKind struct{}

// narrow always gives "no endpoints" the form [], so that another group's first
// endpoint changes nothing for this one.
func (sliceKind) narrow(content map[string]any, keep func([]any) []any) (map[string]any, bool) {
	all := cow.List(content, "endpoints")
	kept := keep(all)
	return cow.Set(content, kept, "endpoints"), len(kept) < len(all)
}

func (sliceKind) split(content map[string]any) (parts []filter.Part, rest map[string]any) {
	return appendParts(nil, 0, cow.List(content, "endpoints")), cow.Delete(content, "endpoints")
}

func appendParts(parts []filter.Part, list int, endpoints []any) []filter.Part {
	parts = slices.Grow(parts, len(endpoints))
	for _, endpoint := range endpoints {
		parts = append(parts, filter.Part{Node: cow.String(endpoint, "nodeName"), List: list, Content: endpoint})
	}
	return parts
}

func (sliceKind) survey(content map[string]any) (s survey) {
	for _, endpoint := range cow.List(content, "endpoints") {
		switch {
		case ready(endpoint):
			s.anyReady = true
		case !terminating(endpoint) && !foreign(content, discoveryv1.LabelManagedBy, sliceController):
			s.notReady = append(s.notReady, backendOf(endpoint))
		}
	}
	return s
}

func (sliceKind) restore(content map[string]any, backends []backend) map[string]any {
	endpoints := slices.Clone(cow.List(content, "endpoints"))
	for i, endpoint := range endpoints {
		if !terminating(endpoint) && slices.Contains(backends, backendOf(endpoint)) {
			serving := cow.Set(cow.Map(endpoint), true, "conditions", "serving")
			endpoints[i] = cow.Set(serving, true, "conditions", "ready")
		}
	}
	return cow.Set(content, endpoints, "endpoints")
}

// ready takes an absent condition as true, as kube-proxy does.
func ready(endpoint any) bool {
	isReady, known := cow.Get(endpoint, "conditions", "ready").(bool)
	return isReady || !known
}

func terminating(endpoint any) bool {
	isTerminating, _ := cow.Get(endpoint, "conditions", "terminating").(bool)
	return isTerminating
}

type endpointsKind struct{}

// narrow leaves out empty lists, as the API server does.
func (endpointsKind) narrow(content map[string]any, keep func([]any) []any) (map[string]any, bool) {
	var subsets []any
	dropped := false
	for _, subset := range cow.List(content, "subsets") {
		allReady, allNotReady := cow.List(subset, "addresses"), cow.List(subset, "notReadyAddresses")
		addresses, notReady := keep(allReady), keep(allNotReady)
		kept := len(addresses) + len(notReady)
		if kept > 0 {
			subsets = append(subsets, withAddresses(subset, addresses, notReady))
		}
		dropped = dropped || kept < len(allReady)+len(allNotReady)
	}
	return withList(content, "subsets", subsets), dropped
}

func (endpointsKind) split(content map[string]any) (parts []filter.Part, rest map[string]any) {
	var subsets []any
	for i, subset := range cow.List(content, "subsets") {
		parts = appendParts(parts, 2*i, cow.List(subset, "addresses"))
		parts = appendParts(parts, 2*i+1, cow.List(subset, "notReadyAddresses"))
		subsets = append(subsets, withAddresses(subset, nil, nil))
	}
	return parts, withList(content, "subsets", subsets)
}

func (endpointsKind) survey(content map[string]any) (s survey) {
	for _, subset := range cow.List(content, "subsets") {
		s.anyReady = s.anyReady || len(cow.List(subset, "addresses")) > 0
		if foreign(content, endpointsManagerLabel, endpointsController) {
			continue
		}
		for _, address := range cow.List(subset, "notReadyAddresses") {
			s.notReady = append(s.notReady, backendOf(address))
		}
	}
	return s
}

func (endpointsKind) restore(content map[string]any, backends []backend) map[string]any {
	subsets := slices.Clone(cow.List(content, "subsets"))
	for i, subset := range subsets {
		var restored, notReady []any
		for _, address := range cow.List(subset, "notReadyAddresses") {
			if slices.Contains(backends, backendOf(address)) {
				restored = append(restored, address)
			} else {
				notReady = append(notReady, address)
			}
		}
		if len(restored) > 0 {
			subsets[i] = withAddresses(subset, slices.Concat(cow.List(subset, "addresses"), restored), notReady)
		}
	}
	return cow.Set(content, subsets, "subsets")
}

func withAddresses(subset any, addresses, notReady []any) map[string]any {
	return withList(withList(cow.Map(subset), "addresses", addresses), "notReadyAddresses", notReady)
}

func withList(m map[string]any, key string, list []any) map[string]any {
	if len(list) == 0 {
		return cow.Delete(m, key)
	}
	return cow.Set(m, list, key)
}

func withoutAnnotation(content map[string]any, key string) map[string]any {
	annotations := cow.Map(content, "metadata", "annotations")
	if annotations[key] == nil {
		return content
	}
	return cow.Set(content, cow.Delete(annotations, key), "metadata", "annotations")
}
