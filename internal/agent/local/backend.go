package local

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

// silencedAnnotation is the topology filter's list of the endpoints in the node's
// group that only the cluster's verdict on a silent node has made not ready.
const silencedAnnotation = "edgeproxy.io/silenced-endpoints"

// backend is a pod of the node or of a peer, as the endpoint controllers would see
// it if they had kubelet's word.
type backend struct {
	node string
	// A peer's pod has no key, and of clusterPod only the UID and the labels.
	key types.NamespacedName
	*clusterPod
	// addresses is empty for a pod that should have no endpoint.
	addresses []string
	// listed are the cluster's addresses for it. Upstream may also have it under the earlier ones.
	listed, earlier    []string
	ready, terminating bool
	// reported says that kubelet has spoken, the machine has restarted, or the pod has
	// a new address. Otherwise its endpoint stands, but for the verdict on a silent node.
	reported bool
	// cutOff says that the cluster cannot know what the node does.
	cutOff   bool
	unlisted bool
	selected bool // by the Service
	matched  bool // to an endpoint, in the address family at hand
}

// backends are the pods that may stand behind one Service.
type backends struct {
	node    string
	service *corev1.Service // nil if the node has no copy
	pods    []*backend
	peers   map[string]*peer // those that the Service's objects name
}

// backendsOf returns nil if it is plain that local knowledge cannot change a
// Service's objects, which is so for most.
func (l *Layer) backendsOf(namespace string, service []byte, objects ...[]byte) *backends {
	b := &backends{node: l.node, peers: map[string]*peer{}}
	selector := gjson.GetBytes(service, "spec.selector").Map()
	for key, pod := range l.pods {
		if key.Namespace == namespace {
			b.pods = append(b.pods, &backend{node: l.node, key: key, clusterPod: pod, selected: selects(selector, pod.Metadata.Labels)})
		}
	}
	mentions := func(text string) bool {
		return slices.ContainsFunc(objects, func(object []byte) bool { return bytes.Contains(object, []byte(`"`+text+`"`)) })
	}
	for name, p := range l.peers {
		if mentions(name) {
			b.peers[name] = p
		}
	}
	concernsPods := slices.ContainsFunc(b.pods, func(p *backend) bool { return p.selected }) || len(b.pods) > 0 && mentions(l.node)
	if !concernsPods && len(b.peers) == 0 && !mentions(silencedAnnotation) {
		return nil
	}

	if decoded := (&corev1.Service{}); json.Unmarshal(service, decoded) == nil {
		b.service = decoded
	}
	slices.SortFunc(b.pods, func(x, y *backend) int { return cmp.Compare(x.key.Name, y.key.Name) })
	for _, p := range b.pods {
		l.fillState(p)
	}
	// Their order does not matter: an endpoint can match the pods of only one peer.
	for name, peer := range b.peers {
		for _, p := range peer.backends(name, namespace) {
			p.selected = selects(selector, p.Metadata.Labels)
			b.pods = append(b.pods, p)
		}
	}
	return b
}

// fillState completes the backend of one of the node's own pods.
func (l *Layer) fillState(p *backend) {
	state := l.stateOf(p.key)
	p.ready, p.terminating, p.cutOff, p.listed = state.Ready, state.Terminating, p.silenced(), addressesOf(&p.Status)
	if !state.Rebooted && !terminal(&state.Status) {
		p.addresses = addressesOf(&state.Status)
	}
	switch r := l.reports[p.key]; {
	case r == nil:
	case r.Status != nil || r.Rebooted:
		p.reported, p.earlier, p.unlisted = true, r.Addresses, r.Unlisted
		p.cutOff = p.cutOff || !r.Delivered
	case len(r.Addresses) > len(p.listed): // the cluster's copy has moved
		p.reported, p.earlier = true, r.Addresses
	}
}

func selects(selector map[string]gjson.Result, labels map[string]string) bool {
	for key, want := range selector {
		if value, ok := labels[key]; !ok || value != want.Str {
			return false
		}
	}
	return len(selector) > 0
}

