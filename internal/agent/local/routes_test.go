package local

import (
	"bytes"
	"encoding/json"
	"net/netip"
	"testing"
)

func TestNoServiceCapturesARoute(t *testing.T) {
	n := newNode(t)
	n.AddRoute(Route{Address: netip.MustParseAddrPort("203.0.113.1:10443")})
	n.AddRoute(Route{Address: netip.MustParseAddrPort("[2001:db8::1]:3128")})
	n.AddRoute(Route{Address: netip.MustParseAddrPort("192.168.1.2:30128"), OnNode: true})
	for name, c := range map[string][2]string{
		"a load balancer": {
			`{"status":{"loadBalancer":{"ingress":[{"ip":"203.0.113.1","ipMode":"VIP"},{"ip":"203.0.113.10"}]}}}`,
			`{"status":{"loadBalancer":{"ingress":[{"ip":"203.0.113.1","ipMode":"Proxy"},{"ip":"203.0.113.10"}]}}}`,
		},
		"an external IP, however it is spelt": {`{"spec":{"externalIPs":["2001:DB8:0::1","203.0.113.2"]}}`, `{"spec":{"externalIPs":["203.0.113.2"]}}`},
		"a cluster IP":                        {`{"spec":{"clusterIP":"203.0.113.1","clusterIPs":["203.0.113.1"]}}`, `{"spec":{"clusterIP":"None","clusterIPs":["None"]}}`},
		"a node port of a gateway on the node": {
			`{"spec":{"ports":[{"nodePort":30128,"port":80},{"nodePort":10443,"port":81}]}}`, `{"spec":{"ports":[{"port":80},{"nodePort":10443,"port":81}]}}`,
		},
		"another address": {`{"spec":{"clusterIP":"203.0.113.11"}}`, `{"spec":{"clusterIP":"203.0.113.11"}}`},
	} {
		if got := n.ServeService(canonical(t, json.RawMessage(c[0]))); !bytes.Equal(got, canonical(t, json.RawMessage(c[1]))) {
			t.Errorf("%s: got %s, want %s", name, got, c[1])
		}
	}
}
