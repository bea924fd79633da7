package manifest

import (
	"encoding/json"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	strictjson "sigs.k8s.io/json"

	"edgeproxy.io/edgeproxy/pkg/filter/nearmiss"
)

// checkCustom warns of what can be told about a kind that has no schema here: that
// it is a misspelt built-in one, or has its labels or annotations where nothing reads them.
func (r *reader) checkCustom(source string, obj *unstructured.Unstructured) {
	gvk := obj.GroupVersionKind()
	if scheme.Scheme.Recognizes(gvk) {
		return
	}
	for _, b := range r.builtins {
		misspeltKind := gvk.Group == b.Group && (nearmiss.Typo(gvk.Kind, b.Kind) || strings.EqualFold(gvk.Kind, b.Resource))
		if misspeltKind || gvk.Kind == b.Kind && nearmiss.Typo(gvk.Group, b.Group) {
			r.warnf("%s: %s of %s is taken for a custom kind; the built-in one is %s of %s",
				source, gvk.Kind, gvk.GroupVersion(), b.Kind, schema.GroupVersion{Group: b.Group, Version: "v1"})
			break
		}
	}

	common := map[string]any{"metadata": obj.Object["metadata"]}
	for _, field := range []string{"labels", "annotations"} {
		if obj.Object[field] != nil {
			common[field] = nil
		}
	}
	data, _ := json.Marshal(common) // check has encoded and decoded the metadata
	unknown, _ := strictjson.UnmarshalStrict(data, &metav1.PartialObjectMetadata{}, strictjson.DisallowUnknownFields)
	for _, fault := range unknown {
		r.warnf("%s: %s %s: %v; check its spelling and indentation", source, gvk.Kind, obj.GetName(), fault)
	}
}
