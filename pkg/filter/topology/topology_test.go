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

const nodes = `
{apiVersion: v1, kind: Node, metadata: {name: a1, labels: {apps.kubeedge.io/belonging-to: a, apps.openyurt.io/nodepool: p, site: s}}}
---
{apiVersion: v1, kind: Node, metadata: {name: a2, labels: {apps.kubeedge.io/belonging-to: a, apps.openyurt.io/nodepool: q}}}
---
{apiVersion: v1, kind: Node, metadata: {name: b1, labels: {apps.kubeedge.io/belonging-to: b, apps.openyurt.io/nodepool: p}}}
---
{apiVersion: v1, kind: Node, metadata: {name: c1, labels: {apps.kubeedge.io/belonging-to: c}}}
---
{apiVersion: v1, kind: Node, metadata: {name: u1, labels: {site: s}}}
---
{apiVersion: v1, kind: Node, metadata: {name: u2}}
`

const (
	byGroup  = "apps.kubeedge.io/service-topology: range-nodegroup"
	byPool   = "openyurt.io/topologyKeys: openyurt.io/nodepool"
	byZone   = "openyurt.io/topologyKeys: kubernetes.io/zone"
	byHost   = "openyurt.io/topologyKeys: kubernetes.io/hostname"
	fallback = ", edgeproxy.io/topology-fallback: cluster"

	// ghost has no Node object, and "-" is an endpoint without a node.
	everywhere = "a1 a2 b1 u1 u2 ghost -"
)

func service(t filtertest.T, annotations string) *unstructured.Unstructured {
	return filtertest.Object(t, `{apiVersion: v1, kind: Service, metadata: {namespace: shop, name: web, annotations: {`+annotations+`}}}`)
}

func newRig(t filtertest.T, options, annotations string) *filtertest.Rig {
	rig := filtertest.New(t, nodes, filtertest.Build(t, Type(), options))
	rig.Put(service(t, annotations))
	return rig
}

// slice has an endpoint on each node in hosts. "!" after a name makes it not
// ready, and "?" leaves its readiness out.
func slice(t filtertest.T, name, hosts string) *unstructured.Unstructured {
	var endpoints []string
	for i, host := range strings.Fields(hosts) {
		fields := fmt.Sprintf("addresses: [10.0.0.%d]", i)
		if node := strings.TrimRight(host, "!?"); node != "-" {
			fields += ", nodeName: " + node
		}
		if !strings.HasSuffix(host, "?") {
			fields += fmt.Sprintf(", conditions: {ready: %t}", !strings.HasSuffix(host, "!"))
		}
		endpoints = append(endpoints, "{"+fields+"}")
	}
	return filtertest.Object(t, fmt.Sprintf(`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice,
  metadata: {namespace: shop, name: %s, labels: {kubernetes.io/service-name: web}}, endpoints: [%s]}`, name, strings.Join(endpoints, ", ")))
}

func endpointsManifest(subsets string) string {
	return `{apiVersion: v1, kind: Endpoints, metadata: {namespace: shop, name: web}, ` + subsets + `}`
}

// endpoints is the Endpoints equivalent of slice, with one subset.
func endpoints(t filtertest.T, hosts string) *unstructured.Unstructured {
	var ready, notReady []string
	for _, host := range strings.Fields(hosts) {
		address := "{ip: 10.0.0.1}"
		if node := strings.TrimRight(host, "!?"); node != "-" {
			address = "{ip: 10.0.0.1, nodeName: " + node + "}"
		}
		if strings.HasSuffix(host, "!") {
			notReady = append(notReady, address)
		} else {
			ready = append(ready, address)
		}
	}
	return filtertest.Object(t, endpointsManifest(fmt.Sprintf(`subsets: [{addresses: [%s], notReadyAddresses: [%s]}]`,
		strings.Join(ready, ", "), strings.Join(notReady, ", "))))
}

// hostsOf lists the nodes of the endpoints in an object of either kind.
func hostsOf(obj *unstructured.Unstructured) string {
	lists := [][]any{cow.List(obj.Object, "endpoints")}
	for _, subset := range cow.List(obj.Object, "subsets") {
		lists = append(lists, cow.List(subset, "addresses"), cow.List(subset, "notReadyAddresses"))
	}
	var hosts []string
	for _, list := range lists {
		for _, endpoint := range list {
			host := cow.String(endpoint, "nodeName")
			if host == "" {
				host = "-"
			}
			hosts = append(hosts, host)
		}
	}
	return strings.Join(hosts, " ")
}

