//go:build node

package noderig

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"testing"

	"edgeproxy.io/edgeproxy/test/rig"
)

// routerIP is the router's address on a site's LAN. All sites use the same addresses.
const routerIP = "192.168.1.1"

// routerSetup takes the two ends of the link. The bridge has a hardware address
// of its own, or it would change with its ports.
const routerSetup = `
ip address add %[2]s/30 dev wan
ip link set wan addrgenmode none
ip link set wan up
ip route add default via %[1]s
ip link add lan address 02:00:00:00:00:01 type bridge
ip address add ` + routerIP + `/24 dev lan
ip link set lan up
echo 1 >/proc/sys/net/ipv4/ip_forward
echo 0 >/proc/sys/net/bridge/bridge-nf-call-iptables
nft -f - <<EOF
table ip router {
	chain forward { type filter hook forward priority filter; }
	chain postrouting { type nat hook postrouting priority srcnat; oifname wan masquerade; }
}
EOF`

// SiteOptions configure a Site.
type SiteOptions struct {
	// Name is the nodes' group. They are called NAME-1, NAME-2 and so on.
	Name  string
	Nodes int // by default one
	// Exchange gives each agent --site-listen, at its node's address.
	Exchange bool
	// These apply to each node. The rig fills in names, kubeconfigs and the group's label.
	Agent     rig.AgentOptions
	Kubelet   KubeletOptions
	KubeProxy KubeProxyOptions
}

// Site is a group of nodes on one LAN, behind a router with NAT.
type Site struct {
	Name  string
	Nodes []*SiteNode
	// ProxyAddr is a HOST:PORT of the proxy that only this site dials, as its
	// agents do by default. What a test does to that address disturbs no other site.
	ProxyAddr string

	world  *World
	number int
	router *host
}

// NewSite starts a site, and waits until each node can resolve names through
// each CoreDNS of the site. The site ends with the test, and its Nodes are
// deleted. Tests that run in parallel may each have sites of their own.
func (w *World) NewSite(t testing.TB, options SiteOptions) *Site {
	t.Helper()
	s := w.newSite(t, options.Name)
	// A node's routes need every node's addresses.
	for index := range cmp.Or(options.Nodes, 1) {
		s.Nodes = append(s.Nodes, s.defineNode(t, index+1))
	}
	for _, node := range s.Nodes {
		node.start(t, options)
	}
	for _, node := range s.Nodes {
		rig.Check(t, node.Kubelet.Await(t.Context(), func() error { return node.checkDNS(t.Context()) }))
	}
	return s
}

// newSite starts a site that has no node yet.
func (w *World) newSite(t testing.TB, name string) *Site {
	t.Helper()
	s := &Site{Name: name, world: w, number: int(w.sites.Add(1))}
	if s.number > maxSites {
		t.Fatalf("site %s is one too many: a world has at most %d", s.Name, maxSites)
	}
	s.startRouter(t)
	return s
}

func (s *Site) startRouter(t testing.TB) {
	t.Helper()
	dir, link := newDir(t), s.uplink()
	cloudIP, wanIP := linkAddresses(s.number)
	s.ProxyAddr = net.JoinHostPort(cloudIP, rig.Port(s.world.ProxyAddr))
	s.router = newHost(s.Name+"-router", dir)
	rig.Check(t, s.router.boot(t.Context()))
	t.Cleanup(func() {
		// The link would go with the router, but only some time later.
		_, _ = run("ip", "link", "delete", link)
		s.router.shutDown()
		_ = os.RemoveAll(dir)
	})
	var cloud *host
	rig.Check(t, cloud.script(
		fmt.Sprintf("ip link add %s type veth peer name wan netns %s", link, s.router.pid()),
		fmt.Sprintf("ip address add %s/30 dev %s", cloudIP, link),
		fmt.Sprintf("ip link set %s addrgenmode none", link), // or IPv6 would look for routers on it
		fmt.Sprintf("ip link set %s up", link)))
	rig.Check(t, s.router.script(fmt.Sprintf(routerSetup, cloudIP, wanIP)))
}

// podRange holds the ranges of all the site's nodes.
func (s *Site) podRange() string { return fmt.Sprintf("10.%d.0.0/16", 128+s.number) }

// Cut drops every packet between the site and the cloud, so an agent notices
// only by its timeout. The LAN keeps working.
func (s *Site) Cut() error { return s.addRule("drop") }

// Reset cuts the link so that a TCP connection is reset by its next packet.
func (s *Site) Reset() error { return s.addRule("meta l4proto tcp reject with tcp reset") }

// Restore undoes Cut, Reset and each node's Cut.
func (s *Site) Restore() error { return s.router.script("nft flush chain ip router forward") }

func (s *Site) addRule(rule string) error {
	return s.router.script("nft add rule ip router forward " + rule)
}
