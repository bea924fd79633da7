package identity

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	kubepod "edgeproxy.io/edgeproxy/internal/kube/pod"
	"edgeproxy.io/edgeproxy/internal/kube/podidentity"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
	"edgeproxy.io/edgeproxy/pkg/filter/nearmiss"
)

// Advise implements filter.Adviser.
func (f *identity) Advise(obj *unstructured.Unstructured, r *filter.Reader) []filter.Advice {
	switch r.Resource().GroupResource() {
	case podidentity.Bindings().GroupResource():
		return checkSpec(obj, podidentity.CheckBinding(obj), "selector", "azureIdentity")
	case podidentity.Identities().GroupResource():
		return append(checkSpec(obj, podidentity.CheckIdentity(obj), "clientID", "tenantID", "type"), filter.Mistakes(nearmiss.Find(obj,
			nearmiss.Key{Kind: obj.GetKind(), Field: nearmiss.Annotation, Name: podidentity.BehaviourAnnotation})...)...)
	case podidentity.Exceptions().GroupResource():
		return checkSpec(obj, podidentity.CheckException(obj), "podLabels")
	case podidentity.Assignments().GroupResource():
		return checkSpec(obj, nil, "nodename")
	}
	pod := kubepod.Of(obj)
	if pod == nil {
		return nil
	}
	labels := cow.Map(pod.Object, "metadata", "labels")
	if labels[podidentity.BindingLabel] != nil {
		return f.whyUnbound(pod, r)
	}
	misses := nearmiss.Find(obj, nearmiss.Key{Kind: "Pod", Field: nearmiss.Label, Name: podidentity.BindingLabel})
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		// Such as aadpodidentity, after the API group.
		if len(misses) == 0 && strings.HasPrefix(strings.ToLower(key), "aadpodid") {
			misses = append(misses, fmt.Sprintf("the label %q is not read; the filter reads the label %s", key, podidentity.BindingLabel))
		}
	}
	return filter.Mistakes(misses...)
}

// checkSpec reports fault, if any, and the fields that are misspelt or outside the spec.
func checkSpec(obj *unstructured.Unstructured, fault error, fields ...string) []filter.Advice {
	var found []string
	spec := cow.Map(obj.Object, "spec")
	for _, field := range fields {
		switch key, misspelt := nearmiss.Among(spec, field); {
		case spec[field] != nil:
		case misspelt:
			found = append(found, fmt.Sprintf("spec.%s is not read; write spec.%s", key, field))
		case obj.Object[field] != nil:
			found = append(found, fmt.Sprintf("%s is not read outside the spec; check its indentation", field))
		}
	}
	if fault != nil && len(found) == 0 {
		found = append(found, fault.Error())
	}
	return filter.Mistakes(found...)
}

// whyUnbound says why a pod with the binding label gets no identity on the target node.
func (f *identity) whyUnbound(obj *unstructured.Unstructured, r *filter.Reader) []filter.Advice {
	pod := podidentity.PodOf(obj)
	pod.NodeName = r.Node().Name()
	selector := pod.Labels[podidentity.BindingLabel]
	switch {
	case kubepod.IsMirror(obj):
		return filter.Mistakes("a static pod gets no identity, as kubelet runs it from its file")
	case selector == "":
		return filter.Mistakes(fmt.Sprintf("the label %s must be a binding's selector, and every label's value a string", podidentity.BindingLabel))
	case len(podidentity.Resolve(pod, source{r}, f.CrossNamespace)) > 0:
		return nil
	}
	for _, exception := range r.List(podidentity.Exceptions(), pod.Namespace) {
		if podidentity.Excepts(exception, pod.Labels) {
			return []filter.Advice{{Message: "the pod gets no identity, because AzurePodIdentityException " + exception.GetName() + " matches its labels"}}
		}
	}
	var reasons []string
	for _, binding := range r.List(podidentity.Bindings(), "") {
		if why := f.whyNotBy(binding, pod, r); why != "" {
			reasons = append(reasons, fmt.Sprintf("the pod gets no identity from AzureIdentityBinding %s/%s, because %s", binding.GetNamespace(), binding.GetName(), why))
		}
	}
	if len(reasons) == 0 {
		reasons = append(reasons, fmt.Sprintf("the pod gets no identity, because no AzureIdentityBinding in namespace %s has the selector %q", pod.Namespace, selector))
	}
	return filter.Mistakes(reasons...)
}

// whyNotBy says why a binding gives an unbound pod nothing, or returns "" if it is not meant for that pod.
func (f *identity) whyNotBy(binding *unstructured.Unstructured, pod podidentity.Pod, r *filter.Reader) string {
	label, selector, home := pod.Labels[podidentity.BindingLabel], podidentity.Selector(binding), binding.GetNamespace()
	switch {
	case home == pod.Namespace && selector != label && (nearmiss.Typo(label, selector) || binding.GetName() == label):
		return fmt.Sprintf("its selector is %q and the pod's label %s is %q", selector, podidentity.BindingLabel, label)
	case selector != label:
		return ""
	case home != pod.Namespace && !f.CrossNamespace:
		return "that is in another namespace; move it, or set the option crossNamespace"
	}
	if err := podidentity.CheckBinding(binding); err != nil {
		return "its " + err.Error()
	}
	name := podidentity.IdentityName(binding)
	identity := source{r}.Identity(home, name)
	if identity == nil {
		return fmt.Sprintf("there is no AzureIdentity %s/%s", home, name)
	}
	if err := podidentity.CheckIdentity(identity); err != nil {
		return fmt.Sprintf("in AzureIdentity %s, %v", name, err)
	}
	return fmt.Sprintf("AzureIdentity %s is annotated as namespaced", name)
}
