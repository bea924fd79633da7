package route

import (
	"encoding/json"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

// StepName names Step in what `edgeproxy explain` prints.
const StepName = "(tunnel)"

// Step gives nodes every Node as kubelet reported it. Otherwise kubelet would undo
// the route, and give its pods the replica's address as their hostIP. It comes first
// in every chain, also with the tunnel off, since another replica may have it on.
func Step() filter.Step { return filter.Step{Name: StepName, Filter: realAddress{}} }

type realAddress struct{}

// Spec says Restorable so that a node's write keeps the Record. Should one change
// the status, the replica writes the route again.
func (realAddress) Spec() filter.Spec {
	return filter.Spec{Resources: []schema.GroupResource{filter.Nodes().GroupResource()}, Restorable: true}
}

func (realAddress) Apply(node *unstructured.Unstructured, _ *filter.Reader) (filter.Result, error) {
	annotations := cow.Map(node.Object, "metadata", "annotations")
	if annotations[Annotation] == nil {
		return filter.Keep(), nil
	}
	// Only what Read reads is encoded: most of a Node is images and managedFields.
	encoded, err := json.Marshal(map[string]any{
		"metadata": map[string]any{"annotations": map[string]any{Annotation: annotations[Annotation]}},
		"status": map[string]any{
			"addresses":       cow.Get(node.Object, "status", "addresses"),
			"daemonEndpoints": cow.Get(node.Object, "status", "daemonEndpoints"),
		},
	})
	if err != nil {
		return filter.Keep(), err
	}
	reported := Read(encoded).Real()

	metadata := cow.Delete(cow.Map(node.Object, "metadata"), "annotations")
	if len(annotations) > 1 {
		metadata["annotations"] = cow.Delete(annotations, Annotation)
	}
	status := cow.Set(cow.Map(node.Object, "status"), int64(reported.Port), "daemonEndpoints", "kubeletEndpoint", "Port")
	status = cow.Delete(status, "addresses")
	for _, a := range reported.Addresses {
		status = cow.Append(status, "addresses", map[string]any{"type": string(a.Type), "address": a.Address})
	}
	return filter.Replace(cow.Object(cow.Set(cow.Set(node.Object, metadata, "metadata"), status, "status"))), nil
}
