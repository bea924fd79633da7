//go:build node

package noderig

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/rig"
)

// podsAddress is where pods reach their agent: the default of the filter apiserver-address.
const podsAddress = "169.254.20.1:10550"

// bridgeNetwork takes the node's range. host-local hands addresses out in turn,
// so a pod gets a new one after a reboot.
const bridgeNetwork = `{"cniVersion": "0.4.0", "name": "pods", "plugins": [{
	"type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true,
	"ipam": {"type": "host-local", "subnet": %q}
}]}`

// lanSetup takes the node's address.
const lanSetup = `
ip address add %s/24 dev eth0
ip link set eth0 up
ip route add default via ` + routerIP

// podSetup takes the range of the site's pods.
const podSetup = `
echo 1 >/proc/sys/net/ipv4/ip_forward
echo 1 >/proc/sys/net/bridge/bridge-nf-call-iptables
nft -f - <<EOF
table ip pods {
	chain postrouting { type nat hook postrouting priority srcnat + 1; oifname eth0 ip saddr %[1]s ip daddr != %[1]s masquerade; }
}
EOF`

// SiteNode is a Node in namespaces of its own, with a pod network and an agent.
// kubelet, kube-proxy and pods reach the cluster through that agent alone.
type SiteNode struct {
	*Node
	// Agent.Restart restarts the agent alone. Set its Path first to swap the binary.
	// Its clients, kubectl and admin port work from inside the node.
	Agent *rig.Agent

	site     *Site
	number   int
	podRange string
}

func (s *Site) defineNode(t testing.TB, number int) *SiteNode {
	t.Helper()
	name, dir := fmt.Sprintf("%s-%d", s.Name, number), newDir(t)
	return &SiteNode{
		Node: &Node{Name: name, IP: fmt.Sprintf("192.168.1.%d", 10+number), dir: dir, host: newHost(name, dir)},
		site: s, number: number, podRange: fmt.Sprintf("10.%d.%d.0/24", 128+s.number, number),
	}
}

// deleteAtEnd makes the node's namespaces and its Node end with the test.
func (n *SiteNode) deleteAtEnd(t testing.TB) {
	t.Cleanup(func() {
		n.host.shutDown()
		// The test's own context has ended.
		err := n.site.world.Client.CoreV1().Nodes().Delete(context.Background(), n.Name, metav1.DeleteOptions{})
		if err != nil && !apierrors.IsNotFound(err) {
			t.Errorf("delete Node %s: %v", n.Name, err)
		}
	})
}

// writeResolver names the router, which refuses every query, so that CoreDNS does not forward to itself.
func (n *SiteNode) writeResolver() error {
	return os.WriteFile(n.path("resolv.conf"), []byte("nameserver "+routerIP+"\n"), 0o644)
}

func (n *SiteNode) start(t testing.TB, options SiteOptions) {
	t.Helper()
	world := n.site.world
	n.deleteAtEnd(t)
	rig.Check(t, n.boot(t.Context()))
	rig.Check(t, n.writeResolver())
	rig.Check(t, n.writeNetwork(fmt.Sprintf(bridgeNetwork, n.podRange)))
	n.install(t)

	agent := options.Agent
	agent.Node, agent.Host = n.Name, n.host
	agent.Flags = append([]string{"--listen", podsAddress}, agent.Flags...)
	if options.Exchange {
		agent.Flags = append(agent.Flags, "--site-listen", n.IP+":7946")
	}
	if len(agent.Servers) == 0 {
		agent.Servers = []string{n.site.ProxyAddr}
	}
	n.Agent = world.Proxy.NewAgent(t, agent)

	kubelet := options.Kubelet
	kubelet.Kubeconfig = n.Agent.Kubeconfig
	kubelet.Config = "resolvConf: " + n.path("resolv.conf") + "\n" + kubelet.Config
	kubelet.Labels = map[string]string{rig.GroupLabel: n.site.Name}
	maps.Copy(kubelet.Labels, options.Kubelet.Labels)
	// LastProbe needs the first. The second spares the CPU: each kubelet measures
	// the control groups of the whole machine.
	kubelet.Flags = append([]string{"--v=1", "--housekeeping-interval=1m"}, kubelet.Flags...)
	rig.Check(t, n.StartKubelet(kubelet))

	options.KubeProxy.Kubeconfig = n.Agent.Kubeconfig
	rig.Check(t, n.StartKubeProxy(options.KubeProxy))
}

