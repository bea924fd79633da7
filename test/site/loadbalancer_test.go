//go:build node

package site

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/noderig"
	"edgeproxy.io/edgeproxy/test/rig"
)

const (
	// cloudPod is the address of the proxy's pod. No site has a route to it.
	cloudPod = "10.244.0.5"

	// oldBinaryEnv may name, by its full path, a release whose agent lets kube-proxy capture its link.
	oldBinaryEnv = "EDGEPROXY_OLD_BIN"
)

// publishProxy makes the chart's Service for the address that a site dials, as
// a cloud controller leaves it. It returns once the site's rules have the Service.
func (s scenario) publishProxy(site *noderig.Site) {
	s.Helper()
	ctx, address := s.Context(), netip.MustParseAddrPort(site.ProxyAddr)
	services := s.world.Client.CoreV1().Services(s.namespace)
	object := rig.Service(s.namespace, "edgeproxy")
	object.Spec.Type, object.Spec.Ports[0].Port = corev1.ServiceTypeLoadBalancer, int32(address.Port())
	object = rig.Must(services.Create(ctx, object, metav1.CreateOptions{}))(s)
	object.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: address.Addr().String()}}
	rig.Must(services.UpdateStatus(ctx, object, metav1.UpdateOptions{}))(s)
	rig.Check(s, s.world.ApplyObjects(ctx, rig.EndpointSlice(s.namespace, "edgeproxy-1", "edgeproxy", rig.Endpoint(cloudPod, "cloud-1"))))

	// The agent may hide any part of that Service, so a later one shows that kube-proxy has seen it.
	rig.Check(s, s.world.ApplyObjects(ctx,
		rig.Service(s.namespace, "later"), rig.EndpointSlice(s.namespace, "later-1", "later", rig.Endpoint(cloudPod, "cloud-1"))))
	s.awaitRules(site.Nodes[0], "later", cloudPod)
}

// resetLink ends the agents' connections with a reset, and gives the link back at once.
func (s scenario) resetLink(site *noderig.Site) {
	s.Helper()
	rig.Check(s, site.Reset())
	s.awaitLinks(site, false)
	rig.Check(s, site.Restore())
}

// awaitHeartbeat waits until a node renews its lease in the cluster once more.
func (s scenario) awaitHeartbeat(what string, node *noderig.SiteNode) {
	s.Helper()
	since := metav1.NowMicro()
	at := s.await(what, func() error {
		lease, err := s.world.Client.CoordinationV1().Leases(corev1.NamespaceNodeLease).Get(s.Context(), node.Name, metav1.GetOptions{})
		if err == nil && !since.Before(lease.Spec.RenewTime) {
			return errors.Join(fmt.Errorf("the lease was last renewed at %s", lease.Spec.RenewTime), node.Agent.Ready(s.Context()))
		}
		return err
	})
	s.Logf("MEASURED until %s and the lease is renewed: %.1f s", what, at.Sub(since.Time).Seconds())
}

// loadBalancer: kube-proxy does not capture the agent's way to the proxy.
func (s scenario) loadBalancer() {
	site, node := s.newNode(rig.AgentOptions{})
	s.publishProxy(site)
	s.resetLink(site)
	s.awaitHeartbeat("the link returns", node)
}

// alreadyCutOff: an agent that starts with its way to the proxy captured, in the
// rules and in its store, frees it.
func (s scenario) alreadyCutOff() {
	ctx := s.Context()
	oldBinary := os.Getenv(oldBinaryEnv)
	options := rig.AgentOptions{Binary: oldBinary}
	if oldBinary == "" {
		// An agent that dials another address has no reason to protect the site's.
		options.Servers = []string{s.world.ProxyAddr}
	}
	site, node := s.newNode(options)
	s.publishProxy(site)
	s.await("kube-proxy captures the site's address of the proxy", func() error {
		if reachable(ctx, node, site.ProxyAddr) {
			return fmt.Errorf("the node can still reach %s", site.ProxyAddr)
		}
		return nil
	})
	if oldBinary != "" {
		s.resetLink(site)
	}

	// A clean stop, as in an upgrade, puts all that the agent has received on its disk.
	rig.Check(s, node.Agent.Stop(ctx))
	node.Agent.Path = rig.Must(rig.Edgeproxy())(s)
	node.Agent.Args[slices.Index(node.Agent.Args, "--server")+1] = "wss://" + site.ProxyAddr
	rig.Check(s, node.Agent.Restart(ctx))
	s.awaitHeartbeat("the new agent connects", node)
}

func reachable(ctx context.Context, node *noderig.SiteNode, address string) bool {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	conn, err := rig.Dialer(node.Network())(ctx, "tcp", address)
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}
