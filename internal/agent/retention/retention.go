// Package retention decides what stays on a node although nobody reads it: all
// that its pods need to start again after a reboot without the link.
package retention

import (
	"bytes"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/pkg/transport"
)

// Pods are the node's own.
type Pods []transport.Item

// IsPodsOfNode reports whether a query is kubelet's for all the pods of a node.
func IsPodsOfNode(q transport.Query) bool {
	byNodeAlone := strings.HasPrefix(q.FieldSelector, "spec.nodeName=") && !strings.Contains(q.FieldSelector, ",")
	return q.Resource.GroupResource() == schema.GroupResource{Resource: "pods"} && q.Namespace == "" && q.LabelSelector == "" && byNodeAlone
}

// Confidential reports whether a node may read a resource only on behalf of its pods.
func Confidential(resource schema.GroupVersionResource) bool {
	return resource.Group == "" && (resource.Resource == "secrets" || resource.Resource == "configmaps")
}

// NeedQuery reports whether one of the node's collections must stay. kubelet
// stops watching immutable and idle Secrets and ConfigMaps, but needs them again.
func (p Pods) NeedQuery(q transport.Query) bool {
	name, named := strings.CutPrefix(q.FieldSelector, "metadata.name=")
	return named && Confidential(q.Resource) && p.mention(types.NamespacedName{Namespace: q.Namespace, Name: name})
}

// NeedObject reports whether the response to one of the node's gets must stay,
// because kubelet makes it only when it or a pod starts.
func (p Pods) NeedObject(resource schema.GroupVersionResource, key types.NamespacedName) bool {
	switch resource.Resource {
	case "nodes", "csinodes", "serviceaccounts", "persistentvolumeclaims", "persistentvolumes", "volumeattachments", "resourceclaims":
		return true
	default:
		return Confidential(resource) && p.mention(key)
	}
}

// mention errs on the side of keeping: any string in a pod that equals the name counts.
func (p Pods) mention(key types.NamespacedName) bool {
	quoted := []byte(`"` + key.Name + `"`)
	return slices.ContainsFunc(p, func(pod transport.Item) bool {
		return pod.Key.Namespace == key.Namespace && bytes.Contains(pod.JSON, quoted)
	})
}