func TestScopes(t *testing.T) {
	for _, tt := range []struct{ name, options, annotations, node, hosts, want, warning string }{
		{"group", "", byGroup, "a1", everywhere, "a1 a2", ""},
		{"group, not ready", "", byGroup, "a1", "a1 a2! b1!", "a1 a2", ""},
		{"group without endpoints", "", byGroup, "c1", everywhere, "", ""},
		{"unlabelled nodes together", "", byGroup, "u1", everywhere, "u1 u2", ""},
		{"unlabelled nodes alone", "ungrouped: own-node", byGroup, "u1", everywhere, "u1", ""},
		{"another group label", "groupLabel: site", byGroup, "u1", everywhere, "a1 u1", ""},
		{"no Node object", "", byGroup, "ghost", everywhere, "ghost", ""},
		{"pool", "", byPool, "a1", everywhere, "a1 b1", ""},
		{"zone means pool", "", byZone, "a1", everywhere, "a1 b1", ""},
		{"no pool", "", byPool, "u1", everywhere, "u1", ""},
		{"pool, no Node object", "", byPool, "ghost", everywhere, "ghost", ""},
		{"host", "", byHost, "a1", everywhere, "a1", ""},
		{"host without endpoints", "", byHost, "c1", everywhere, "", ""},
		{"host whose name is part of another", "", byHost, "a1", "a11 xa1", "", ""},
		{"unscoped", "", "", "a1", everywhere, everywhere, ""},
		{"group and pool both apply", "", byGroup + ", " + byPool, "a1", everywhere, "a1", ""},
		{"group and host both apply", "", byGroup + ", " + byHost, "a2", everywhere, "a2", ""},
		{"unknown group value", "", byGroup + "s", "a1", everywhere, everywhere, "UnknownTopology"},
		{"unknown keys value beside a known one", "", byGroup + ", " + byPool + "s", "a1", everywhere, "a1 a2", "UnknownTopology"},

		{"fallback not needed", "", byGroup + fallback, "a1", "a2 b1", "a2", ""},
		{"fallback: absent readiness is ready", "", byGroup + fallback, "a1", "a2? b1", "a2", ""},
		{"fallback from none", "", byGroup + fallback, "c1", everywhere, everywhere, ""},
		{"fallback from none ready", "", byGroup + fallback, "a1", "b1 a2!", "b1 a2", ""},
		{"fallback for a host", "", byHost + fallback, "a1", "a2 b1", "a2 b1", ""},
		{"unknown fallback", "", byGroup + fallback + "s", "c1", everywhere, "", "UnknownTopology"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			rig := newRig(t, tt.options, tt.annotations)
			for _, obj := range []*unstructured.Unstructured{slice(t, "web-1", tt.hosts), endpoints(t, tt.hosts)} {
				out := rig.Watch(tt.node, obj)
				if got := hostsOf(out.Object); got != tt.want {
					t.Errorf("%s: got endpoints on %q, want %q", obj.GetKind(), got, tt.want)
				}
				if got := filtertest.Reasons(out); got != tt.warning {
					t.Errorf("%s: got warnings %q, want %q", obj.GetKind(), got, tt.warning)
				}
			}
		})
	}
}

func TestFallbackSpansSlices(t *testing.T) {
	for _, annotations := range []string{byGroup + fallback, byHost + fallback} {
		rig := newRig(t, "", annotations)
		first := slice(t, "web-1", "b1 u1")
		foreign := slice(t, "web-3", "a1")
		foreign.SetNamespace("other")
		// The cache's copy of the first slice is out of date.
		rig.Put(slice(t, "web-1", "a1"), foreign)
		for _, step := range []struct{ second, want string }{{"a1", ""}, {"a1! b1", "b1 u1"}, {"a1?", ""}} {
			rig.Put(slice(t, "web-2", step.second))
			if got := hostsOf(rig.Watch("a1", first).Object); got != step.want {
				t.Errorf("%s, with %q in the second slice: got %q, want %q", annotations, step.second, got, step.want)
			}
		}
	}
}

