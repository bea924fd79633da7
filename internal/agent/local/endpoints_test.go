package local

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// endpoint is one that upstream has. A pod named "peer" runs on another node.
type endpoint struct {
	pod, address string
	ready        bool
}

func (e endpoint) node() *string {
	if e.pod == "peer" {
		return new("there")
	}
	return new("here")
}

func (e endpoint) target(stripped bool) *corev1.ObjectReference {
	if stripped {
		return nil
	}
	return &corev1.ObjectReference{Kind: "Pod", Namespace: "ns", Name: e.pod, UID: types.UID(e.pod)}
}

func webService(publishNotReady bool) *corev1.Service {
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "web"},
		Spec: corev1.ServiceSpec{
			Selector: map[string]string{"app": "web"}, PublishNotReadyAddresses: publishNotReady,
			Ports: []corev1.ServicePort{{Name: "http", Port: 80, Protocol: "TCP", TargetPort: intstr.FromString("http")}},
		},
	}
}

func sliceOf(stripped bool, endpoints ...endpoint) *discoveryv1.EndpointSlice {
	slice := &discoveryv1.EndpointSlice{AddressType: discoveryv1.AddressTypeIPv4}
	slice.Labels = map[string]string{discoveryv1.LabelManagedBy: sliceController}
	for _, e := range endpoints {
		if isIPv6(e.address) {
			slice.AddressType = discoveryv1.AddressTypeIPv6
		}
		slice.Ports = []discoveryv1.EndpointPort{{Name: new("http"), Port: new(int32(8080)), Protocol: new(corev1.ProtocolTCP)}}
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
			Addresses: []string{e.address}, NodeName: e.node(), TargetRef: e.target(stripped),
			Conditions: discoveryv1.EndpointConditions{Ready: &e.ready, Serving: &e.ready, Terminating: new(false)},
		})
	}
	return slice
}

func endpointsOf(stripped bool, endpoints ...endpoint) *corev1.Endpoints { //nolint:staticcheck // nodes are still served them
	object := &corev1.Endpoints{} //nolint:staticcheck // likewise
	if len(endpoints) > 0 {
		object.Subsets = []corev1.EndpointSubset{{Ports: []corev1.EndpointPort{{Name: "http", Port: 8080, Protocol: "TCP"}}}} //nolint:staticcheck // likewise
	}
	for _, e := range endpoints {
		list := &object.Subsets[0].NotReadyAddresses
		if e.ready {
			list = &object.Subsets[0].Addresses
		}
		*list = append(*list, corev1.EndpointAddress{IP: e.address, NodeName: e.node(), TargetRef: e.target(stripped)})
	}
	return object
}

// describe gives sorted addresses, with "!" before those that are not ready.
func describe(words []string) string { return strings.Join(slices.Sorted(slices.Values(words)), " ") }

func describeSlices(t *testing.T, served [][]byte) string {
	var words []string
	for _, object := range served {
		for _, e := range decoded[discoveryv1.EndpointSlice](t, object).Endpoints {
			words = append(words, map[bool]string{false: "!"}[*e.Conditions.Ready]+e.Addresses[0])
		}
	}
	return describe(words)
}

func describeEndpoints(t *testing.T, served []byte) string {
	var words []string
	for _, subset := range decoded[corev1.Endpoints](t, served).Subsets { //nolint:staticcheck // nodes are still served them
		for _, a := range subset.Addresses {
			words = append(words, a.IP)
		}
		for _, a := range subset.NotReadyAddresses {
			words = append(words, "!"+a.IP)
		}
	}
	return describe(words)
}

