package fault

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"edgeproxy.io/edgeproxy/test/fault/check"
)

// This file translates between the model and the objects of pods behind Services.

const (
	// appLabel is the Services' selector, and marks all of the workload's objects.
	appLabel           = "app"
	silencedAnnotation = "edgeproxy.io/silenced-endpoints"
)

func endpointResources() []check.Resource {
	return []check.Resource{check.EndpointSlices, check.Endpoints}
}

// setBackends fills an EndpointSlice or Endpoints object as Kubernetes' controllers do.
func setBackends(u *unstructured.Unstructured, resource check.Resource, pods []*corev1.Pod) {
	var endpoints []any
	subset := map[string]any{}
	for _, pod := range pods {
		status := statusOf(pod)
		ref := map[string]any{"kind": "Pod", "namespace": pod.Namespace, "name": pod.Name, "uid": string(pod.UID)}
		endpoints = append(endpoints, map[string]any{
			"addresses": []any{status.Address}, "nodeName": pod.Spec.NodeName, "targetRef": ref,
			"conditions": map[string]any{"ready": status.Ready, "serving": status.Ready, "terminating": false},
		})
		field := "notReadyAddresses"
		if status.Ready {
			field = "addresses"
		}
		addresses, _ := subset[field].([]any)
		subset[field] = append(addresses, map[string]any{"ip": status.Address, "nodeName": pod.Spec.NodeName, "targetRef": ref})
	}
	labels := u.GetLabels()
	if resource == check.EndpointSlices {
		u.Object["endpoints"], labels[discoveryv1.LabelManagedBy] = endpoints, "endpointslice-controller.k8s.io"
	} else {
		u.Object["subsets"], labels["endpoints.kubernetes.io/managed-by"] = []any{subset}, "endpoint-controller"
	}
	u.SetLabels(labels)
}

// backendsOf returns the endpoints of either kind of object that name a pod, by that name.
func backendsOf(u *unstructured.Unstructured) (backends []check.Backend) {
	add := func(entry map[string]any, address any, ready bool) {
		if pod, named, _ := unstructured.NestedString(entry, "targetRef", "name"); named {
			node, _ := entry["nodeName"].(string)
			text, _ := address.(string)
			backends = append(backends, check.Backend{Pod: pod, Node: node, Address: text, Ready: ready})
		}
	}
	for _, endpoint := range entries(u.Object, "endpoints") {
		ready, _, _ := unstructured.NestedBool(endpoint, "conditions", "ready")
		addresses, _ := endpoint["addresses"].([]any)
		for _, address := range addresses {
			add(endpoint, address, ready)
		}
	}
	for _, subset := range entries(u.Object, "subsets") {
		for field, ready := range map[string]bool{"addresses": true, "notReadyAddresses": false} {
			for _, address := range entries(subset, field) {
				add(address, address["ip"], ready)
			}
		}
	}
	slices.SortFunc(backends, func(a, b check.Backend) int { return cmp.Compare(a.Pod, b.Pod) })
	return backends
}

func entries(object map[string]any, field string) (found []map[string]any) {
	list, _ := object[field].([]any)
	for _, item := range list {
		entry, _ := item.(map[string]any)
		found = append(found, entry)
	}
	return found
}

func statusOf(pod *corev1.Pod) check.Status {
	holds := func(kind corev1.PodConditionType) bool {
		return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind && c.Status == corev1.ConditionTrue })
	}
	return check.Status{Address: pod.Status.PodIP, Ready: holds(corev1.PodReady), ContainersReady: holds(corev1.ContainersReady)}
}

// statusIn gives the zero status for anything but a pod.
func statusIn(u *unstructured.Unstructured) check.Status {
	pod := &corev1.Pod{}
	if u.GetKind() != "Pod" || runtime.DefaultUnstructuredConverter.FromUnstructured(u.Object, pod) != nil {
		return check.Status{}
	}
	return statusOf(pod)
}
