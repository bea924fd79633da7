//go:build node

package noderig

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"edgeproxy.io/edgeproxy/test/rig"
)

const (
	// DNSAddress is the cluster IP of DNSService.
	DNSAddress    = "10.96.0.10"
	clusterDomain = "cluster.local"

	// cniPlugins is where Debian's containernetworking-plugins puts them.
	cniPlugins = "/usr/lib/cni"

	// maxSites is how many links of four addresses fit in one /24.
	maxSites = 63

	// DefaultFilters are those of a World that is given none.
	DefaultFilters = "[{type: strip}, {type: topology}, {type: apiserver-address}, {type: launch-priority}, {type: sidecar}]"
)

// WorldOptions configure a World.
type WorldOptions struct {
	// Cluster always gets a scheduler and a controller manager.
	Cluster rig.ClusterOptions
	// Filters is the proxy's list, in YAML on one line. CoreDNS needs topology and apiserver-address.
	Filters string
	// Proxy.Config holds further keys, other than listen and filters.
	Proxy rig.ProxyOptions
}

// World is a cloud to which sites connect: a control plane with its stock
// controllers, and a proxy. Both run in the tests' own namespaces. A site can
// reach the proxy and not the API server, and the cloud cannot reach a site.
type World struct {
	*rig.Cluster
	Proxy *rig.Proxy
	// ProxyAddr is a HOST:PORT of the proxy that every site can reach.
	ProxyAddr string

	sites atomic.Int32 // how many have been made
}

// NewWorld starts a world that ends with the test. Only one may have sites at a time.
func NewWorld(t testing.TB, options WorldOptions) *World {
	t.Helper()
	if !Inside() {
		t.Fatal("noderig needs a TestMain that calls noderig.Main")
	}
	if _, err := os.Stat(filepath.Join(cniPlugins, "bridge")); err != nil {
		t.Fatalf("the CNI plugins are missing, run make tools as root: %v", err)
	}
	options.Cluster.ControllerManager, options.Cluster.Scheduler = true, true
	// Only the reference site's pod network uses these ranges.
	options.Cluster.ControllerManagerFlags = append([]string{"--allocate-node-cidrs", "--cluster-cidr=10.244.0.0/16"}, options.Cluster.ControllerManagerFlags...)
	w := &World{Cluster: rig.NewCluster(t, options.Cluster)}

	port := rig.Port(rig.Must(rig.FreeAddr())(t))
	w.ProxyAddr = net.JoinHostPort(IP, port)
	proxy := options.Proxy
	proxy.Config = fmt.Sprintf("listen: ':%s'\nfilters: %s\n%s", port, cmp.Or(options.Filters, DefaultFilters), proxy.Config)
	proxy.Addresses = append(proxy.Addresses, IP)
	for number := 1; number <= maxSites; number++ {
		cloud, _ := linkAddresses(number)
		proxy.Addresses = append(proxy.Addresses, cloud)
	}
	w.Proxy = w.NewProxy(t, proxy)
	w.Proxy.Addr = net.JoinHostPort("127.0.0.1", port)

	rig.Check(t, w.BindNodeProxier(t.Context()))
	w.applyReferenceSite(t)
	return w
}

// linkAddresses returns the two ends of a site's link.
func linkAddresses(site int) (cloud, router string) {
	return fmt.Sprintf("198.51.100.%d", 4*site+1), fmt.Sprintf("198.51.100.%d", 4*site+2)
}
