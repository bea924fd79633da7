package podnetwork

import (
	"maps"
	"net/netip"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestRoutesLeadOnlyToPeersWithARangeAndAnAddress(t *testing.T) {
	node := func(ranges []string, addresses ...string) *corev1.Node {
		n := &corev1.Node{Spec: corev1.NodeSpec{PodCIDRs: ranges}}
		n.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeExternalIP, Address: "203.0.113.1"}}
		for _, address := range addresses {
			n.Status.Addresses = append(n.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: address})
		}
		return n
	}
	got := routes(netip.MustParsePrefix("10.244.1.0/24"), []*corev1.Node{
		node([]string{"10.244.1.0/24"}, "192.168.1.11"),
		node([]string{"fd00:2::/64", "10.244.2.0/24"}, "fd00::12", "192.168.1.12"),
		node(nil, "192.168.1.13"),
		node([]string{"10.244.4.0/24"}),
		node([]string{"0.0.0.0/0"}, "192.168.1.15"),
	})
	want := map[netip.Prefix]netip.Addr{netip.MustParsePrefix("10.244.2.0/24"): netip.MustParseAddr("192.168.1.12")}
	if !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