// lanPort is the router's end of the node's cable.
func (n *SiteNode) lanPort() string { return fmt.Sprintf("node%d", n.number) }

// plugIn makes the node's namespaces and plugs it into the LAN. Its hardware
// address is the same each time, as its neighbours remember it.
func (n *SiteNode) plugIn(ctx context.Context) error {
	if err := n.host.boot(ctx); err != nil {
		return err
	}
	router := n.site.router
	_, err := run("ip", "link", "add", n.lanPort(), "netns", router.pid(), "type", "veth",
		"peer", "name", "eth0", "address", fmt.Sprintf("02:00:00:00:01:%02x", n.number), "netns", n.host.pid())
	if err != nil {
		return err
	}
	return errors.Join(router.script("ip link set "+n.lanPort()+" master lan up"), n.host.script(fmt.Sprintf(lanSetup, n.IP)))
}

func (n *SiteNode) unplug() error { return n.site.router.script("ip link delete " + n.lanPort()) }

// boot is plugIn, with the rig's own pod network.
func (n *SiteNode) boot(ctx context.Context) error {
	if err := n.plugIn(ctx); err != nil {
		return err
	}
	setup := []string{fmt.Sprintf(podSetup, n.site.podRange())}
	for _, peer := range n.site.Nodes {
		if peer != n {
			setup = append(setup, fmt.Sprintf("ip route add %s via %s", peer.podRange, peer.IP))
		}
	}
	return n.host.script(setup...)
}

// checkDNS passes once the site's every CoreDNS is in the rules, and one answers.
func (n *SiteNode) checkDNS(ctx context.Context) error {
	servers, err := n.Endpoints("kube-system", DNSService)
	if err != nil {
		return err
	}
	if len(servers) != len(n.site.Nodes) {
		return fmt.Errorf("node %s has the endpoints %v for DNS, want one for each node of its site", n.Name, servers)
	}
	_, err = n.Network().Lookup(ctx, DNSAddress, "default", "kubernetes")
	return err
}

// PowerOff cuts the power. Nobody is told, not even by a TCP reset. The agent's
// data, the images and kubelet's folder stay.
func (n *SiteNode) PowerOff() error {
	err := n.unplug()
	n.Agent.Kill()
	return errors.Join(err, n.Node.PowerOff())
}

// PowerOn starts the agent and, once that listens, the rest. It needs no link.
func (n *SiteNode) PowerOn(ctx context.Context) error {
	if err := n.boot(ctx); err != nil {
		return err
	}
	if err := n.Agent.Restart(ctx); err != nil {
		return err
	}
	return n.Node.PowerOn(ctx)
}

// Reboot is PowerOff and PowerOn.
func (n *SiteNode) Reboot(ctx context.Context) error {
	if err := n.PowerOff(); err != nil {
		return err
	}
	return n.PowerOn(ctx)
}

// Cut is Site.Cut for this node alone. Site.Restore undoes it.
func (n *SiteNode) Cut() error {
	return errors.Join(n.site.addRule("ip saddr "+n.IP+" drop"), n.site.addRule("ip daddr "+n.IP+" drop"))
}

// Restore gives this node alone its link back. No Cut affects it until Site.Restore.
func (n *SiteNode) Restore() error {
	const insert = "nft insert rule ip router forward "
	return n.site.router.script(insert+"ip saddr "+n.IP+" accept", insert+"ip daddr "+n.IP+" accept")
}

// AwaitLink waits until the agent counts its link as up, or as down.
func (n *SiteNode) AwaitLink(ctx context.Context, up bool) error {
	return n.Agent.Await(ctx, func() error {
		connected, err := n.Agent.Metric(ctx, "edgeproxy_agent_connected")
		if err == nil && (connected == 1) != up {
			return fmt.Errorf("the link is up: %t, want %t", !up, up)
		}
		return err
	})
}

// Run runs a shell script on the node and returns its output.
func (n *SiteNode) Run(script string) (string, error) { return n.host.run("sh", "-ec", script) }

// Pod builds a pod that has an address of its own, and stays through an outage.
func (n *SiteNode) Pod(namespace, name string, containers ...corev1.Container) *corev1.Pod {
	pod := n.Node.Pod(namespace, name, containers...)
	pod.Spec.HostNetwork = false
	for _, taint := range []string{corev1.TaintNodeUnreachable, corev1.TaintNodeNotReady} {
		pod.Spec.Tolerations = append(pod.Spec.Tolerations,
			corev1.Toleration{Key: taint, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute})
	}
	return pod
}
