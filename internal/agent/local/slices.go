package local

import (
	"reflect"
	"slices"

	discoveryv1 "k8s.io/api/discovery/v1"

	"edgeproxy.io/edgeproxy/internal/wire/canon"
	"edgeproxy.io/edgeproxy/internal/wire/watchonly"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

const sliceController = "endpointslice-controller.k8s.io"

// ServeSlices makes the endpoints of the node and its peers follow their kubelets. It
// takes all of one Service's EndpointSlices, in a fixed order, and that Service or nil.
func (l *Layer) ServeSlices(namespace string, service []byte, upstream [][]byte) [][]byte {
	b := l.backendsOf(namespace, service, upstream...)
	if b == nil {
		return upstream
	}
	decoded := make([]map[string]any, len(upstream))
	for i, streamed := range upstream {
		decoded[i], _ = canon.Unmarshal(watchonly.Listed(streamed)) // nil is of neither family
	}
	served := slices.Clone(upstream)
	for _, family := range []discoveryv1.AddressType{discoveryv1.AddressTypeIPv4, discoveryv1.AddressTypeIPv6} {
		var places []int
		var objects []map[string]any
		for i, slice := range decoded {
			if cow.String(slice, "addressType") == string(family) {
				places, objects = append(places, i), append(objects, slice)
			}
		}
		b.serveFamily(objects, family == discoveryv1.AddressTypeIPv6)
		for j, i := range places {
			if !reflect.DeepEqual(objects[j], decoded[i]) {
				served[i] = encode(objects[j])
			}
		}
	}
	return served
}

// serveFamily replaces those of a family's slices that must change.
func (b *backends) serveFamily(objects []map[string]any, ipv6 bool) {
	b.startFamily()
	anyReady := false
	for i, slice := range objects {
		objects[i] = mapEndpoints(slice, func(endpoint map[string]any) map[string]any {
			return b.follow(endpoint, ipv6, foreignSlice(slice))
		})
	}
	for _, p := range b.missing(ipv6) {
		b.addToSlices(objects, p, ipv6)
	}
	for _, slice := range objects {
		anyReady = anyReady || slices.ContainsFunc(cow.List(slice, "endpoints"), func(e any) bool { return conditionsOf(e).ready })
	}
	if anyReady {
		return
	}
	for i, slice := range objects {
		silenced := silencedIn(slice)
		objects[i] = mapEndpoints(slice, func(endpoint map[string]any) map[string]any {
			if b.restorable(endpoint) && slices.Contains(silenced, firstAddress(endpoint)) {
				return withConditions(endpoint, conditions{ready: true, serving: true})
			}
			return endpoint
		})
	}
}

func foreignSlice(slice map[string]any) bool {
	manager := cow.String(slice, "metadata", "labels", discoveryv1.LabelManagedBy)
	return manager != "" && manager != sliceController
}

// follow returns an endpoint as its pod's state would have it, or nil to remove it.
func (b *backends) follow(endpoint map[string]any, ipv6, foreign bool) map[string]any {
	p, duplicate := b.match(endpoint, firstAddress(endpoint), foreign)
	switch {
	case b.gone(endpoint, foreign):
		return nil
	case p == nil, !p.reported && !p.ready:
		return endpoint
	case duplicate, p.address(ipv6) == "":
		return nil
	case p.address(ipv6) != firstAddress(endpoint):
		endpoint = cow.Set(endpoint, []any{p.address(ipv6)}, "addresses")
	}
	was := conditionsOf(endpoint)
	// Without the Service, an endpoint that is ready but not serving shows the setting.
	publishes := b.publishesNotReady() || b.service == nil && was.ready && !was.serving
	terminating := p.terminating || was.terminating
	return withConditions(endpoint, conditions{publishes || p.ready && !terminating, p.ready, terminating})
}

// addToSlices puts a pod in the first slice with its ports or, failing that, an empty one.
func (b *backends) addToSlices(objects []map[string]any, p *backend, ipv6 bool) {
	ports := b.ports(p)
	i := slices.IndexFunc(objects, func(s map[string]any) bool { return !foreignSlice(s) && samePorts(cow.List(s, "ports"), ports) })
	if i < 0 {
		i = slices.IndexFunc(objects, func(s map[string]any) bool { return !foreignSlice(s) && len(cow.List(s, "endpoints")) == 0 })
		if i < 0 {
			return
		}
		objects[i] = cow.Set(objects[i], ports, "ports")
	}
	endpoint := b.newEndpoint(p)
	endpoint["addresses"] = []any{p.address(ipv6)}
	endpoint["conditions"] = conditions{b.publishesNotReady() || p.ready && !p.terminating, p.ready, p.terminating}.encode()
	objects[i] = cow.Append(objects[i], "endpoints", endpoint)
}

// mapEndpoints applies change to each endpoint, and removes those for which it gives nil.
func mapEndpoints(slice map[string]any, change func(map[string]any) map[string]any) map[string]any {
	before := cow.List(slice, "endpoints")
	if len(before) == 0 {
		return slice
	}
	after := []any{}
	for _, endpoint := range before {
		if changed := change(cow.Map(endpoint)); changed != nil {
			after = append(after, changed)
		}
	}
	return cow.Set(slice, after, "endpoints")
}

// firstAddress is the only one that consumers read.
func firstAddress(endpoint map[string]any) string {
	if addresses := cow.List(endpoint, "addresses"); len(addresses) > 0 {
		return cow.String(addresses[0])
	}
	return ""
}

type conditions struct{ ready, serving, terminating bool }

// conditionsOf gives absent conditions the meanings that the API does.
func conditionsOf(endpoint any) conditions {
	c := conditions{ready: cow.Get(endpoint, "conditions", "ready") != false, terminating: cow.Get(endpoint, "conditions", "terminating") == true}
	serving, known := cow.Get(endpoint, "conditions", "serving").(bool)
	c.serving = serving || !known && c.ready
	return c
}

func (c conditions) encode() map[string]any {
	return map[string]any{"ready": c.ready, "serving": c.serving, "terminating": c.terminating}
}

func withConditions(endpoint map[string]any, c conditions) map[string]any {
	if conditionsOf(endpoint) == c {
		return endpoint
	}
	return cow.Set(endpoint, c.encode(), "conditions")
}
