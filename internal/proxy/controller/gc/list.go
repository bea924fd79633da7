package gc

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// eachPage reads a consistent list of the latest state. client-go's pager would
// fetch pages ahead, and pages of pods are large.
func eachPage[Page metav1.ListInterface](
	ctx context.Context, list func(context.Context, metav1.ListOptions) (Page, error), labels string, visit func(Page),
) error {
	options := metav1.ListOptions{LabelSelector: labels, Limit: pageSize}
	for {
		page, err := list(ctx, options)
		if err != nil {
			return err
		}
		visit(page)
		if options.Continue = page.GetContinue(); options.Continue == "" {
			return nil
		}
	}
}

// eachObject visits every object of a resource. Of Secrets and ConfigMaps, which
// can refer only by annotation, it never fetches the data.
func (s *Surveyor) eachObject(
	ctx context.Context, resource schema.GroupVersionResource, visit func(namespace, name string, content map[string]any),
) error {
	if resource.Group == "" && (resource.Resource == secrets || resource.Resource == configMaps) {
		return eachPage(ctx, s.metadata.Resource(resource).List, "", func(page *metav1.PartialObjectMetadataList) {
			for _, o := range page.Items {
				annotations := make(map[string]any, len(o.Annotations))
				for key, value := range o.Annotations {
					annotations[key] = value
				}
				visit(o.Namespace, o.Name, map[string]any{"annotations": annotations})
			}
		})
	}
	return eachPage(ctx, s.dynamic.Resource(resource).List, "", func(page *unstructured.UnstructuredList) {
		for _, o := range page.Items {
			visit(o.GetNamespace(), o.GetName(), o.Object)
		}
	})
}
