package pod

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

// Is reports whether obj is a Pod.
func Is(obj *unstructured.Unstructured) bool {
	return obj.GetAPIVersion() == "v1" && obj.GetKind() == "Pod"
}

// IsMirror reports whether a pod only mirrors a static pod, which kubelet runs from its file.
func IsMirror(pod *unstructured.Unstructured) bool {
	return cow.Get(pod.Object, "metadata", "annotations", mirrorAnnotation) != nil
}

// TemplatePath returns where a workload has its pod template, or nil. It goes by
// the layout and not the kind, so it finds those of custom workloads too.
func TemplatePath(obj *unstructured.Unstructured) []string {
	for _, path := range [][]string{{"spec", "template"}, {"spec", "jobTemplate", "spec", "template"}, {"template"}} {
		if cow.List(cow.Get(obj.Object, path...), "spec", "containers") != nil {
			return path
		}
	}
	return nil
}

// Of returns obj if it is a Pod, a pod with the workload's name made from its
// template if it has one, and otherwise nil. The pod shares its content with obj.
func Of(obj *unstructured.Unstructured) *unstructured.Unstructured {
	if Is(obj) {
		return obj
	}
	path := TemplatePath(obj)
	if path == nil {
		return nil
	}
	template := cow.Map(obj.Object, path...)
	metadata := map[string]any{"name": obj.GetName(), "namespace": obj.GetNamespace()}
	for _, field := range []string{"labels", "annotations"} {
		if entries := cow.Map(template, "metadata", field); len(entries) > 0 {
			metadata[field] = entries
		}
	}
	return cow.Object(map[string]any{"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]})
}
