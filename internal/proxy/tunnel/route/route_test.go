package route

import (
	"encoding/json"
	"slices"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"edgeproxy.io/edgeproxy/internal/wire/canon"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

func check(t *rapid.T, err error) {
	if err != nil {
		t.Fatal(err)
	}
}

// view returns the Node that the filter gives a node.
func view(t *rapid.T, node []byte) (seen corev1.Node) {
	content, err := canon.Unmarshal(node)
	check(t, err)
	chain, err := filter.NewChain([]filter.Step{Step()}, nil)
	check(t, err)
	outcome := chain.Run(filter.Request{Resource: filter.Nodes(), Object: cow.Object(content), Target: filter.NewTarget("n", nil)})
	encoded, err := json.Marshal(outcome.Object.Object)
	check(t, err)
	check(t, json.Unmarshal(encoded, &seen))
	return seen
}

// Replicas route a Node and give it back while kubelet changes its addresses and its
// port, and the node's view is always what kubelet said last.
func TestANodeAlwaysSeesWhatKubeletReported(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		// One address of the node is also a replica's, as when both share a machine.
		reported := corev1.Node{Status: corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "10.0.0.1"}}}}
		reported.Annotations = rapid.SampledFrom([]map[string]string{nil, {"other": "kept"}}).Draw(t, "annotations")
		shared := reported.Status.Addresses[0]
		node, err := json.Marshal(reported)
		check(t, err)
		apply := func(patch []byte) {
			node, err = jsonpatch.MergePatch(node, patch)
			check(t, err)
		}
		report := func(field string, value any) {
			patch, err := json.Marshal(map[string]map[string]any{"status": {field: value}})
			check(t, err)
			apply(patch)
		}
		t.Repeat(map[string]func(*rapid.T){
			"route": func(t *rapid.T) {
				address := rapid.SampledFrom([]string{"10.0.0.1", "10.0.0.2", "replica.example"}).Draw(t, "address")
				port := rapid.Int32Range(20000, 20002).Draw(t, "port")
				apply(Read(node).Via(address, port).Patch(""))
				got := Read(node)
				for _, kind := range []corev1.NodeAddressType{corev1.NodeInternalIP, corev1.NodeHostName} {
					if first := slices.IndexFunc(got.Addresses, func(a corev1.NodeAddress) bool { return a.Type == kind }); got.Addresses[first].Address != address {
						t.Fatalf("the first %s of %v is not %s", kind, got.Addresses, address)
					}
				}
				if got.Port != port || !got.Routed() {
					t.Fatalf("%+v does not lead to port %d", got, port)
				}
			},
			"give back": func(t *rapid.T) {
				apply(Read(node).Real().Patch(""))
				if got := Read(node); got.Record != nil || !slices.Equal(got.Addresses, reported.Status.Addresses) {
					t.Fatalf("the Node has %+v", got)
				}
			},
			"new addresses": func(t *rapid.T) {
				reported.Status.Addresses = append([]corev1.NodeAddress{shared}, rapid.SampledFrom([][]corev1.NodeAddress{
					nil, {{Type: corev1.NodeHostName, Address: "n"}}, {{Type: corev1.NodeInternalIP, Address: "fd00::1"}, {Type: corev1.NodeExternalIP, Address: "10.0.0.2"}},
				}).Draw(t, "more")...)
				report("addresses", reported.Status.Addresses)
			},
			"new port": func(t *rapid.T) {
				reported.Status.DaemonEndpoints.KubeletEndpoint.Port = rapid.Int32Range(10250, 10251).Draw(t, "port")
				report("daemonEndpoints", reported.Status.DaemonEndpoints)
			},
			"": func(t *rapid.T) {
				seen := view(t, node)
				if len(seen.Annotations) == 0 {
					seen.Annotations = nil
				}
				if diff := cmp.Diff(reported, seen); diff != "" {
					t.Fatalf("(-reported +seen):\n%s", diff)
				}
			},
		})
	})
}

func TestARecordThatCannotBeReadChangesNoAddress(t *testing.T) {
	for _, annotation := range []string{"", "[]", `{"port":"x"}`, `{"port":1e99}`, "null"} {
		node := corev1.Node{Status: corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeHostName, Address: "n"}}}}
		node.Annotations, node.Status.DaemonEndpoints.KubeletEndpoint.Port = map[string]string{Annotation: annotation}, 10250
		encoded, _ := json.Marshal(node)
		if got := Read(encoded); got.Record == nil || !got.Real().Equal(Endpoint{Addresses: node.Status.Addresses, Port: 10250}) {
			t.Errorf("%q is read as %+v", annotation, got)
		}
	}
}