func TestEndpointsFollowKubelet(t *testing.T) {
	const one, two, three, far = "10.0.0.1", "10.0.0.2", "10.0.0.3", "10.0.1.1"
	healthy := func(n *node) { n.upstream("a", running(true, one)) }
	for name, c := range map[string]struct {
		act      func(*node)
		upstream []endpoint
		silenced string
		publish  bool
		want     string
	}{
		"all agree": {act: healthy, upstream: []endpoint{{"a", one, true}, {"peer", far, false}}, want: "!" + far + " " + one},
		"a probe fails": {
			act:      func(n *node) { healthy(n); n.kubelet("a", running(false, one)) },
			upstream: []endpoint{{"a", one, true}, {"peer", far, true}}, want: "!" + one + " " + far,
		},
		"the watch brings a new address before the response does": {
			act:      func(n *node) { healthy(n); n.upstream("a", running(false, two)) },
			upstream: []endpoint{{"a", one, true}}, want: "!" + two,
		},
		"it does so after an earlier report": {
			act: func(n *node) {
				healthy(n)
				n.Report(Report{Pod: key("a"), UID: "a", Status: running(true, two), Delivered: true})
				n.upstream("a", running(true, two))
				n.upstream("a", running(true, three))
				n.kubelet("a", running(true, three))
			},
			upstream: []endpoint{{"a", one, true}}, want: three,
		},
		"a restored cluster forgets a report": {
			act: func(n *node) {
				healthy(n)
				n.Report(Report{Pod: key("a"), UID: "a", Status: running(true, two), Delivered: true})
				n.upstream("a", running(true, two))
				n.upstream("a", silenced(one))
			},
			upstream: []endpoint{{"a", one, false}}, want: two,
		},
		"it passes again": {
			act:      func(n *node) { n.upstream("a", running(false, one)); n.kubelet("a", running(true, one)) },
			upstream: []endpoint{{"a", one, false}}, want: one,
		},
		"not-ready addresses are published": {
			act:      func(n *node) { healthy(n); n.kubelet("a", running(false, one)) },
			upstream: []endpoint{{"a", one, true}}, publish: true, want: one,
		},
		"the verdict reaches the endpoints first": {act: healthy, upstream: []endpoint{{"a", one, false}}, want: one},
		"the verdict reaches the pod too": {
			act: func(n *node) { n.upstream("a", silenced(one)) }, upstream: []endpoint{{"a", one, false}}, want: one,
		},
		"the verdict hides no failure": {
			act:      func(n *node) { n.upstream("a", silenced(one)); n.kubelet("a", running(false, one)) },
			upstream: []endpoint{{"a", one, false}}, want: "!" + one,
		},
		"a reboot, before kubelet speaks": {
			act: func(n *node) { healthy(n); n.reboot() }, upstream: []endpoint{{"a", one, true}, {"peer", far, true}}, want: far,
		},
		"a restart of the agent": {
			act: func(n *node) { healthy(n); n.Start(n.boot) }, upstream: []endpoint{{"a", one, true}}, want: one,
		},
		"a reboot that passes addresses on": {
			act: func(n *node) {
				healthy(n)
				n.upstream("b", running(true, two))
				n.reboot()
				n.kubelet("a", running(false, two))
				n.kubelet("b", running(true, three))
			},
			upstream: []endpoint{{"a", one, true}, {"b", two, true}}, want: "!" + two + " " + three,
		},
		"the pod is corrected before its endpoint": {
			act:      func(n *node) { healthy(n); n.kubelet("a", running(true, two)); n.upstream("a", running(true, two)) },
			upstream: []endpoint{{"a", one, true}}, want: two,
		},
		"a pod first runs offline": {
			act: func(n *node) {
				n.upstream("a", corev1.PodStatus{Phase: corev1.PodPending})
				n.kubelet("a", running(true, one))
			},
			want: one,
		},
		"a pod ends": {
			act: func(n *node) {
				healthy(n)
				status := running(false, one)
				status.Phase = corev1.PodFailed
				n.kubelet("a", status)
			},
			upstream: []endpoint{{"a", one, true}},
		},
		"a report on another node's pod": {
			act: func(n *node) { healthy(n); n.kubelet("peer", running(false, far)) }, upstream: []endpoint{{"peer", far, true}}, want: far,
		},
		"a report on a namesake": {
			act: func(n *node) {
				healthy(n)
				n.Report(Report{Pod: key("a"), UID: "another", Status: running(false, two)})
			},
			upstream: []endpoint{{"a", one, true}}, want: one,
		},
		"a silenced peer is not needed": {
			act: healthy, upstream: []endpoint{{"a", one, true}, {"peer", far, false}}, silenced: far, want: "!" + far + " " + one,
		},
		"a silenced peer is all that is left": {
			act:      func(n *node) { healthy(n); n.kubelet("a", running(false, one)) },
			upstream: []endpoint{{"a", one, true}, {"peer", far, false}}, silenced: far, want: "!" + one + " " + far,
		},
	} {
		for variant, stripped := range map[string]bool{"": false, ", without targetRef": true} {
			t.Run(name+variant, func(t *testing.T) {
				n := newNode(t)
				c.act(n)
				service, slice, endpoints := canonical(t, webService(c.publish)), sliceOf(stripped, c.upstream...), endpointsOf(stripped, c.upstream...)
				if c.silenced != "" {
					slice.Annotations = map[string]string{silencedAnnotation: c.silenced}
					endpoints.Annotations = slice.Annotations
				}
				if got := describeSlices(t, n.ServeSlices("ns", service, [][]byte{canonical(t, slice)})); got != c.want {
					t.Errorf("the slice has %q, want %q", got, c.want)
				}
				if got := describeEndpoints(t, n.ServeEndpoints("ns", service, canonical(t, endpoints))); got != c.want {
					t.Errorf("the Endpoints have %q, want %q", got, c.want)
				}
			})
		}
	}
}

