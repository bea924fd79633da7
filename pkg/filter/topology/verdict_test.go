package topology

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"edgeproxy.io/edgeproxy/pkg/filter/cow"
	"edgeproxy.io/edgeproxy/pkg/filter/filtertest"
)

// The conditions of a pod.
const (
	containersReady = `{type: ContainersReady, status: "True"}, `
	podReady        = containersReady + `{type: Ready, status: "True"}`
	podSilenced     = containersReady + `{type: Ready, status: "False"}`
	podFailing      = `{type: ContainersReady, status: "False"}, {type: Ready, status: "False", reason: ContainersNotReady}`
)

// podManifest is that of the pod behind the address 10.0.0.<number>.
func podManifest(number int, conditions string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {namespace: shop, name: web-%d, uid: uid-%[1]d}, spec: {},
  status: {phase: Running, podIP: 10.0.0.%[1]d, podIPs: [{ip: 10.0.0.%[1]d}, {ip: "fd00::%[1]d"}], conditions: [%s]}}`, number, conditions)
}

// deploy puts a pod on each node in hosts, numbered from first, and returns their
// EndpointSlice and Endpoints. An endpoint is not ready if its host ends in "~" for
// the verdict, "+" for a controller that lags, or "!" for a failed probe.
func deploy(t *testing.T, rig *filtertest.Rig, first int, hosts string) (slice, endpoints *unstructured.Unstructured) {
	var entries []string
	addresses := map[bool][]string{}
	for i, host := range strings.Fields(hosts) {
		number, node := first+i, strings.TrimRight(host, "~+!")
		conditions := map[string]string{"": podReady, "+": podReady, "~": podSilenced, "!": podFailing}[host[len(node):]]
		rig.Put(filtertest.Object(t, podManifest(number, conditions)))
		common := fmt.Sprintf("nodeName: %s, targetRef: {kind: Pod, namespace: shop, name: web-%d, uid: uid-%[2]d}", node, number)
		isReady := host == node
		entries = append(entries, fmt.Sprintf("{addresses: [10.0.0.%d], conditions: {ready: %t, serving: %[2]t, terminating: false}, %s}", number, isReady, common))
		addresses[isReady] = append(addresses[isReady], fmt.Sprintf("{ip: 10.0.0.%d, %s}", number, common))
	}
	slice = filtertest.Object(t, fmt.Sprintf(`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4,
  metadata: {namespace: shop, name: web-%d, labels: {kubernetes.io/service-name: web}}, endpoints: [%s]}`, first, strings.Join(entries, ", ")))
	endpoints = filtertest.Object(t, endpointsManifest(fmt.Sprintf(`subsets: [{addresses: [%s], notReadyAddresses: [%s]}]`,
		strings.Join(addresses[true], ", "), strings.Join(addresses[false], ", "))))
	return slice, endpoints
}

// edited returns a copy of obj with a piece of its JSON replaced, if it has that.
func edited(t *testing.T, obj *unstructured.Unstructured, from, to string) *unstructured.Unstructured {
	data, err := obj.MarshalJSON()
	if err != nil {
		t.Fatal(err)
	}
	return filtertest.Object(t, strings.ReplaceAll(string(data), from, to))
}

// setReadiness takes pairs such as "a1=True@10:00", for Nodes' Ready conditions.
func setReadiness(t *testing.T, rig *filtertest.Rig, pairs string) {
	for _, pair := range strings.Fields(pairs) {
		name, rest, _ := strings.Cut(pair, "=")
		status, since, _ := strings.Cut(rest, "@")
		rig.Put(filtertest.Object(t, fmt.Sprintf(`{apiVersion: v1, kind: Node, metadata: {name: %s, labels: {apps.kubeedge.io/belonging-to: %s}},
  status: {conditions: [{type: Ready, status: %q, lastTransitionTime: "2030-01-01T%s:00Z"}]}}`, name, name[:1], status, since)))
	}
}

// stateOf lists the sorted hosts of an object's endpoints, with "!" after those
// that are not ready, and then the annotation of silenced addresses in brackets.
func stateOf(obj *unstructured.Unstructured) string {
	var hosts []string
	add := func(endpoint any, mark string) { hosts = append(hosts, cow.String(endpoint, "nodeName")+mark) }
	for _, endpoint := range cow.List(obj.Object, "endpoints") {
		add(endpoint, map[bool]string{false: "!"}[ready(endpoint)])
	}
	for _, subset := range cow.List(obj.Object, "subsets") {
		for list, mark := range map[string]string{"addresses": "", "notReadyAddresses": "!"} {
			for _, address := range cow.List(subset, list) {
				add(address, mark)
			}
		}
	}
	slices.Sort(hosts)
	if addresses, ok := obj.GetAnnotations()["edgeproxy.io/silenced-endpoints"]; ok {
		hosts = append(hosts, "["+addresses+"]")
	}
	return strings.Join(hosts, " ")
}

func expectState(t *testing.T, rig *filtertest.Rig, node, want string, objects ...*unstructured.Unstructured) {
	t.Helper()
	for _, obj := range objects {
		if got := stateOf(rig.Watch(node, obj).Object); got != want {
			t.Errorf("%s %s on %s: got %q, want %q", obj.GetKind(), obj.GetName(), node, got, want)
		}
	}
}

func TestVerdict(t *testing.T) {
	const (
		siteSilent   = "a1=Unknown@10:00 a2=Unknown@10:00"
		returnedLast = "a1=True@10:05 a2=Unknown@10:00"
		peerAlone    = "a1=True@09:00 a2=Unknown@10:00"
	)
	for _, tt := range []struct{ name, annotations, nodes, node, hosts, want string }{
		{"restored", byGroup, siteSilent, "a1", "a1~ a2~ b1~", "a1 a2"},
		{"the controller lags", byGroup, "", "a1", "a2+ b1", "a2"},
		{"a failed probe stands", byGroup, siteSilent, "a1", "a1! a2~", "a1! a2"},
		{"listed while another is ready", byGroup, "", "a1", "a1 a2~ a2! a2+ b1~ a2~", "a1 a2! a2! a2! a2! [10.0.0.12,10.0.0.8]"},
		{"a peer that is silent alone is better than none", byGroup, peerAlone, "a1", "a2~ b1", "a2"},
		{"pool", byPool, "", "a1", "a2 b1~", "b1"},
		{"host", byHost, "", "a1", "a1~ a2~", "a1"},
		{"unlabelled nodes together", byGroup, "", "u1", "u2~ a1~", "u2"},

		{"fallback: the site comes first", byGroup + fallback, siteSilent, "a1", "a2~ b1", "a2"},
		{"fallback: after a return", byGroup + fallback, returnedLast, "a1", "a2~ b1", "a2"},
		{"fallback: silent alone", byGroup + fallback, peerAlone, "a1", "a2~ b1 c1~", "a2! b1 c1! [10.0.0.7]"},
		{"fallback: the silent node itself", byGroup + fallback, peerAlone, "a2", "a2~ b1", "a2"},
		{"fallback: another group", byGroup + fallback, siteSilent, "c1", "a2~ b1", "a2! b1"},
		{"fallback: a failed probe", byGroup + fallback, siteSilent, "a1", "a2! b1", "a2! b1"},

		{"unscoped", "", siteSilent, "a1", "a2~ b1 c1~", "a2 b1 c1!"},
		{"unscoped: after a return", "", returnedLast, "a1", "a2~ b1", "a2 b1"},
		{"unscoped: a return in the same second", "", "a1=True@10:00 a2=Unknown@10:00", "a1", "a2~ b1", "a2 b1"},
		{"unscoped: the peer is back", "", "a1=True@09:00 a2=True@10:00", "a1", "a2~ b1", "a2 b1"},
		{"unscoped: silent alone", "", peerAlone, "a1", "a2~ b1", "a2! b1 [10.0.0.7]"},
		{"unscoped: one of two is silent alone", "", "a1=True@10:05 a2=Unknown@10:00 a3=False@10:10", "a1", "a2~ a3~", "a2 a3! [10.0.0.8]"},
		{"unscoped: listed while the site has another", "", siteSilent, "a1", "a1 a2~ b1~", "a1 a2! b1! [10.0.0.8]"},
		{"unscoped: a failed probe", "", siteSilent, "a1", "a2! b1", "a2! b1"},
		{"unscoped: another group", "", siteSilent, "c1", "a2~ b1", "a2! b1"},
		{"unscoped: the group comes before the pool", "", "", "a1", "b1~", "b1!"},
		{"unscoped: a pool", "", "", "p1", "b1~ a2~", "a2! b1"},
		{"unscoped: no site", "", "", "u1", "u2~ b1", "b1 u2!"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			rig := newRig(t, "", tt.annotations)
			rig.Put(filtertest.Object(t, `{apiVersion: v1, kind: Node, metadata: {name: p1, labels: {apps.openyurt.io/nodepool: p}}}`))
			setReadiness(t, rig, tt.nodes)
			slice, endpoints := deploy(t, rig, 7, tt.hosts)
			expectState(t, rig, tt.node, tt.want, slice, endpoints)
		})
	}
}

func TestOnlyTheVerdictIsTakenBack(t *testing.T) {
	const gated = "spec: {readinessGates: [{conditionType: warm}]}"
	for _, tt := range []struct{ name, conditions, from, to, want string }{
		{"the verdict", podSilenced, "", "", "a2"},
		{"kubelet's reason", containersReady + `{type: Ready, status: "False", reason: ReadinessGatesNotReady}`, "", "", "a2!"},
		{"containers not ready", `{type: ContainersReady, status: "False"}, {type: Ready, status: "False"}`, "", "", "a2!"},
		{"no Ready condition", containersReady, "", "", "a2!"},
		{"an open gate", podSilenced + `, {type: warm, status: "True"}`, "spec: {}", gated, "a2"},
		{"a shut gate", podSilenced + `, {type: warm, status: "False"}`, "spec: {}", gated, "a2!"},
		{"a gate without a condition", podSilenced, "spec: {}", gated, "a2!"},
		{"ended", podSilenced, "Running", "Failed", "a2!"},
		{"being deleted", podSilenced, "uid:", `deletionTimestamp: "2030-01-01T00:00:00Z", uid:`, "a2!"},
		{"a namesake", podSilenced, "uid-1", "uid-2", "a2!"},
		{"another address", podSilenced, "10.0.0.1", "10.0.0.2", "a2!"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			rig := newRig(t, "", byGroup)
			slice, endpoints := deploy(t, rig, 1, "a2~")
			rig.Put(filtertest.Object(t, strings.ReplaceAll(podManifest(1, tt.conditions), tt.from, tt.to)))
			expectState(t, rig, "a1", tt.want, slice, endpoints)
		})
	}
}

func TestWhichEndpointsAreRestored(t *testing.T) {
	const metadata = `"metadata":{`
	rig := newRig(t, "", byGroup)
	slice, endpoints := deploy(t, rig, 1, "a2~")
	sliceOf := func(manager string) *unstructured.Unstructured {
		return edited(t, slice, `"labels":{`, `"labels":{"endpointslice.kubernetes.io/managed-by":"`+manager+`",`)
	}
	endpointsOf := func(manager string) *unstructured.Unstructured {
		return edited(t, endpoints, metadata, metadata+`"labels":{"endpoints.kubernetes.io/managed-by":"`+manager+`"},`)
	}
	expectState(t, rig, "a1", "a2", sliceOf("endpointslice-controller.k8s.io"), endpointsOf("endpoint-controller"))
	expectState(t, rig, "a1", "a2!", sliceOf("mesh.example.com"), endpointsOf("mesh.example.com"))
	expectState(t, rig, "a1", "a2!", edited(t, slice, `"terminating":false`, `"terminating":true`))
	for _, edit := range [][2]string{{`"Pod"`, `"Machine"`}, {`"name":"web-1","namespace":"shop","uid"`, `"name":"gone","uid"`}, {"targetRef", "other"}} {
		expectState(t, rig, "a1", "a2!", edited(t, slice, edit[0], edit[1]), edited(t, endpoints, edit[0], edit[1]))
	}

	// An earlier filter has removed the targetRef that the cluster's copy has.
	rig.Put(slice)
	expectState(t, rig, "a1", "a2", edited(t, slice, "targetRef", "other"))
}

func TestRestoredObjects(t *testing.T) {
	const head = `{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {namespace: shop, name: web-1, labels: {kubernetes.io/service-name: web}`
	const pod = `nodeName: a2, hostname: web-1, targetRef: {kind: Pod, name: web-1, uid: uid-1}`
	const published = head + `}, endpoints: [{addresses: [10.0.0.1], conditions: {ready: true, serving: false}, ` + pod + `}]}`
	for _, tt := range []struct{ name, in, want string }{
		{"ready and serving",
			head + `}, endpoints: [{addresses: ["fd00::1"], conditions: {ready: false, serving: false, future: 1}, ` + pod + `}]}`,
			head + `}, endpoints: [{addresses: ["fd00::1"], conditions: {ready: true, serving: true, future: 1}, ` + pod + `}]}`},
		{"every subset",
			endpointsManifest(`subsets: [{notReadyAddresses: [{ip: 10.0.0.1, ` + pod + `}], ports: [{port: 1}]},
  {notReadyAddresses: [{ip: 10.0.0.1, ` + pod + `}, {ip: 10.0.0.2, nodeName: a2}], ports: [{port: 2}]}]`),
			endpointsManifest(`subsets: [{addresses: [{ip: 10.0.0.1, ` + pod + `}], ports: [{port: 1}]},
  {addresses: [{ip: 10.0.0.1, ` + pod + `}], notReadyAddresses: [{ip: 10.0.0.2, nodeName: a2}], ports: [{port: 2}]}]`)},
		{"publishNotReadyAddresses", published, published},
		{"the cluster's own annotation goes",
			head + `, annotations: {edgeproxy.io/silenced-endpoints: 10.0.0.9, note: x}}, endpoints: []}`,
			head + `, annotations: {note: x}}, endpoints: []}`},
	} {
		t.Run(tt.name, func(t *testing.T) {
			for _, annotations := range []string{byGroup, ""} {
				rig := newRig(t, "", annotations)
				rig.Put(filtertest.Object(t, podManifest(1, podSilenced)))
				filtertest.Equal(t, rig.Watch("a1", filtertest.Object(t, tt.in)).Object, tt.want)
			}
		})
	}
}

func TestVerdictSpansSlices(t *testing.T) {
	for _, tt := range []struct{ name, annotations, nodes, first, second, family, want string }{
		{"ready in the other", byGroup, "", "a2~", "a1", "IPv4", "a2! [10.0.0.1]"},
		{"ready in the other, unscoped", "", "", "a2~", "a1", "IPv4", "a2! [10.0.0.1]"},
		{"ready in another group", byGroup, "", "a2~", "b1", "IPv4", "a2"},
		{"ready in the other family", byGroup, "", "a2~", "a1", "IPv6", "a2"},
		{"silenced in both", byGroup, "", "a2~", "a1~", "IPv4", "a2"},
		{"no fallback if the other is restored", byGroup + fallback, "", "b1", "a2~", "IPv4", ""},
		{"fallback if the other is silent alone", byGroup + fallback, "a1=True@09:00 a2=Unknown@10:00", "b1", "a2~", "IPv4", "b1"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			rig := newRig(t, "", tt.annotations)
			setReadiness(t, rig, tt.nodes)
			first, _ := deploy(t, rig, 1, tt.first)
			second, _ := deploy(t, rig, 2, tt.second)
			rig.Put(first, edited(t, second, "IPv4", tt.family))
			expectState(t, rig, "a1", tt.want, first)
		})
	}
}

func TestVerdictKeepsResultsShared(t *testing.T) {
	for _, tt := range []struct{ name, annotations, hosts, node, peer, unread string }{
		{"healthy", byGroup, "a1 a2", "a1", "a2", "pods"},
		{"healthy and unscoped", "", "a1 a2", "a1", "b1", "pods"},
		{"another group's pods", byGroup, "a1 b1~", "a1", "a2", "pods"},
		{"a failing pod", byGroup, "a2!", "a1", "a2", "endpointslices"},
		{"a failing pod, unscoped", "", "a2!", "a1", "b1", "this node"},
		{"restored", byGroup, "a2~", "a1", "a2", "this node's name"},
		{"listed", "", "a1 a2~", "a1", "a2", "this node's name"},
		{"another site's verdict", "", "b1~", "a1", "a2", "this node's name"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			rig := newRig(t, "", tt.annotations)
			setReadiness(t, rig, "a1=True@09:00 a2=Unknown@10:00 b1=Unknown@10:00")
			slice, _ := deploy(t, rig, 1, tt.hosts)
			reads, peers := filtertest.Reads(rig.Watch(tt.node, slice)), filtertest.Reads(rig.Watch(tt.peer, slice))
			if reads != peers {
				t.Errorf("%s read\n%s\nbut %s read\n%s", tt.node, reads, tt.peer, peers)
			}
			if strings.Contains(reads, tt.unread) {
				t.Errorf("read of %s in\n%s", tt.unread, reads)
			}
		})
	}
}

func TestUnscopedObjectIsKeptForOtherSites(t *testing.T) {
	rig := newRig(t, "", "")
	slice, endpoints := deploy(t, rig, 1, "a2~")
	for _, obj := range []*unstructured.Unstructured{slice, endpoints} {
		if !rig.Watch("b1", obj).Unchanged {
			t.Errorf("the %s counts as filtered", obj.GetKind())
		}
	}
}
