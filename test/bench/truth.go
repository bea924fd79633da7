package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/test/rig"
)

type object interface {
	metav1.Object
	runtime.Object
}

// truth works out what a node should hold from a new list, with none of the
// product's code.
type truth struct {
	resource resource
	objects  map[string][]object // by field selector
	scoped   map[string]bool     // by Service name
	groupOf  map[string]string   // by node name
	// passed spares decoding the same bytes for each node of a group.
	passed map[groupKey][]byte
}

type groupKey struct {
	group string
	key   types.NamespacedName
}

func (s *site) readTruth(ctx context.Context, r resource) (*truth, error) {
	t := &truth{resource: r, objects: map[string][]object{}, scoped: map[string]bool{}, groupOf: map[string]string{}, passed: map[groupKey][]byte{}}
	for _, n := range s.nodes {
		t.groupOf[n.name] = n.group
	}
	serviceList, err := s.client.CoreV1().Services("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for i := range serviceList.Items {
		service := &serviceList.Items[i]
		t.scoped[service.Name] = cmp.Equal(service.Annotations, rig.ScopedService("", "").Annotations)
		if r == services {
			t.add("", service)
		}
	}
	if r == endpointSlices {
		list, err := s.client.DiscoveryV1().EndpointSlices("").List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, err
		}
		for i := range list.Items {
			t.add("", &list.Items[i])
		}
	}
	if r == pods {
		list, err := s.client.CoreV1().Pods("").List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, err
		}
		for i := range list.Items {
			t.add(list.Items[i].Spec.NodeName, &list.Items[i])
		}
	}
	if len(t.objects) == 0 {
		return nil, fmt.Errorf("found no %s to compare with", r)
	}
	return t, nil
}

func (t *truth) add(node string, o object) {
	o.SetManagedFields(nil)
	selector := t.resource.selector(node)
	t.objects[selector] = append(t.objects[selector], o)
}

// check returns an error unless held is exactly what the node should have.
func (t *truth) check(n node, held map[types.NamespacedName][]byte) error {
	objects := t.objects[t.resource.selector(n.name)]
	if len(held) != len(objects) {
		return fmt.Errorf("%s holds %d %s, and should hold %d", n.name, len(held), t.resource, len(objects))
	}
	for _, stored := range objects {
		key := types.NamespacedName{Namespace: stored.GetNamespace(), Name: stored.GetName()}
		data := held[key]
		if data == nil {
			return fmt.Errorf("%s lacks %s %s", n.name, t.resource, key)
		}
		if bytes.Equal(data, t.passed[groupKey{n.group, key}]) {
			continue
		}
		want, got := t.view(n, stored)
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
		t.passed[groupKey{n.group, key}] = data
	}
	return nil
}

// view returns what a node should see of an object, and an empty one of its type.
func (t *truth) view(n node, stored object) (want, empty object) {
	switch stored := stored.(type) {
	case *discoveryv1.EndpointSlice:
		slice := *stored
		if t.scoped[slice.Labels[discoveryv1.LabelServiceName]] {
			slice.Endpoints = slices.DeleteFunc(slices.Clone(slice.Endpoints), func(e discoveryv1.Endpoint) bool {
				return e.NodeName == nil || t.groupOf[*e.NodeName] != n.group
			})
		}
		return &slice, &discoveryv1.EndpointSlice{}
	case *corev1.Service:
		return stored, &corev1.Service{}
	default:
		return stored, &corev1.Pod{}
	}
}
