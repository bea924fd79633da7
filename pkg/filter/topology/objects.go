package topology

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

// slice scopes an EndpointSlice. "No endpoints" always takes the form [], so
// that another group's first endpoint changes nothing for this one.
func (s *scope) slice(obj *unstructured.Unstructured) map[string]any {
	all := cow.List(obj.Object, "endpoints")
	kept := s.within(all)
	if s.fallsBack() && len(kept) < len(all) && !slices.ContainsFunc(kept, ready) && !s.readyInOtherSlice(obj) {
		kept = all
	}
	return cow.Set(obj.Object, kept, "endpoints")
}

func (s *scope) readyInOtherSlice(obj *unstructured.Unstructured) bool {
	for _, other := range s.r.ListLabelled(endpointSlices(), obj.GetNamespace(), serviceNameLabel, s.serviceName) {
		// The cache's copy of obj may be older or newer than obj.
		if other.GetName() != obj.GetName() && slices.ContainsFunc(s.within(cow.List(other.Object, "endpoints")), ready) {
			return true
		}
	}
	return false
}

// ready takes an absent condition as true, as kube-proxy does.
func ready(endpoint any) bool {
	isReady, known := cow.Get(endpoint, "conditions", "ready").(bool)
	return isReady || !known
}

// endpoints scopes an Endpoints object. Empty lists are left out, as the API
// server leaves them out.
func (s *scope) endpoints(obj *unstructured.Unstructured) map[string]any {
	var subsets []any
	anyReady := false
	for _, item := range cow.List(obj.Object, "subsets") {
		subset := cow.Map(item)
		addresses := s.within(cow.List(subset, "addresses"))
		notReady := s.within(cow.List(subset, "notReadyAddresses"))
		if len(addresses)+len(notReady) > 0 {
			subsets = append(subsets, withList(withList(subset, "addresses", addresses), "notReadyAddresses", notReady))
		}
		anyReady = anyReady || len(addresses) > 0
	}
	if s.fallsBack() && !anyReady {
		return obj.Object
	}
	return withList(obj.Object, "subsets", subsets)
}

func withList(m map[string]any, key string, list []any) map[string]any {
	if len(list) == 0 {
		return cow.Delete(m, key)
	}
	return cow.Set(m, list, key)
}
