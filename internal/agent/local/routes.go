package local

import (
	"bytes"
	"net/netip"
	"reflect"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"edgeproxy.io/edgeproxy/internal/agent/disk"
	"edgeproxy.io/edgeproxy/internal/wire/canon"
	"edgeproxy.io/edgeproxy/internal/wire/watchonly"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

// maxRoutes bounds the addresses of names that keep changing. The oldest goes first.
const maxRoutes = 64

// Route is an address that the agent dials: a proxy's, or its HTTP gateway's.
type Route struct {
	Address netip.AddrPort `json:"address"`
	// OnNode says that it is one of the machine's own, on which node ports listen.
	OnNode bool `json:"onNode,omitempty"`
}

// AddRoute keeps kube-proxy off an address from now on, and reports whether that is new.
func (l *Layer) AddRoute(route Route) (added bool) {
	if slices.Contains(l.routes, route) {
		return false
	}
	l.routes = append(l.routes[max(len(l.routes)+1-maxRoutes, 0):], route)
	l.disk.Write(disk.Put(Bucket, routesKey, []byte(disk.JSON(l.routes))))
	return true
}

// ServeService takes from a Service whatever would make kube-proxy capture one of
// the agent's routes. kube-proxy would send that to a pod in the cloud, which the
// node cannot reach, and no correction could ever arrive.
//
// An address is spared with all its ports, since IPVS takes the whole address.
func (l *Layer) ServeService(upstream []byte) []byte {
	mayCapture := slices.ContainsFunc(l.routes, func(r Route) bool {
		// An IPv6 address has many spellings.
		return r.Address.Addr().Is6() || bytes.Contains(upstream, []byte(r.Address.Addr().String())) ||
			r.OnNode && bytes.Contains(upstream, []byte(strconv.Itoa(int(r.Address.Port()))))
	})
	if !mayCapture {
		return upstream
	}
	before, err := canon.Unmarshal(watchonly.Listed(upstream))
	if err != nil {
		return upstream
	}
	service := before
	if ingress := cow.List(service, "status", "loadBalancer", "ingress"); len(ingress) > 0 {
		service = cow.Set(service, mapList(ingress, l.spareIngress), "status", "loadBalancer", "ingress")
	}
	if spec := cow.Map(service, "spec"); spec != nil {
		service = cow.Set(service, l.spareSpec(spec), "spec")
	}
	if reflect.DeepEqual(service, before) {
		return upstream
	}
	return encode(service)
}

func (l *Layer) isRoute(address any) bool {
	parsed, err := netip.ParseAddr(cow.String(address))
	return err == nil && slices.ContainsFunc(l.routes, func(r Route) bool { return r.Address.Addr() == parsed.Unmap() })
}

// spareIngress tells kube-proxy to leave the traffic to the load balancer.
func (l *Layer) spareIngress(ingress map[string]any) map[string]any {
	if l.isRoute(ingress["ip"]) {
		return cow.Set(ingress, string(corev1.LoadBalancerIPModeProxy), "ipMode")
	}
	return ingress
}

func (l *Layer) spareSpec(spec map[string]any) map[string]any {
	if external := cow.List(spec, "externalIPs"); slices.ContainsFunc(external, l.isRoute) {
		spec = withList(spec, "externalIPs", slices.DeleteFunc(slices.Clone(external), l.isRoute))
	}
	if l.isRoute(spec["clusterIP"]) || slices.ContainsFunc(cow.List(spec, "clusterIPs"), l.isRoute) {
		spec = cow.Set(cow.Set(spec, corev1.ClusterIPNone, "clusterIP"), []any{corev1.ClusterIPNone}, "clusterIPs")
	}
	if ports := cow.List(spec, "ports"); len(ports) > 0 {
		spec = cow.Set(spec, mapList(ports, l.spareNodePort), "ports")
	}
	return spec
}

func (l *Layer) spareNodePort(port map[string]any) map[string]any {
	number, _ := cow.Int(port, "nodePort")
	if slices.ContainsFunc(l.routes, func(r Route) bool { return r.OnNode && int64(r.Address.Port()) == number }) {
		return cow.Delete(port, "nodePort")
	}
	return port
}

func mapList(list []any, change func(map[string]any) map[string]any) []any {
	changed := make([]any, len(list))
	for i, item := range list {
		changed[i] = change(cow.Map(item))
	}
	return changed
}