func TestMissingService(t *testing.T) {
	for options, want := range map[string]string{"": "", "missingService: pass": everywhere} {
		rig := filtertest.New(t, nodes, filtertest.Build(t, Type(), options))
		for _, obj := range []*unstructured.Unstructured{slice(t, "web-1", everywhere), endpoints(t, everywhere)} {
			if got := hostsOf(rig.Watch("a1", obj).Object); got != want {
				t.Errorf("%s with options %q: got %q, want %q", obj.GetKind(), options, got, want)
			}
		}
		unlabelled := slice(t, "web-1", everywhere)
		unlabelled.SetLabels(nil)
		for _, obj := range []*unstructured.Unstructured{unlabelled, filtertest.Object(t, endpointsManifest(""))} {
			if !rig.Watch("a1", obj).Unchanged {
				t.Errorf("changed %v", obj)
			}
		}
	}
}

func TestWholeObjects(t *testing.T) {
	const head = `{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {namespace: shop, name: web-1, labels: {kubernetes.io/service-name: web}`
	for _, tt := range []struct{ name, in, want string }{
		{"unknown fields survive",
			head + `}, future: 1, endpoints: [{nodeName: a2, future: 2}, {nodeName: b1}]}`,
			head + `}, future: 1, endpoints: [{nodeName: a2, future: 2}]}`},
		{"null looks like all dropped", head + `}, endpoints: null}`, head + `}, endpoints: []}`},
		{"all dropped", head + `}, endpoints: [{nodeName: b1}]}`, head + `}, endpoints: []}`},
		{"none dropped", head + `}, endpoints: [{nodeName: a1}]}`, head + `}, endpoints: [{nodeName: a1}]}`},
		{"kubectl's copy goes",
			head + `, annotations: {kubectl.kubernetes.io/last-applied-configuration: 10.0.0.9, note: x}}, endpoints: []}`,
			head + `, annotations: {note: x}}, endpoints: []}`},
		{"empty subsets go",
			endpointsManifest(`subsets: [{addresses: [{nodeName: b1}], ports: [{port: 1}]},
  {addresses: [{nodeName: b1}], notReadyAddresses: [{nodeName: a2}, {nodeName: b1}], ports: [{port: 2}], future: 1}]`),
			endpointsManifest(`subsets: [{notReadyAddresses: [{nodeName: a2}], ports: [{port: 2}], future: 1}]`)},
		{"no subset left", endpointsManifest(`subsets: [{addresses: [{nodeName: b1}]}]`), endpointsManifest("")},
		{"no subset at all", endpointsManifest(""), endpointsManifest("")},
	} {
		t.Run(tt.name, func(t *testing.T) {
			out := newRig(t, "", byGroup).Watch("a1", filtertest.Object(t, tt.in))
			filtertest.Equal(t, out.Object, tt.want)
			if out.Unchanged {
				t.Error("a scoped Service's object counts as unfiltered")
			}
		})
	}
}

// Nodes share a result when they read the same, and it lasts until that changes.
func TestReadsAreNarrow(t *testing.T) {
	obj := slice(t, "web-1", "a1 b1")
	for _, tt := range []struct{ annotations, node, peer, unread string }{
		{"", "a1", "u1", "node"},
		{byGroup, "a1", "a2", "endpointslices"},
		{byGroup, "u1", "u2", "endpointslices"},
		{byGroup + fallback, "a1", "a2", "endpointslices"},
		{byHost, "c1", "u1", "label"},
	} {
		rig := newRig(t, "", tt.annotations)
		reads, peers := filtertest.Reads(rig.Watch(tt.node, obj)), filtertest.Reads(rig.Watch(tt.peer, obj))
		if reads != peers {
			t.Errorf("%q: %s read\n%s\nbut %s read\n%s", tt.annotations, tt.node, reads, tt.peer, peers)
		}
		if strings.Contains(strings.ReplaceAll(reads, "range-nodegroup", ""), tt.unread) {
			t.Errorf("%q: read of %s in\n%s", tt.annotations, tt.unread, reads)
		}
	}
}

func TestProtectsItsLabels(t *testing.T) {
	got, want := filtertest.Build(t, Type(), "groupLabel: site").Spec().NodeLabels, []string{"site", "apps.openyurt.io/nodepool"}
	if !slices.Equal(got, want) {
		t.Errorf("declares the node labels %q, want %q", got, want)
	}
}

func TestBadOptions(t *testing.T) {
	filtertest.Refuses(t, Type(), `groupLabel: ""`, "not a label key")
	filtertest.Refuses(t, Type(), `groupLabel: "a b"`, "not a label key")
	filtertest.Refuses(t, Type(), `ungrouped: all`, "use together or own-node")
	filtertest.Refuses(t, Type(), `missingService: drop`, "use empty or pass")
}
