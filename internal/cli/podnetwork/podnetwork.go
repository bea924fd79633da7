// Package podnetwork is `edgeproxy pod-network`, the pod network of the reference
// site. It needs the nodes of a group to share one LAN, and has no tunnel: the stock
// plugins give each pod an address from its Node's range, and each node has a route
// to the range of every other. It only reads from the cluster, so it starts offline.
package podnetwork

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"edgeproxy.io/edgeproxy/internal/atomicfile"
	"edgeproxy.io/edgeproxy/internal/kube/nodegroup"
	"edgeproxy.io/edgeproxy/internal/sleep"
)

// period is how often the routes are compared with the Nodes, which also repairs
// those that went with their interface. It costs the link nothing.
const period = 2 * time.Second

// networkConfig takes the node's range. With ptp, every packet of a pod passes the
// node's routing, and so kube-proxy's rules, whatever the kernel's bridge settings are.
const networkConfig = `{"cniVersion": "0.4.0", "name": "edgeproxy", "plugins": [
  {"type": "ptp", "ipMasq": true, "ipam": {"type": "host-local", "subnet": %q, "routes": [{"dst": "0.0.0.0/0"}]}},
  {"type": "portmap", "capabilities": {"portMappings": true}}
]}
`

// Options are what the pod network needs.
type Options struct {
	Cluster    *rest.Config
	Node       string
	ConfigFile string
	Log        *slog.Logger
}

type network struct {
	Options
	client corev1client.CoreV1Interface
	own    cache.Store

	// The Nodes of the group, and what ends their watch.
	group     string
	peers     cache.Store
	synced    func() bool
	stopPeers context.CancelFunc
}

// Run keeps the network until ctx ends. The file and the routes stay, so that pods outlast a restart.
func Run(ctx context.Context, options Options) error {
	client, err := corev1client.NewForConfig(options.Cluster)
	if err != nil {
		return err
	}
	n := &network{Options: options, client: client, stopPeers: func() {}}
	n.own, _ = n.watch(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", n.Node).String()})
	for complaint := ""; ; {
		if err := n.reconcile(ctx); err == nil {
			complaint = ""
		} else if err.Error() != complaint {
			complaint = err.Error()
			n.Log.Warn("the pod network is incomplete", "error", err)
		}
		if !sleep.For(ctx, period) {
			return nil
		}
	}
}

// watch follows some Nodes until ctx ends.
func (n *network) watch(ctx context.Context, selection metav1.ListOptions) (nodes cache.Store, synced func() bool) {
	source := cache.NewFilteredListWatchFromClient(n.client.RESTClient(), "nodes", "", func(o *metav1.ListOptions) {
		o.FieldSelector, o.LabelSelector = selection.FieldSelector, selection.LabelSelector
	})
	informer := cache.NewSharedInformer(source, &corev1.Node{}, 0)
	go informer.RunWithContext(ctx)
	return informer.GetStore(), informer.HasSynced
}

func (n *network) reconcile(ctx context.Context) error {
	stored, found, err := n.own.GetByKey(n.Node)
	if !found {
		return err
	}
	own := stored.(*corev1.Node)
	pods, ok := podRange(own)
	if !ok {
		return fmt.Errorf("node %s has no IPv4 range in spec.podCIDRs; start kube-controller-manager with --allocate-node-cidrs, or set it", n.Node)
	}
	config := fmt.Appendf(nil, networkConfig, pods)
	if old, _ := os.ReadFile(n.ConfigFile); !bytes.Equal(old, config) {
		if err := atomicfile.Write(n.ConfigFile, config, 0o644); err != nil {
			return err
		}
		n.Log.Info("configured the pod network", "range", pods)
	}

	// Nodes without a group may be anywhere, so they have no peers.
	if group := own.Labels[nodegroup.Label]; group != n.group {
		n.stopPeers()
		if n.group = group; group != "" {
			ctx, n.stopPeers = context.WithCancel(ctx)
			n.peers, n.synced = n.watch(ctx, metav1.ListOptions{LabelSelector: labels.Set{nodegroup.Label: group}.String()})
		}
	}
	if n.group == "" {
		return setRoutes(nil)
	}
	if !n.synced() {
		return nil
	}
	var peers []*corev1.Node
	for _, peer := range n.peers.List() {
		peers = append(peers, peer.(*corev1.Node))
	}
	return setRoutes(routes(pods, peers))
}

// routes returns the gateway for the range of each peer, other than the node's own.
func routes(own netip.Prefix, peers []*corev1.Node) map[netip.Prefix]netip.Addr {
	gateways := map[netip.Prefix]netip.Addr{}
	for _, peer := range peers {
		pods, ok := podRange(peer)
		if !ok || pods.Overlaps(own) {
			continue
		}
		for _, address := range peer.Status.Addresses {
			if ip, err := netip.ParseAddr(address.Address); err == nil && ip.Is4() && address.Type == corev1.NodeInternalIP {
				gateways[pods] = ip
				break
			}
		}
	}
	return gateways
}

func podRange(node *corev1.Node) (netip.Prefix, bool) {
	for _, text := range node.Spec.PodCIDRs {
		if prefix, err := netip.ParsePrefix(text); err == nil && prefix.Addr().Is4() {
			return prefix.Masked(), true
		}
	}
	return netip.Prefix{}, false
}
