package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
)

type object interface {
	metav1.Object
	runtime.Object
}

// truth works out what a node should hold from a new list, with none of the
// product's code.
type truth struct {
	resource  resource
	objects   map[string][]object // by selection
	scoped    map[string]bool     // by Service name
	groupOf   map[string]string   // by node name
	fallsBack map[string]bool     // by Service name
	// served has the groups in which a Service has a ready endpoint.
	served map[groupKey]bool
	// passed spares decoding the same bytes again. Its group is empty for what is not scoped.
	passed map[groupKey][]byte
}

type groupKey struct {
	group string
	key   types.NamespacedName
}

func (s *site) list(ctx context.Context, r resource) ([]runtime.Object, error) {
	list, err := s.client.CoreV1().RESTClient().Get().AbsPath(r.path("")).DoRaw(ctx)
	if err != nil {
		return nil, err
	}
	decoded, err := runtime.Decode(scheme.Codecs.UniversalDeserializer(), list)
	if err != nil {
		return nil, err
	}
	return meta.ExtractList(decoded)
}

func (s *site) readTruth(ctx context.Context, r resource) (*truth, error) {
	t := &truth{
		resource: r, objects: map[string][]object{}, scoped: map[string]bool{}, groupOf: map[string]string{},
		fallsBack: map[string]bool{}, served: map[groupKey]bool{}, passed: map[groupKey][]byte{},
	}
	for _, n := range s.nodes {
		t.groupOf[n.name] = n.group
	}
	if r == endpointSlices {
		list, err := s.client.CoreV1().Services("").List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, err
		}
		for _, service := range list.Items {
			t.scoped[service.Name] = service.Annotations[scopeAnnotation] != ""
			t.fallsBack[service.Name] = service.Annotations[fallbackAnnotation] != ""
		}
	}
	objects, err := s.list(ctx, r)
	if err != nil {
		return nil, err
	}
	if len(objects) == 0 {
		return nil, fmt.Errorf("found no %s to compare with", r)
	}
	for _, o := range objects {
		t.add(o.(object))
	}
	return t, nil
}

func (t *truth) add(o object) {
	o.SetManagedFields(nil)
	var node string
	switch o := o.(type) {
	case *corev1.Pod:
		node = o.Spec.NodeName
	case *discoveryv1.EndpointSlice:
		for _, e := range o.Endpoints {
			if e.NodeName != nil && *e.Conditions.Ready {
				t.served[groupKey{t.groupOf[*e.NodeName], serviceOf(o)}] = true
			}
		}
	}
	for _, selection := range selections(o.GetName(), node) {
		t.objects[selection] = append(t.objects[selection], o)
	}
}

func serviceOf(slice *discoveryv1.EndpointSlice) types.NamespacedName {
	return types.NamespacedName{Namespace: slice.Namespace, Name: slice.Labels[discoveryv1.LabelServiceName]}
}

// check returns an error unless held is exactly what the node should have of a selection.
func (t *truth) check(n node, selection string, held map[types.NamespacedName][]byte) error {
	objects := t.objects[selection]
	if len(held) != len(objects) {
		return fmt.Errorf("%s holds %d %s, and should hold %d", n.name, len(held), t.resource, len(objects))
	}
	for _, stored := range objects {
		key := types.NamespacedName{Namespace: stored.GetNamespace(), Name: stored.GetName()}
		data := held[key]
		if data == nil {
			return fmt.Errorf("%s lacks %s %s", n.name, t.resource, key)
		}
		group := t.scope(n, stored)
		if bytes.Equal(data, t.passed[groupKey{group, key}]) {
			continue
		}
		want, got := t.view(group, stored), reflect.New(reflect.TypeOf(stored).Elem()).Interface().(object)
		if err := json.Unmarshal(data, got); err != nil {
			return fmt.Errorf("%s holds %s %s: %w", n.name, t.resource, key, err)
		}
		// A node is not sent a change to these alone.
		for _, o := range []object{want, got} {
			o.SetResourceVersion("")
			o.SetGeneration(0)
			o.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
		}
		if !equality.Semantic.DeepEqual(want, got) {
			return fmt.Errorf("%s holds a wrong copy of %s %s (-want +got):\n%s", n.name, t.resource, key, cmp.Diff(want, got))
		}
		t.passed[groupKey{group, key}] = data
	}
	return nil
}

// scope returns the group to which a node's copy is narrowed, if any.
func (t *truth) scope(n node, stored object) string {
	slice, isSlice := stored.(*discoveryv1.EndpointSlice)
	if !isSlice {
		return ""
	}
	service := serviceOf(slice)
	fallsBack := t.fallsBack[service.Name] && !t.served[groupKey{n.group, service}]
	if !t.scoped[service.Name] || fallsBack {
		return ""
	}
	return n.group
}

// view narrows an object to a scope.
func (t *truth) view(group string, stored object) object {
	if group == "" {
		return stored
	}
	slice := *stored.(*discoveryv1.EndpointSlice)
	slice.Endpoints = slices.DeleteFunc(slices.Clone(slice.Endpoints), func(e discoveryv1.Endpoint) bool {
		return e.NodeName == nil || t.groupOf[*e.NodeName] != group
	})
	return &slice
}
