package manifest

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/client-go/kubernetes/scheme"
	strictjson "sigs.k8s.io/json"

	"edgeproxy.io/edgeproxy/internal/inputlimit"
	"edgeproxy.io/edgeproxy/internal/kube/resourcename"
)

// maxFaults is how many of an object's wrong labels a warning names.
const maxFaults = 5

var errNotAnObject = errors.New("this is not a Kubernetes object, which has apiVersion, kind and metadata.name")

// add takes an object or a list of them. list is the list that holds value, if any.
func (r *reader) add(source string, value any, list *unstructured.Unstructured) error {
	if items, ok := value.([]any); ok {
		return r.addItems(source, items, nil)
	}
	content, ok := value.(map[string]any)
	if !ok {
		return fmt.Errorf("%s: %w", source, errNotAnObject)
	}
	obj := &unstructured.Unstructured{Object: content}
	// The API server leaves the type out of the items of a typed list.
	if list != nil && list.GetKind() != "List" && obj.GetKind() == "" && obj.GetAPIVersion() == "" {
		obj.SetKind(strings.TrimSuffix(list.GetKind(), "List"))
		obj.SetAPIVersion(list.GetAPIVersion())
	}
	if items, has := content["items"]; obj.GetKind() == "List" || has && strings.HasSuffix(obj.GetKind(), "List") {
		all, ok := items.([]any)
		if !ok && items != nil {
			return fmt.Errorf("%s: the items of the %s are not a list", source, obj.GetKind())
		}
		return r.addItems(source, all, obj)
	}
	if err := r.check(source, obj); err != nil {
		return fmt.Errorf("%s: %w", source, err)
	}
	r.objects = append(r.objects, Object{Unstructured: obj, Source: source})
	return nil
}

func (r *reader) addItems(source string, items []any, list *unstructured.Unstructured) error {
	for i, item := range items {
		if item == nil {
			continue
		}
		err := r.add(fmt.Sprintf("%s: items[%d]", source, i), item, list)
		if errors.Is(err, errNotAnObject) && (list != nil || i > 0) {
			// Among objects it is a fault, not some other kind of file to skip.
			return errors.New(err.Error())
		} else if err != nil {
			return err
		}
	}
	return nil
}

// check refuses an object that filters would misread, and warns of one that
// the API server would refuse.
func (r *reader) check(source string, obj *unstructured.Unstructured) error {
	kind := obj.GetKind()
	gv, gvErr := schema.ParseGroupVersion(obj.GetAPIVersion())
	builtin := slices.IndexFunc(r.builtins, func(b resourcename.Builtin) bool { return strings.EqualFold(b.Kind, kind) })
	known := slices.ContainsFunc(r.builtins, func(b resourcename.Builtin) bool { return b.Group == gv.Group && b.Kind == kind })
	switch {
	case obj.Object["metadata"] == nil && builtin < 0:
		return errNotAnObject
	case kind == "":
		return errors.New("the object has no kind")
	case len(validation.IsDNS1035Label(strings.ToLower(kind))) > 0:
		return fmt.Errorf("%q is not a kind; write one such as Service", kind)
	case gvErr != nil || len(validation.IsDNS1035Label(gv.Version)) > 0:
		return fmt.Errorf("the %s needs an apiVersion such as v1 or apps/v1", kind)
	case builtin >= 0 && !known && (!strings.Contains(gv.Group, ".") || gv.Group == r.builtins[builtin].Group):
		b := r.builtins[builtin]
		return fmt.Errorf("%s has no kind %s; write kind %s with apiVersion %s", gv, kind, b.Kind, schema.GroupVersion{Group: b.Group, Version: "v1"})
	}

	data, err := json.Marshal(obj.Object)
	if err != nil {
		return err
	}
	typed, schemeErr := scheme.Scheme.New(obj.GroupVersionKind())
	if schemeErr != nil {
		typed = &metav1.PartialObjectMetadata{}
	}
	if err := inputlimit.Object().TypedJSON(data, typed); err != nil {
		return fmt.Errorf("the %s is too large: %w", kind, err)
	}
	if err := kjson.Unmarshal(data, &metav1.PartialObjectMetadata{}); err != nil {
		return fmt.Errorf("the metadata of the %s is wrong (names, labels and annotations such as 1, true or no need quotes): %w", kind, err)
	}
	if obj.GetName() == "" {
		return fmt.Errorf("the %s has no metadata.name", kind)
	}
	if schemeErr == nil {
		unknown, err := strictjson.UnmarshalStrict(data, typed, strictjson.DisallowUnknownFields)
		if err != nil {
			r.warnf("%s: the API server would refuse %s %s: %v", source, kind, obj.GetName(), err)
		}
		for _, fault := range unknown {
			r.warnf("%s: %s %s: %v; check its spelling and indentation", source, kind, obj.GetName(), fault)
		}
	}
	if !known {
		r.checkCustom(source, obj)
	}
	normalise(obj)
	// Filters compare these exactly, so a stray space or capital changes the result.
	faults := metavalidation.ValidateLabels(obj.GetLabels(), field.NewPath("metadata", "labels"))
	if namespace := obj.GetNamespace(); namespace != "" && len(validation.IsDNS1123Label(namespace)) > 0 {
		faults = append(faults, field.Invalid(field.NewPath("metadata", "namespace"), namespace, "use lower-case letters, digits and -"))
	}
	if len(faults) > 0 {
		r.warnf("%s: the API server would refuse %s %s: %v", source, kind, obj.GetName(), faults[:min(len(faults), maxFaults)].ToAggregate())
	}
	return nil
}

// normalise gives labels and annotations the form in which the API server returns them.
func normalise(obj *unstructured.Unstructured) {
	metadata, _ := obj.Object["metadata"].(map[string]any)
	for _, name := range []string{"labels", "annotations"} {
		entries, _ := metadata[name].(map[string]any)
		if len(entries) == 0 {
			delete(metadata, name)
		}
		for key, value := range entries {
			if value == nil {
				entries[key] = ""
			}
		}
	}
}

func (r *reader) distinct() []Object {
	type identity struct {
		schema.GroupResource
		namespace, name string
	}
	var objects []Object
	places := map[identity]int{}
	for _, o := range r.objects {
		id := identity{o.Resource.GroupResource(), o.GetNamespace(), o.GetName()}
		i, seen := places[id]
		if !seen {
			places[id], objects = len(objects), append(objects, o)
			continue
		}
		if !reflect.DeepEqual(objects[i].Object, o.Object) {
			r.warnf("%s: %s replaces the one in %s", o.Source, o, objects[i].Source)
		}
		objects[i] = o
	}
	return objects
}
