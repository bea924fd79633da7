package podidentity

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

// BehaviourAnnotation keeps an identity from other namespaces, if its value is namespaced.
const BehaviourAnnotation = "aadpodidentity.k8s.io/Behavior"

// Pod is all that matching needs to know of a pod.
type Pod struct {
	Namespace string
	NodeName  string
	Labels    map[string]string
}

// PodOf describes a pod.
func PodOf(pod *unstructured.Unstructured) Pod {
	return Pod{Namespace: pod.GetNamespace(), NodeName: cow.String(pod.Object, "spec", "nodeName"), Labels: pod.GetLabels()}
}

// Source supplies the cluster's objects. Resolve changes nothing that it returns.
type Source interface {
	// Bindings returns at least the bindings with that selector, from one
	// namespace or, if it is empty, from all.
	Bindings(namespace, selector string) []*unstructured.Unstructured
	// Exceptions returns the exceptions of a namespace.
	Exceptions(namespace string) []*unstructured.Unstructured
	// Identity returns an identity, or nil.
	Identity(namespace, name string) *unstructured.Unstructured
}

// Match is an identity of a pod, with the binding that grants it.
type Match struct {
	Binding, Identity *unstructured.Unstructured
}

// Resolve returns a pod's identities, ordered by the name and then the namespace
// of their bindings. An identity that several bindings grant appears once, with
// the first. Missing and invalid identities are left out. For a pod that is
// unscheduled or lacks BindingLabel, source is not consulted.
func Resolve(pod Pod, source Source, crossNamespace bool) []Match {
	selector := pod.Labels[BindingLabel]
	if selector == "" || pod.NodeName == "" {
		return nil
	}
	namespace := pod.Namespace
	if crossNamespace {
		namespace = ""
	}
	var bindings []*unstructured.Unstructured
	for _, binding := range source.Bindings(namespace, selector) {
		if Selector(binding) == selector && CheckBinding(binding) == nil {
			bindings = append(bindings, binding)
		}
	}
	if len(bindings) == 0 {
		return nil
	}
	for _, exception := range source.Exceptions(pod.Namespace) {
		if Excepts(exception, pod.Labels) {
			return nil
		}
	}
	slices.SortFunc(bindings, func(a, b *unstructured.Unstructured) int {
		return cmp.Or(cmp.Compare(a.GetName(), b.GetName()), cmp.Compare(a.GetNamespace(), b.GetNamespace()))
	})

	var matches []Match
	for _, binding := range bindings {
		home, name := binding.GetNamespace(), IdentityName(binding)
		granted := func(m Match) bool { return m.Binding.GetNamespace() == home && IdentityName(m.Binding) == name }
		if slices.ContainsFunc(matches, granted) {
			continue
		}
		identity := source.Identity(home, name)
		if identity == nil || CheckIdentity(identity) != nil {
			continue
		}
		if home == pod.Namespace || crossNamespace && !namespaced(identity) {
			matches = append(matches, Match{Binding: binding, Identity: identity})
		}
	}
	return matches
}

// Excepts reports whether any one pair of an exception matches a pod's labels:
// the key exactly, and the value in any case.
func Excepts(exception *unstructured.Unstructured, podLabels map[string]string) bool {
	for key, item := range cow.Map(exception.Object, "spec", "podLabels") {
		want, isString := item.(string)
		if got, ok := podLabels[key]; ok && isString && strings.EqualFold(got, want) {
			return true
		}
	}
	return false
}

func namespaced(identity *unstructured.Unstructured) bool {
	return strings.EqualFold(cow.String(identity.Object, "metadata", "annotations", BehaviourAnnotation), "namespaced")
}
