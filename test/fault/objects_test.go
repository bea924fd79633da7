package fault

import (
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"edgeproxy.io/edgeproxy/internal/kube/edgelabel"
	"edgeproxy.io/edgeproxy/test/fault/check"
	"edgeproxy.io/edgeproxy/test/rig"
)

const (
	namespace       = "fault"
	counterLabel    = "counter"
	classLabel      = "class"
	scopeAnnotation = "apps.kubeedge.io/service-topology"
	// The keys that the stamp filter adds to a ConfigMap's data.
	configStamp, nodeStamp = "config", "node"
)

// proxyConfig is the config that package check models, with state as its variable part.
func proxyConfig(state check.State) string {
	return fmt.Sprintf(`
accessRecheck: %[6]v
limits: {subscriptionsPerNode: %[7]d, requestsPerSecond: %[8]d}
filters:
  - type: topology
  - type: cel
    name: hide
    resources: [configmaps]
    drop: true
    match: >-
      object.metadata.?labels[?'class'].orValue('') in ['%[1]s', '%[2]s'] ||
      !(object.metadata.?labels[?'%[3]s'].orValue('') in ['', node.labels[?'%[3]s'].orValue('')])
  - type: cel
    name: stamp
    resources: [configmaps]
    match: object.metadata.name.startsWith('%[4]s')
    patch: >-
      [{'op': 'add', 'path': '/data/config', 'value': '%[5]d'},
       {'op': 'add', 'path': '/data/node', 'value': node.labels['counter']}]
`, check.CloudClass, state.Class, rig.GroupLabel, check.StampedPrefix, state.Counter, accessRecheck, subscriptionLimit, requestLimit)
}

func clusterResources() []check.Resource {
	return []check.Resource{check.ConfigMaps, check.Endpoints, check.EndpointSlices, check.Nodes, check.Pods, check.Secrets, check.Services}
}

func clientFor(clients *rig.Clients, resource check.Resource) dynamic.ResourceInterface {
	gvr := schema.GroupVersionResource{Version: "v1", Resource: string(resource)}
	switch resource {
	case check.Nodes:
		return clients.Dynamic.Resource(gvr)
	case check.EndpointSlices:
		gvr.Group = "discovery.k8s.io"
	}
	return clients.Dynamic.Resource(gvr).Namespace(namespace)
}

// newObject builds the parts of an object that no update changes.
func newObject(key check.Key, state check.State) *unstructured.Unstructured {
	content := map[string]any{"apiVersion": "v1", "metadata": map[string]any{"name": key.Name}}
	switch key.Resource {
	case check.ConfigMaps:
		content["kind"] = "ConfigMap"
	case check.Secrets:
		content["kind"] = "Secret"
	case check.Nodes:
		content["kind"] = "Node"
	case check.Services:
		content["kind"], content["spec"] = "Service", map[string]any{"clusterIP": "None"}
		if state.App != "" {
			content["spec"] = map[string]any{"clusterIP": "None", "selector": map[string]any{appLabel: state.App}}
		}
	case check.Endpoints:
		content["kind"] = "Endpoints"
	case check.EndpointSlices:
		content["apiVersion"], content["kind"], content["addressType"] = "discovery.k8s.io/v1", "EndpointSlice", "IPv4"
	case check.Pods:
		content["kind"] = "Pod"
		content["spec"] = map[string]any{"nodeName": state.Node, "containers": []any{map[string]any{"name": "main", "image": "none"}}}
	}
	return &unstructured.Unstructured{Object: content}
}

// setState writes the rest. The data repeats from one version to the next but
// for its end, so that updates travel as deltas.
func setState(u *unstructured.Unstructured, resource check.Resource, state check.State) {
	labels := map[string]string{counterLabel: strconv.FormatUint(state.Counter, 10)}
	for key, value := range map[string]string{classLabel: state.Class, rig.GroupLabel: state.Group, appLabel: state.App} {
		if value != "" {
			labels[key] = value
		}
	}
	switch resource {
	case check.Nodes:
		labels[edgelabel.Key] = edgelabel.Value // or the proxy would write it, in a race with the next update
	case check.ConfigMaps, check.Secrets:
		u.Object["data"] = map[string]any{"payload": fmt.Sprintf("%s%012d", strings.Repeat("data", 300), state.Counter)}
	case check.Services:
		if u.SetAnnotations(nil); state.Scoped {
			u.SetAnnotations(map[string]string{scopeAnnotation: "range-nodegroup"})
		}
	case check.EndpointSlices:
		labels["kubernetes.io/service-name"] = u.GetName()
		endpoints := []any{}
		for i, node := range state.Endpoints {
			endpoints = append(endpoints, map[string]any{"addresses": []any{fmt.Sprintf("10.0.0.%d", i+1)}, "nodeName": node})
		}
		u.Object["endpoints"] = endpoints
	}
	u.SetLabels(labels)
}

// number gives 0, which no counter or version is, for anything else.
func number(text string) uint64 {
	n, _ := strconv.ParseUint(text, 10, 64)
	return n
}

func dataOf(u *unstructured.Unstructured) map[string]string {
	data, _, _ := unstructured.NestedStringMap(u.Object, "data")
	return data
}

func stateOf(u *unstructured.Unstructured) check.State {
	labels, data := u.GetLabels(), dataOf(u)
	delete(data, configStamp)
	delete(data, nodeStamp)
	state := check.State{
		Counter: number(labels[counterLabel]), Exists: true, Payload: fmt.Sprintf("%.4x", sha256.Sum256(fmt.Append(nil, data))),
		Group: labels[rig.GroupLabel], Class: labels[classLabel], Scoped: u.GetAnnotations()[scopeAnnotation] != "",
		App: labels[appLabel], Status: statusIn(u), Backends: backendsOf(u),
	}
	state.Node, _, _ = unstructured.NestedString(u.Object, "spec", "nodeName")
	for _, endpoint := range entries(u.Object, "endpoints") {
		state.Endpoints = append(state.Endpoints, fmt.Sprint(endpoint["nodeName"]))
	}
	if u.GetKind() == "Endpoints" { // whose own order depends on readiness
		for _, backend := range state.Backends {
			state.Endpoints = append(state.Endpoints, backend.Node)
		}
	}
	return state
}

func seenOf(u *unstructured.Unstructured) check.Seen {
	state, data := stateOf(u), dataOf(u)
	return check.Seen{ResourceVersion: number(u.GetResourceVersion()), Served: state.Backends, Copy: check.Copy{
		Counter: state.Counter, Payload: state.Payload, Endpoints: strings.Join(state.Endpoints, ","),
		ConfigStamp: number(data[configStamp]), NodeStamp: number(data[nodeStamp]),
		Live: check.Live{Status: state.Status, Backends: check.Describe(state.Backends), Silenced: u.GetAnnotations()[silencedAnnotation]},
	}}
}
