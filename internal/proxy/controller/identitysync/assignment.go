package identitysync

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"edgeproxy.io/edgeproxy/internal/kube/podidentity"
	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

const (
	managedByLabel = "app.kubernetes.io/managed-by"
	manager        = "edgeproxy"
	nodeLabel      = "nodename"
)

// names returns what an assignment may be called, best first.
func names(pod, identity cache.Key) []string {
	const limit = validation.DNS1123SubdomainMaxLength
	plain := pod.Name + "-" + pod.Namespace + "-" + identity.Name
	hashed := withHash(plain, pod.String()+"/"+identity.String(), limit)
	if len(plain) > limit {
		return []string{hashed}
	}
	return []string{plain, hashed}
}

// withHash ends a name with a hash of seed, within limit.
func withHash(name, seed string, limit int) string {
	sum := sha256.Sum256([]byte(seed))
	suffix := fmt.Sprintf("-%x", sum[:5])
	return strings.TrimRight(name[:min(len(name), limit-len(suffix))], ".-") + suffix
}

// nodeLabelValue is the node's name, unless that is too long for a label.
func nodeLabelValue(node string) string {
	if len(node) <= validation.DNS1123LabelMaxLength {
		return node
	}
	return withHash(node, node, validation.DNS1123LabelMaxLength)
}

func blankAssignment(namespace, name string) *unstructured.Unstructured {
	u := &unstructured.Unstructured{}
	u.SetGroupVersionKind(podidentity.Assignments().GroupVersion().WithKind("AzureAssignedIdentity"))
	u.SetNamespace(namespace)
	u.SetName(name)
	return u
}

// assign returns a copy of base that records match for pod. What others have
// added to base stays.
func assign(base *unstructured.Unstructured, pod *cache.Object, match podidentity.Match) *unstructured.Unstructured {
	u := base.DeepCopy()
	u.SetLabels(labels.Merge(u.GetLabels(), labels.Set{managedByLabel: manager, nodeLabel: nodeLabelValue(pod.NodeName())}))

	others := slices.DeleteFunc(u.GetOwnerReferences(), func(owner metav1.OwnerReference) bool { return owner.Kind == "Pod" })
	u.SetOwnerReferences(append(others,
		metav1.OwnerReference{APIVersion: "v1", Kind: "Pod", Name: pod.Key().Name, UID: pod.UID(), Controller: new(true)}))

	spec := map[string]any{}
	maps.Copy(spec, cow.Map(u.Object, "spec"))
	spec["azureIdentityRef"], spec["azureBindingRef"] = embedded(match.Identity), embedded(match.Binding)
	spec["pod"], spec["podNamespace"], spec["nodename"] = pod.Key().Name, pod.Key().Namespace, pod.NodeName()
	u.Object["spec"] = spec
	return u
}

// embedded leaves out an object's bookkeeping, which would cause needless
// writes, and kubectl's copy of it, which would repeat the clientPassword.
func embedded(object *unstructured.Unstructured) map[string]any {
	u := object.DeepCopy()
	for _, field := range []string{"resourceVersion", "generation", "managedFields"} {
		unstructured.RemoveNestedField(u.Object, "metadata", field)
	}
	unstructured.RemoveNestedField(u.Object, "metadata", "annotations", corev1.LastAppliedConfigAnnotation)
	if len(u.GetAnnotations()) == 0 {
		u.SetAnnotations(nil)
	}
	return u.Object
}
