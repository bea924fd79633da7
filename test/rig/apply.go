package rig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/kubernetes/scheme"
)

// Apply applies YAML or JSON manifests in order, by server-side apply. An
// object without a namespace goes to default. It waits for each
// CustomResourceDefinition to be served.
func (c *Cluster) Apply(ctx context.Context, manifests string) error {
	decoder := yaml.NewYAMLOrJSONDecoder(strings.NewReader(manifests), 4096)
	for {
		// Straight into a map, the decoder would round large integers.
		var document runtime.RawExtension
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return fmt.Errorf("read manifests: %w", err)
		case len(document.Raw) == 0:
			continue
		}
		var object unstructured.Unstructured
		if err := object.UnmarshalJSON(document.Raw); err != nil {
			return fmt.Errorf("read manifests: %w", err)
		}
		if err := c.apply(ctx, &object); err != nil {
			return err
		}
	}
}

// ApplyObjects is Apply for built-in typed objects and unstructured ones, such
// as those from Service and EndpointSlice. It creates or updates.
func (c *Cluster) ApplyObjects(ctx context.Context, objects ...runtime.Object) error {
	for _, object := range objects {
		kinds, _, err := scheme.Scheme.ObjectKinds(object)
		if err != nil {
			return err
		}
		var converted unstructured.Unstructured
		if converted.Object, err = runtime.DefaultUnstructuredConverter.ToUnstructured(object); err != nil {
			return err
		}
		converted.SetGroupVersionKind(kinds[0])
		if err := c.apply(ctx, &converted); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cluster) apply(ctx context.Context, object *unstructured.Unstructured) error {
	kind := object.GroupVersionKind()
	resource, err := c.resourceOf(kind)
	if err != nil {
		return fmt.Errorf("apply %s %s: %w", kind.Kind, object.GetName(), err)
	}
	namespace := ""
	if resource.Namespaced {
		namespace = cmp.Or(object.GetNamespace(), "default")
	}
	_, err = c.Dynamic.Resource(kind.GroupVersion().WithResource(resource.Name)).Namespace(namespace).
		Apply(ctx, object.GetName(), object, metav1.ApplyOptions{FieldManager: "rig", Force: true})
	if err != nil {
		return fmt.Errorf("apply %s %s: %w", kind.Kind, object.GetName(), err)
	}
	switch kind.Kind {
	case "Namespace":
		return c.furnish(ctx, object.GetName())
	case "CustomResourceDefinition":
		return c.awaitServed(ctx, object)
	}
	return nil
}

func (c *Cluster) resourceOf(kind schema.GroupVersionKind) (metav1.APIResource, error) {
	list, err := c.Client.Discovery().ServerResourcesForGroupVersion(kind.GroupVersion().String())
	if err != nil {
		return metav1.APIResource{}, err
	}
	for _, resource := range list.APIResources {
		if resource.Kind == kind.Kind && !strings.Contains(resource.Name, "/") {
			return resource, nil
		}
	}
	return metav1.APIResource{}, fmt.Errorf("the cluster does not serve %s", kind)
}

// awaitServed takes a definition that the API server accepted, so its fields
// are there and well typed.
func (c *Cluster) awaitServed(ctx context.Context, definition *unstructured.Unstructured) error {
	group, _, _ := unstructured.NestedString(definition.Object, "spec", "group")
	kind, _, _ := unstructured.NestedString(definition.Object, "spec", "names", "kind")
	versions, _, _ := unstructured.NestedSlice(definition.Object, "spec", "versions")
	for _, entry := range versions {
		version, _ := entry.(map[string]any)
		name, _ := version["name"].(string)
		if served, _ := version["served"].(bool); !served {
			continue
		}
		err := Poll(ctx, func() error {
			_, err := c.resourceOf(schema.GroupVersionKind{Group: group, Version: name, Kind: kind})
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}
