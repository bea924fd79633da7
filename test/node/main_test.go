//go:build node

// Package node tests edgeproxy under a real kubelet and kube-proxy. Each
// top-level test starts a cluster, a proxy and nodes, which its subtests share.
// All have one firewall, so only TestStockNode runs kube-proxy.
package node

import (
	"fmt"
	"os"
	"testing"

	"edgeproxy.io/edgeproxy/test/noderig"
	"edgeproxy.io/edgeproxy/test/rig"
)

func TestMain(m *testing.M) {
	// Built out here, where modules can still be downloaded.
	binary, err := rig.Edgeproxy()
	if err == nil {
		err = os.Setenv("EDGEPROXY_BIN", binary)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(noderig.Main(m))
}
