package strip

import (
	"reflect"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

// remove returns the target node's copy of obj, and whether that differs from obj.
//
// Every 10 s kubelet compares parts of its Node and its pods with what it knows, and
// sends what is missing. Stripping those would cost bytes, so their own node keeps them.
func (s *strip) remove(obj *unstructured.Unstructured, r *filter.Reader) (content map[string]any, changed bool) {
	content, changed = s.fields.fromMap(obj.Object)
	if !changed {
		return content, false
	}
	spared := sparedPaths(obj, content, r)
	for _, path := range spared {
		content = cow.Set(content, cow.Get(obj.Object, path...), path...)
	}
	return content, len(spared) == 0 || !reflect.DeepEqual(content, obj.Object)
}

// sparedPaths lists the parts of obj that the target's kubelet reconciles, and that differ in stripped.
func sparedPaths(obj *unstructured.Unstructured, stripped map[string]any, r *filter.Reader) (spared [][]string) {
	owner, paths := reconciledBy(obj, r.Resource().GroupResource())
	for _, path := range paths {
		if !reflect.DeepEqual(cow.Get(obj.Object, path...), cow.Get(stripped, path...)) {
			spared = append(spared, path)
		}
	}
	// The node is read last, so that all nodes share the result wherever they can.
	if len(spared) == 0 || owner == "" {
		return nil
	}
	if _, isOwner := r.Node().Among(owner); !isOwner {
		return nil
	}
	return spared
}

// reconciledBy returns the node whose kubelet keeps parts of obj up to date, and those parts.
func reconciledBy(obj *unstructured.Unstructured, resource schema.GroupResource) (node string, paths [][]string) {
	switch resource {
	case filter.Nodes().GroupResource():
		return obj.GetName(), [][]string{{"status"}, {"metadata", "labels", corev1.LabelOSStable}, {"metadata", "labels", corev1.LabelArchStable}}
	case schema.GroupResource{Resource: "pods"}:
		return cow.String(obj.Object, "spec", "nodeName"), [][]string{{"status"}}
	default:
		return "", nil
	}
}
