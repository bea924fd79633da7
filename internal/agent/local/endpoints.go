package local

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"edgeproxy.io/edgeproxy/internal/wire/canon"
	"edgeproxy.io/edgeproxy/internal/wire/watchonly"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

const (
	endpointsManagerLabel = "endpoints.kubernetes.io/managed-by"
	endpointsController   = "endpoint-controller"
)

// subset is an entry of an Endpoints object's subsets.
type subset struct {
	content         map[string]any
	ready, notReady []any
}

func (s *subset) add(address map[string]any, ready bool) {
	if ready {
		s.ready = append(s.ready, address)
	} else {
		s.notReady = append(s.notReady, address)
	}
}

// ServeEndpoints is ServeSlices for an Endpoints object.
func (l *Layer) ServeEndpoints(namespace string, service, upstream []byte) []byte {
	b := l.backendsOf(namespace, service, upstream)
	if b == nil {
		return upstream
	}
	object, err := canon.Unmarshal(watchonly.Listed(upstream))
	if err != nil {
		return upstream
	}
	// Before Kubernetes 1.33 the controller sets no label, and takes every Service with a selector.
	manager := cow.String(object, "metadata", "labels", endpointsManagerLabel)
	foreign := manager != endpointsController && (manager != "" || !b.hasSelector())

	subsets, changed := b.followSubsets(object, foreign)
	ipv6 := b.service != nil && len(b.service.Spec.IPFamilies) > 0 && b.service.Spec.IPFamilies[0] == corev1.IPv6Protocol
	for _, p := range b.missing(ipv6) {
		if !foreign && b.lists(p) {
			subsets, changed = b.addToSubsets(subsets, p, ipv6), true
		}
	}
	if restored := b.restorePeers(subsets, silencedIn(object)); !changed && !restored {
		return upstream
	}
	var encoded []any
	for _, s := range subsets {
		if len(s.ready)+len(s.notReady) > 0 {
			encoded = append(encoded, withList(withList(s.content, "addresses", s.ready), "notReadyAddresses", s.notReady))
		}
	}
	return encode(withList(object, "subsets", encoded))
}

// lists reports whether a pod belongs in an Endpoints object at all, which has no
// way to say that one is terminating.
func (b *backends) lists(p *backend) bool { return !p.terminating || b.publishesNotReady() }

func (b *backends) followSubsets(object map[string]any, foreign bool) (subsets []*subset, changed bool) {
	for _, content := range cow.List(object, "subsets") {
		s := &subset{content: cow.Map(content)}
		subsets = append(subsets, s)
		wereReady := cow.List(content, "addresses")
		for i, entry := range slices.Concat(wereReady, cow.List(content, "notReadyAddresses")) {
			ip, wasReady := cow.String(entry, "ip"), i < len(wereReady)
			p, duplicate := b.match(entry, ip, foreign)
			switch {
			case b.gone(entry, foreign):
				changed = true
			case p == nil, !p.reported && (!p.ready || p.terminating):
				s.add(cow.Map(entry), wasReady)
			case duplicate, p.address(isIPv6(ip)) == "", !b.lists(p):
				changed = true
			default:
				address, ready := p.address(isIPv6(ip)), p.ready || b.publishesNotReady()
				s.add(cow.Set(cow.Map(entry), address, "ip"), ready)
				changed = changed || address != ip || ready != wasReady
			}
		}
	}
	return subsets, changed
}

func (b *backends) addToSubsets(subsets []*subset, p *backend, ipv6 bool) []*subset {
	ports := b.ports(p)
	if len(ports) == 0 && len(b.service.Spec.Ports) > 0 {
		return subsets
	}
	i := slices.IndexFunc(subsets, func(s *subset) bool { return samePorts(cow.List(s.content, "ports"), ports) })
	if i < 0 {
		i, subsets = len(subsets), append(subsets, &subset{content: withList(map[string]any{}, "ports", ports)})
	}
	subsets[i].add(cow.Set(b.newEndpoint(p), p.address(ipv6), "ip"), p.ready || b.publishesNotReady())
	return subsets
}

// restorePeers makes the silenced addresses ready, if no other is.
func (b *backends) restorePeers(subsets []*subset, silenced []string) (restored bool) {
	if slices.ContainsFunc(subsets, func(s *subset) bool { return len(s.ready) > 0 }) {
		return false
	}
	for _, s := range subsets {
		entries := s.notReady
		s.notReady = nil
		for _, entry := range entries {
			s.add(cow.Map(entry), b.restorable(entry) && slices.Contains(silenced, cow.String(entry, "ip")))
		}
		restored = restored || len(s.ready) > 0
	}
	return restored
}