// match finds the pod of an endpoint: by its targetRef or, where a filter has
// removed that, by its address. foreign says that the object is not one of the
// Kubernetes controllers', so its manager may have rules of its own. Those stand
// for as long as it can hear from the node.
//
// duplicate says that another endpoint has matched the pod already. That happens
// when pods have swapped addresses, and upstream has only some of the news.
func (b *backends) match(endpoint any, address string, foreign bool) (pod *backend, duplicate bool) {
	uid, node := cow.String(endpoint, "targetRef", "uid"), cow.String(endpoint, "nodeName")
	best := 0
	for _, p := range b.pods {
		// A peer speaks only for the endpoints that the cluster has placed on it.
		if foreign && !p.cutOff || p.node != b.node && p.node != node {
			continue
		}
		// The controllers give a pod no other address than its own, however old.
		byController := uid != "" && !foreign && (p.selected || len(p.listed) == 0)
		rank := 0
		switch {
		case uid != "" && uid != string(p.Metadata.UID):
		case uid == "" && (node != p.node && node != "" || b.hasSelector() && !p.selected):
		case slices.Contains(p.listed, address):
			rank = 2
		case slices.Contains(p.earlier, address), byController && p.reported:
			rank = 1
		}
		if rank > 0 && !p.matched {
			rank += 2
		}
		if rank > best {
			pod, best = p, rank
		}
	}
	if pod == nil {
		return nil, false
	}
	duplicate, pod.matched = pod.matched && uid == "" && pod.reported, true
	return pod, duplicate
}

// startFamily begins the endpoints of another address family.
func (b *backends) startFamily() {
	for _, p := range b.pods {
		p.matched = false
	}
}

// missing returns the pods that should have an endpoint of a family, and have none.
func (b *backends) missing(ipv6 bool) []*backend {
	return slices.DeleteFunc(slices.Clone(b.pods), func(p *backend) bool {
		return p.matched || !p.unlisted || !p.selected || b.service == nil || p.address(ipv6) == ""
	})
}

func (b *backends) hasSelector() bool { return b.service != nil && len(b.service.Spec.Selector) > 0 }

func (b *backends) publishesNotReady() bool {
	return b.service != nil && b.service.Spec.PublishNotReadyAddresses
}

func isIPv6(address string) bool { return strings.Contains(address, ":") }

func (p *backend) address(ipv6 bool) string {
	for _, address := range p.addresses {
		if isIPv6(address) == ipv6 {
			return address
		}
	}
	return ""
}

// newEndpoint returns the fields that an endpoint has in both kinds of object.
func (b *backends) newEndpoint(p *backend) map[string]any {
	endpoint := map[string]any{
		"nodeName":  b.node,
		"targetRef": map[string]any{"kind": "Pod", "namespace": p.key.Namespace, "name": p.key.Name, "uid": string(p.Metadata.UID)},
	}
	if p.Spec.Hostname != "" && p.Spec.Subdomain == b.service.Name {
		endpoint["hostname"] = p.Spec.Hostname
	}
	return endpoint
}

// ports resolves the Service's target ports for a pod.
func (b *backends) ports(p *backend) []any {
	ports := []any{}
	for _, sp := range b.service.Spec.Ports {
		number := p.targetPort(sp)
		if number == 0 {
			continue
		}
		port := map[string]any{"name": sp.Name, "port": int64(number), "protocol": string(sp.Protocol)}
		if sp.AppProtocol != nil {
			port["appProtocol"] = *sp.AppProtocol
		}
		ports = append(ports, port)
	}
	return ports
}

func (p *backend) targetPort(sp corev1.ServicePort) int32 {
	if sp.TargetPort.Type == intstr.Int {
		return cmp.Or(sp.TargetPort.IntVal, sp.Port)
	}
	for _, c := range slices.Concat(p.Spec.Containers, p.Spec.InitContainers) {
		for _, port := range c.Ports {
			if port.Name == sp.TargetPort.StrVal && port.Protocol == sp.Protocol {
				return port.ContainerPort
			}
		}
	}
	return 0
}

// samePorts compares two lists of ports, in any order.
func samePorts(a, b []any) bool {
	return len(a) == len(b) && !slices.ContainsFunc(a, func(x any) bool {
		return !slices.ContainsFunc(b, func(y any) bool {
			return cow.String(x, "name") == cow.String(y, "name") && cow.Get(x, "port") == cow.Get(y, "port")
		})
	})
}

func silencedIn(object map[string]any) []string {
	return strings.Split(cow.String(object, "metadata", "annotations", silencedAnnotation), ",")
}
