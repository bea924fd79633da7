package config

import (
	"fmt"
	"strings"
	"testing"

	"edgeproxy.io/edgeproxy/pkg/filter"
)

func parseTunnel(t *testing.T, tunnel string) (*Config, error) {
	t.Helper()
	registry, err := filter.NewRegistry()
	if err != nil {
		t.Fatal(err)
	}
	const file = "apiVersion: %s\nkind: %s\ntunnel: {%s}\ntls: {certFile: c, keyFile: k, clientCAFile: ca}\n"
	return Parse("config.yaml", fmt.Appendf(nil, file, APIVersion, Kind, tunnel), registry)
}

func TestTunnelKeys(t *testing.T) {
	for tunnel, want := range map[string]string{
		"enabled: true": "",
		`address: "fd00::1", ports: 20000 - 20010`: "",
		`address: proxy.example, ports: "20000"`:   "",
		`signerName: ""`:                           "",
		"address: 10.0.0.1:20000":                  "config.yaml:3: tunnel.address",
		"address: 10.0.0.256":                      "tunnel.address",
		"address: 0.0.0.0":                         "tunnel.address",
		"address: $POD_IP":                         "tunnel.address",
		"ports: 29999-20000":                       "tunnel.ports",
		"ports: 0-10":                              "tunnel.ports",
		"ports: 60000-70000":                       "tunnel.ports",
		`ports: ""`:                                "tunnel.ports",
		`nodeSelector: "a b"`:                      "tunnel.nodeSelector",
		"signerName: kubelet-serving":              "tunnel.signerName",
		"certFile: a":                              "tunnel.keyFile: missing",
		"keyFile: a":                               "tunnel.certFile: missing",
	} {
		if _, err := parseTunnel(t, tunnel); (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", tunnel, err, want)
		}
	}
}

func TestOnlyServeNeedsTheTunnelsAddress(t *testing.T) {
	c, err := parseTunnel(t, "enabled: true")
	if err != nil {
		t.Fatal(err)
	}
	for podIP, want := range map[string]string{"": "$POD_IP is not set", "10.0.0.1,fd00::1": "is not an IP address", "10.0.0.1": "<nil>"} {
		t.Setenv("POD_IP", podIP)
		if err := c.CheckServe(); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("POD_IP=%s: got %v, want %q", podIP, err, want)
		}
	}
}
