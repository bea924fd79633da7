package local

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

// SiteReport is what a node tells its site about its pods. Agents of different
// releases exchange it as JSON, so fields are only ever added.
type SiteReport struct {
	// Complete says that Pods has every pod of the node. Otherwise it has none.
	Complete bool      `json:"complete,omitempty"`
	Pods     []SitePod `json:"pods,omitempty"`
}

// SitePod is one pod of a SiteReport.
type SitePod struct {
	Namespace string    `json:"namespace"`
	UID       types.UID `json:"uid"`
	// Unknown says that kubelet has never spoken of the pod, so its endpoints stand.
	Unknown bool `json:"unknown,omitempty"`
	// Addresses is empty for a pod that should have no endpoint.
	Addresses   []string `json:"addresses,omitempty"`
	Ready       bool     `json:"ready,omitempty"`
	Terminating bool     `json:"terminating,omitempty"`
	// CutOff says that the cluster cannot know this state.
	CutOff bool `json:"cutOff,omitempty"`

	// These find an endpoint that has no targetRef: the pod's addresses in the
	// cluster, those that it had before, and its labels.
	Listed  []string          `json:"listed,omitempty"`
	Earlier []string          `json:"earlier,omitempty"`
	Labels  map[string]string `json:"labels,omitempty"`
}

// MaxSitePods bounds the pods of a SiteReport. It is several times what kubelet is meant to run.
const MaxSitePods = 1000

// ParseSiteReport decodes and checks what a peer has sent.
func ParseSiteReport(data []byte) (r SiteReport, err error) {
	// They are counted first, as a decoded pod may take far more memory than its text.
	var head struct{ Pods []json.RawMessage }
	if err := json.Unmarshal(data, &head); err != nil {
		return SiteReport{}, err
	}
	if len(head.Pods) > MaxSitePods {
		return SiteReport{}, fmt.Errorf("it has more than %d pods", MaxSitePods)
	}
	if err := json.Unmarshal(data, &r); err != nil {
		return SiteReport{}, err
	}
	for _, pod := range r.Pods {
		if max(len(pod.Addresses), len(pod.Listed), len(pod.Earlier)) > maxAddresses {
			return SiteReport{}, fmt.Errorf("a pod has more than %d addresses", maxAddresses)
		}
		if i := slices.IndexFunc(pod.Addresses, func(address string) bool { return !fitsEndpoint(address) }); i >= 0 {
			return SiteReport{}, fmt.Errorf("%.50q cannot be a pod's address", pod.Addresses[i])
		}
	}
	return r, nil
}

// Follow gives each pod the addresses that an older report had for it. A peer with
// a link forgets them, while this node's copy of the endpoints may be as old as that.
func (r SiteReport) Follow(older SiteReport) {
	known := map[types.UID][]string{}
	for _, pod := range older.Pods {
		known[pod.UID] = slices.Concat(pod.Earlier, pod.Listed)
	}
	for i, pod := range r.Pods {
		var earlier []string
		for _, address := range slices.Concat(known[pod.UID], pod.Earlier) {
			if !slices.Contains(earlier, address) && !slices.Contains(pod.Listed, address) {
				earlier = append(earlier, address)
			}
		}
		r.Pods[i].Earlier = earlier[max(len(earlier)-maxAddresses, 0):]
	}
}

// fitsEndpoint is the API server's rule, which keeps a Service from leading to a
// node's own loopback or link-local services.
func fitsEndpoint(address string) bool {
	ip, err := netip.ParseAddr(address)
	return err == nil && ip.IsGlobalUnicast() && ip.Zone() == "" && !ip.Is4In6()
}

// Peer is what the node knows of another node of its site.
type Peer struct {
	Report SiteReport
	// Dead says that it is to have no endpoints.
	Dead bool
	// Offline says that this node has no link, so no manager's change can reach it.
	Offline bool
}

// SiteReport returns the node's own. The layer must have had all its pods.
func (l *Layer) SiteReport() SiteReport {
	r := SiteReport{Complete: true}
	for _, state := range l.Pods() {
		p := &backend{key: state.Pod, clusterPod: l.pods[state.Pod]}
		l.fillState(p)
		r.Pods = append(r.Pods, SitePod{
			Namespace: p.key.Namespace, UID: p.Metadata.UID, Unknown: !p.reported && len(state.Status.Conditions) == 0,
			Addresses: slices.DeleteFunc(p.addresses, func(address string) bool { return !fitsEndpoint(address) }),
			Ready:     p.ready, Terminating: p.terminating, CutOff: p.cutOff,
			Listed: p.listed, Earlier: slices.Clone(p.earlier), Labels: p.Metadata.Labels,
		})
	}
	return r
}

// SetPeer takes what is known of a peer, or nil to leave it to the cluster. It
// returns a test for the namespaces in which endpoints may change. The layer keeps
// next, and does not store it.
func (l *Layer) SetPeer(name string, next *Peer) (affected func(namespace string) bool) {
	previous := l.peers[name]
	if next == nil || name == l.node {
		delete(l.peers, name)
	} else {
		l.peers[name] = newPeer(next)
	}
	current := l.peers[name]
	if previous == nil || current == nil {
		return func(string) bool { return previous != current }
	}
	if previous.Dead != current.Dead || previous.Offline != current.Offline || previous.Report.Complete != current.Report.Complete {
		return func(string) bool { return true }
	}
	changed := sets.KeySet(previous.pods).Union(sets.KeySet(current.pods))
	for namespace := range changed {
		if reflect.DeepEqual(previous.pods[namespace], current.pods[namespace]) {
			changed.Delete(namespace)
		}
	}
	return changed.Has
}

type peer struct {
	*Peer
	pods map[string][]SitePod // by namespace
}

func newPeer(p *Peer) *peer {
	indexed := &peer{p, map[string][]SitePod{}}
	for _, pod := range p.Report.Pods {
		indexed.pods[pod.Namespace] = append(indexed.pods[pod.Namespace], pod)
	}
	return indexed
}

// backends returns the peer's pods in a namespace.
func (p *peer) backends(node, namespace string) (found []*backend) {
	for _, pod := range p.pods[namespace] {
		b := &backend{
			node: node, clusterPod: &clusterPod{}, addresses: pod.Addresses, listed: pod.Listed, earlier: pod.Earlier,
			ready: pod.Ready && !pod.Unknown, terminating: pod.Terminating, reported: !pod.Unknown, cutOff: pod.CutOff || p.Offline,
		}
		b.Metadata.UID, b.Metadata.Labels = pod.UID, pod.Labels
		found = append(found, b)
	}
	return found
}

// gone reports whether an endpoint is on a dead peer, or is of a pod that its node no longer has.
func (b *backends) gone(endpoint any, foreign bool) bool {
	p := b.peers[cow.String(endpoint, "nodeName")]
	switch {
	case p == nil:
		return false
	case p.Dead:
		return !b.publishesNotReady() // such a Service lists the pods of a dead node in the cluster too
	case !p.Report.Complete, foreign, cow.String(endpoint, "targetRef", "kind") != "Pod":
		return false
	}
	uid := types.UID(cow.String(endpoint, "targetRef", "uid"))
	return uid != "" && !slices.ContainsFunc(p.Report.Pods, func(pod SitePod) bool { return pod.UID == uid })
}

// restorable reports whether an endpoint that the verdict on a silent node has taken
// away is on a node of which nothing better is known.
func (b *backends) restorable(endpoint any) bool {
	node := cow.String(endpoint, "nodeName")
	p := b.peers[node]
	return node != b.node && (p == nil || !p.Dead && !p.Report.Complete)
}
