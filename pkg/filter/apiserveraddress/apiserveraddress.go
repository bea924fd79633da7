// Package apiserveraddress points a node's in-cluster clients at its agent, by
// rewriting the places from which they learn the API server's address.
package apiserveraddress

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	"edgeproxy.io/edgeproxy/internal/inputlimit"
	"edgeproxy.io/edgeproxy/internal/kube/joined"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

const (
	defaultAddress   = joined.PodsAddress
	kubeconfigKey    = "kubeconfig.conf"
	serviceNameLabel = "kubernetes.io/service-name"
)

type options struct {
	Address      string   `json:"address" doc:"The IP address and port at which pods reach their node's agent."`
	ServiceHosts []string `json:"serviceHosts" doc:"The values of KUBERNETES_SERVICE_HOST in a container's env that are replaced with the agent's address. * is any. An empty list leaves pods alone."`
}

// Type returns the filter type "apiserver-address".
func Type() filter.Type {
	return filter.NewType("apiserver-address", func() options { return options{Address: defaultAddress, ServiceHosts: []string{anyHost}} }, build)
}

func build(o options) (filter.Filter, error) {
	agent, err := netip.ParseAddrPort(o.Address)
	if err != nil {
		return nil, fmt.Errorf("address is %q; use an IP address and a port, such as %s or [fd00::1]:10550", o.Address, defaultAddress)
	}
	ip := agent.Addr().Unmap()
	if ip.IsUnspecified() || ip.IsMulticast() || agent.Addr().Zone() != "" || agent.Port() == 0 {
		return nil, fmt.Errorf("address is %q, which cannot be an endpoint; use one host's address, without a zone, and a port above 0", o.Address)
	}
	for i, host := range o.ServiceHosts {
		_, err := netip.ParseAddr(host)
		if err != nil && host != anyHost && len(validation.IsDNS1123Subdomain(strings.TrimSuffix(strings.ToLower(host), "."))) > 0 {
			return nil, fmt.Errorf(`serviceHosts[%d] is %q; use a host name or an IP address, without a scheme or a port, or "*" for any`, i, host)
		}
	}
	return rewriter{netip.AddrPortFrom(ip, agent.Port()), o.ServiceHosts}, nil
}

type rewriter struct {
	agent netip.AddrPort
	hosts []string // the option serviceHosts
}

func (f rewriter) Spec() filter.Spec {
	resources := []schema.GroupResource{{Group: "discovery.k8s.io", Resource: "endpointslices"}, {Resource: "endpoints"}, {Resource: "configmaps"}}
	if len(f.hosts) > 0 {
		resources = append(resources, schema.GroupResource{Resource: "pods"})
	}
	return filter.Spec{Resources: resources}
}

func (f rewriter) Apply(obj *unstructured.Unstructured, r *filter.Reader) (filter.Result, error) {
	resource, namespace := r.Resource().Resource, obj.GetNamespace()
	switch {
	case resource == "pods":
		return f.pod(obj, r), nil
	case resource == "endpointslices" && namespace == "default" &&
		cow.String(obj.Object, "metadata", "labels", serviceNameLabel) == "kubernetes":
		return f.slice(obj.Object, r), nil
	case resource == "endpoints" && namespace == "default" && obj.GetName() == "kubernetes":
		return f.endpoints(obj.Object, r), nil
	case resource == "configmaps" && namespace == "kube-system" && obj.GetName() == "kube-proxy":
		return f.kubeProxyConfig(obj.Object)
	default:
		return filter.Keep(), nil
	}
}

func (f rewriter) slice(slice map[string]any, r *filter.Reader) filter.Result {
	if !f.serves(cow.String(slice, "addressType"), r) {
		return filter.Keep()
	}
	endpoint := map[string]any{"addresses": []any{f.agent.Addr().String()}, "conditions": map[string]any{"ready": true}}
	slice = cow.Set(slice, []any{endpoint}, "endpoints")
	return filter.Replace(cow.Object(cow.Set(slice, f.ports(slice), "ports")))
}

func (f rewriter) endpoints(endpoints map[string]any, r *filter.Reader) filter.Result {
	subset := first(cow.List(endpoints, "subsets"))
	if ip, err := netip.ParseAddr(cow.String(first(cow.List(subset, "addresses")), "ip")); err == nil && !f.serves(family(ip), r) {
		return filter.Keep()
	}
	subset = map[string]any{"addresses": []any{map[string]any{"ip": f.agent.Addr().String()}}, "ports": f.ports(subset)}
	return filter.Replace(cow.Object(cow.Set(endpoints, []any{subset}, "subsets")))
}

// serves reports whether the agent's address can stand in an object of some
// family. kube-proxy cannot translate between families, and emptying the object
// would only cut off the pods that can reach the API server directly.
func (f rewriter) serves(addressType string, r *filter.Reader) bool {
	own := family(f.agent.Addr())
	if addressType != own {
		r.Warn("AddressFamilyMismatch", fmt.Sprintf("these %s endpoints still lead to the API server itself, because the agent's address %s is %s; "+
			"set the option address to one of the Service's family", addressType, f.agent, own))
	}
	return addressType == own
}

func family(ip netip.Addr) string {
	if ip.Is4() {
		return "IPv4"
	}
	return "IPv6"
}

// ports keeps the names of the ports, by which kube-proxy matches them to the
// Service's.
func (f rewriter) ports(holder map[string]any) []any {
	originals := cow.List(holder, "ports")
	if len(originals) == 0 {
		originals = []any{map[string]any{"name": "https", "protocol": "TCP"}}
	}
	ports := make([]any, len(originals))
	for i, port := range originals {
		ports[i] = cow.Set(cow.Map(port), int64(f.agent.Port()), "port")
	}
	return ports
}

func first(list []any) map[string]any {
	if len(list) == 0 {
		return nil
	}
	return cow.Map(list[0])
}

func (f rewriter) kubeProxyConfig(configMap map[string]any) (filter.Result, error) {
	text := cow.String(configMap, "data", kubeconfigKey)
	if text == "" {
		return filter.Keep(), nil
	}
	rewritten, err := f.kubeconfig(text)
	if err != nil {
		return filter.Keep(), fmt.Errorf("%s in ConfigMap kube-system/kube-proxy is not a usable kubeconfig; correct it, or set onError to pass: %w", kubeconfigKey, err)
	}
	return filter.Replace(cow.Object(cow.Set(configMap, rewritten, "data", kubeconfigKey))), nil
}

func (f rewriter) kubeconfig(text string) (string, error) {
	if err := inputlimit.Object().YAML([]byte(text)); err != nil {
		return "", err
	}
	var config map[string]any
	if err := yaml.Unmarshal([]byte(text), &config); err != nil {
		return "", err
	}
	found := false
	for _, entry := range cow.List(config, "clusters") {
		// config was decoded here, so it may be changed in place.
		if cluster := cow.Map(entry, "cluster"); cluster != nil {
			cluster["server"] = "https://" + f.agent.String()
			// These describe the way to the API server, not to the agent.
			delete(cluster, "tls-server-name")
			delete(cluster, "proxy-url")
			found = true
		}
	}
	if !found {
		return "", errors.New("it has no cluster")
	}
	rewritten, err := yaml.Marshal(config)
	return string(rewritten), err
}