func TestEachFamilyGetsItsAddress(t *testing.T) {
	n := newNode(t)
	n.upstream("a", running(true, "10.0.0.1", "fd00::1"))
	n.kubelet("a", running(true, "10.0.0.2", "fd00::2"))
	served := n.ServeSlices("ns", nil, [][]byte{
		canonical(t, sliceOf(false, endpoint{"a", "fd00::1", true})), canonical(t, sliceOf(false, endpoint{"a", "10.0.0.1", true})),
	})
	if got := describeSlices(t, served[:1]) + ", " + describeSlices(t, served[1:]); got != "fd00::2, 10.0.0.2" {
		t.Errorf("the slices have %q", got)
	}
}

func TestATerminatingPodServesButIsNotReady(t *testing.T) {
	n := newNode(t)
	n.upstream("a", running(false, "10.0.0.1"), func(p *corev1.Pod) { p.DeletionTimestamp = new(metav1.Now()) })
	n.kubelet("a", running(true, "10.0.0.1"))
	service, was := canonical(t, webService(false)), endpoint{"a", "10.0.0.1", false}
	got := decoded[discoveryv1.EndpointSlice](t, n.ServeSlices("ns", service, [][]byte{canonical(t, sliceOf(false, was))})[0]).Endpoints[0].Conditions
	if *got.Ready || !*got.Serving || !*got.Terminating {
		t.Errorf("ready is %t, serving %t and terminating %t", *got.Ready, *got.Serving, *got.Terminating)
	}
	if got := describeEndpoints(t, n.ServeEndpoints("ns", service, canonical(t, endpointsOf(false, was)))); got != "" {
		t.Errorf("the Endpoints have %q", got)
	}
}

func TestAnotherManagersWordStandsWhileItCanHearTheNode(t *testing.T) {
	n := newNode(t)
	n.upstream("a", running(true, "10.0.0.1"))
	slice := sliceOf(false, endpoint{"a", "10.0.0.1", false})
	slice.Labels[discoveryv1.LabelManagedBy] = "mesh.example.com"
	upstream := canonical(t, slice)
	if served := n.ServeSlices("ns", nil, [][]byte{upstream}); !bytes.Equal(served[0], upstream) {
		t.Errorf("the slice became %s", served[0])
	}
	n.upstream("a", silenced("10.0.0.1"))
	if got := describeSlices(t, n.ServeSlices("ns", nil, [][]byte{upstream})); got != "10.0.0.1" {
		t.Errorf("after the verdict the slice has %q", got)
	}
}
