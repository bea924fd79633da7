package apiserveraddress

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	kubepod "edgeproxy.io/edgeproxy/internal/kube/pod"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
	"edgeproxy.io/edgeproxy/pkg/filter/nearmiss"
)

// Advise implements filter.Adviser.
func (f rewriter) Advise(obj *unstructured.Unstructured, r *filter.Reader) []filter.Advice {
	service := cow.String(obj.Object, "metadata", "labels", serviceNameLabel)
	switch resource := r.Resource().Resource; {
	case resource == "configmaps":
		return adviseOnConfigMap(obj)
	case resource == "endpointslices" && obj.GetNamespace() == "default" && obj.GetName() == "kubernetes" && service != "kubernetes":
		return filter.Mistakes("the slice is not taken for the API server's, because it lacks the label " + serviceNameLabel + "=kubernetes")
	}
	pod := kubepod.Of(obj)
	if pod == nil {
		return nil
	}
	advice := filter.Mistakes(nearmiss.Find(obj, nearmiss.Key{Kind: "Pod", Field: nearmiss.Annotation, Name: optOutAnnotation})...)
	for _, list := range containerLists() {
		for _, c := range cow.List(pod.Object, "spec", list) {
			advice = append(advice, f.adviseOnContainer(pod, c)...)
		}
	}
	return advice
}

func (f rewriter) adviseOnContainer(pod *unstructured.Unstructured, c any) (advice []filter.Advice) {
	name := cow.String(c, "name")
	var why string
	switch {
	case f.redirects(c):
		why = f.exemption(pod)
	case ownHost(c) != nil:
		why = "the option serviceHosts does not list its value"
	}
	if why != "" {
		advice = append(advice, filter.Advice{Message: fmt.Sprintf("the pod keeps %s in container %s, because %s", hostEnv, name, why)})
	}
	for _, entry := range cow.List(c, "env") {
		// Its sibling for the port is only two letters away.
		if variable := cow.String(entry, "name"); variable != portEnv && ownHost(c) == nil && nearmiss.Typo(variable, hostEnv) {
			advice = append(advice, filter.Mistakes(fmt.Sprintf("the variable %q of container %s is not read; the filter reads %s", variable, name, hostEnv))...)
		}
	}
	commandLine := fmt.Sprint(cow.List(c, "command"), cow.List(c, "args"))
	if strings.Contains(commandLine, "kube-proxy") && strings.Contains(commandLine, "--master") {
		advice = append(advice, filter.Mistakes(fmt.Sprintf("the flag --master of container %s overrides kube-proxy's kubeconfig, and is not changed; remove it", name))...)
	}
	return advice
}

func adviseOnConfigMap(configMap *unstructured.Unstructured) (advice []filter.Advice) {
	name := configMap.GetName()
	if !strings.HasPrefix(name, "kube-proxy") && !nearmiss.Typo(name, "kube-proxy") {
		return nil
	}
	data := cow.Map(configMap.Object, "data")
	for _, key := range slices.Sorted(maps.Keys(data)) {
		text := cow.String(data, key)
		isKubeconfig := key == kubeconfigKey || strings.Contains(text, "clusters") && strings.Contains(text, "server")
		isRead := key == kubeconfigKey && name == "kube-proxy" && configMap.GetNamespace() == "kube-system"
		if isKubeconfig && !isRead {
			advice = append(advice, filter.Mistakes(fmt.Sprintf(
				"the kubeconfig in %q is left as it is; the filter changes only %s in the ConfigMap kube-system/kube-proxy", key, kubeconfigKey))...)
		}
	}
	return advice
}
