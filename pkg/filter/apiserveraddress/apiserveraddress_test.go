package apiserveraddress_test

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"edgeproxy.io/edgeproxy/pkg/filter/apiserveraddress"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
	"edgeproxy.io/edgeproxy/pkg/filter/filtertest"
	"edgeproxy.io/edgeproxy/pkg/filter/topology"
	"edgeproxy.io/edgeproxy/test/mangle"
)

func slice(namespace, service, rest string) string {
	return fmt.Sprintf(`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice,
  metadata: {namespace: %s, name: kubernetes, labels: {kubernetes.io/service-name: %s}}, %s}`, namespace, service, rest)
}

func object(kind, namespace, name, rest string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: %s, metadata: {namespace: %s, name: %s}, %s}`, kind, namespace, name, rest)
}

func apiSlice(rest string) string     { return slice("default", "kubernetes", rest) }
func apiEndpoints(rest string) string { return object("Endpoints", "default", "kubernetes", rest) }

func kubeProxy(kubeconfig string) string {
	return object("ConfigMap", "kube-system", "kube-proxy", fmt.Sprintf(`data: {config.conf: "mode: iptables", kubeconfig.conf: %q}`, kubeconfig))
}

const (
	ports      = `ports: [{name: https, port: 6443, protocol: TCP}]`
	agentPorts = `ports: [{name: https, port: 10550, protocol: TCP}]`
	v4         = `addressType: IPv4, future: 1, endpoints: [{addresses: [192.0.2.1]}, {addresses: [192.0.2.2]}], ` + ports
	v6         = `addressType: IPv6, endpoints: [{addresses: ["2001:db8::1"]}], ` + ports
	subsets    = `subsets: [{addresses: [{ip: 192.0.2.1}], notReadyAddresses: [{ip: 192.0.2.2}], ` + ports + `}]`

	kubeconfig = `
apiVersion: v1
kind: Config
clusters:
- name: default
  cluster: {certificate-authority: /run/ca.crt, server: "https://api.example:6443", tls-server-name: api.example}
users: [{name: default, user: {tokenFile: /run/token}}]
`
)

// newRig puts topology first, as a real config does.
func newRig(t filtertest.T, options string) *filtertest.Rig {
	return filtertest.New(t, object("Service", "default", "kubernetes", ""),
		filtertest.Build(t, topology.Type(), "missingService: pass"), filtertest.Build(t, apiserveraddress.Type(), options))
}

func TestEndpoints(t *testing.T) {
	const ipv6 = `address: "[fd00::1]:10550"`
	for _, tt := range []struct{ name, options, in, want, warning string }{
		{"slice", "", apiSlice(v4),
			apiSlice(`addressType: IPv4, future: 1, endpoints: [{addresses: [169.254.20.1], conditions: {ready: true}}], ` + agentPorts), ""},
		{"empty slice", "", apiSlice(`addressType: IPv4, endpoints: null, ports: null`),
			apiSlice(`addressType: IPv4, endpoints: [{addresses: [169.254.20.1], conditions: {ready: true}}], ` + agentPorts), ""},
		{"IPv6 slice", ipv6, apiSlice(v6),
			apiSlice(`addressType: IPv6, endpoints: [{addresses: ["fd00::1"], conditions: {ready: true}}], ` + agentPorts), ""},
		{"slice of the other family", "", apiSlice(v6), apiSlice(v6), "AddressFamilyMismatch"},
		{"Endpoints", "", apiEndpoints(subsets), apiEndpoints(`subsets: [{addresses: [{ip: 169.254.20.1}], ` + agentPorts + `}]`), ""},
		{"empty Endpoints", "", apiEndpoints(""), apiEndpoints(`subsets: [{addresses: [{ip: 169.254.20.1}], ` + agentPorts + `}]`), ""},
		{"Endpoints of the other family", ipv6, apiEndpoints(subsets), apiEndpoints(subsets), "AddressFamilyMismatch"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			out := newRig(t, tt.options).Watch("n1", filtertest.Object(t, tt.in))
			filtertest.Equal(t, out.Object, tt.want)
			if got := filtertest.Reasons(out); got != tt.warning {
				t.Errorf("got warnings %q, want %q", got, tt.warning)
			}
		})
	}
}

func TestKubeProxyConfig(t *testing.T) {
	out := newRig(t, `address: "[fd00::1]:443"`).Watch("n1", filtertest.Object(t, kubeProxy(kubeconfig))).Object
	rewritten := cow.String(out.Object, "data", "kubeconfig.conf")
	filtertest.Equal(t, out, kubeProxy(rewritten))
	filtertest.Equal(t, filtertest.Object(t, rewritten),
		strings.Replace(kubeconfig, `"https://api.example:6443", tls-server-name: api.example`, `"https://[fd00::1]:443"`, 1))
}

func TestBrokenKubeconfigIsHeld(t *testing.T) {
	for _, text := range []string{"{", "text", "clusters: []"} {
		rig := newRig(t, "")
		out := rig.Try("n1", filtertest.Object(t, kubeProxy(text)))
		if !out.Held || !strings.Contains(fmt.Sprint(out.Errors), "kube-system/kube-proxy is not a usable kubeconfig") {
			t.Errorf("%q: got %v, %v", text, out.Object, out.Errors)
		}
	}
}

func TestNothingElseIsTouched(t *testing.T) {
	data := fmt.Sprintf(`data: {kubeconfig.conf: %q}`, kubeconfig)
	for _, manifest := range []string{
		slice("other", "kubernetes", v4),
		slice("default", "other", v4),
		object("Endpoints", "other", "kubernetes", subsets),
		object("Endpoints", "default", "other", subsets),
		object("Service", "default", "kubernetes", ""),
		object("ConfigMap", "default", "kube-proxy", data),
		object("ConfigMap", "kube-system", "other", data),
		object("ConfigMap", "kube-system", "kube-proxy", "data: {config.conf: x}"),
	} {
		if !newRig(t, "").Watch("n1", filtertest.Object(t, manifest)).Unchanged {
			t.Errorf("changed %s", manifest)
		}
	}
}

func TestBadOptions(t *testing.T) {
	for _, address := range []string{"", "agent.example:443", "169.254.20.1", ":443", "0.0.0.0:443", "169.254.20.1:0", "224.0.0.1:443", "[fe80::1%eth0]:443"} {
		filtertest.Refuses(t, apiserveraddress.Type(), fmt.Sprintf("address: %q", address), "address is")
	}
}

func TestGarbageIsDelivered(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		manifest := rapid.SampledFrom([]string{apiSlice(v4), apiEndpoints(subsets)}).Draw(t, "object")
		if newRig(t, "").Watch("n1", mangle.Object(t, filtertest.Object(t, manifest))).Object == nil {
			t.Error("the object was hidden")
		}
	})
}
