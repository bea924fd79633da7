//go:build node

// Package site tests whole sites with a pod network, above all without their
// link. The scenarios share one world, and each has sites of its own.
//
// Times are logged beside their aims, and not asserted. Run with -v to see them.
package site

import (
	"fmt"
	"os"
	"testing"

	"golang.org/x/sync/errgroup"

	"edgeproxy.io/edgeproxy/test/noderig"
	"edgeproxy.io/edgeproxy/test/rig"
)

// concurrentScenarios is enough for the others to end within the first and
// longest. They mostly wait, so -parallel, which counts CPUs, does not apply.
const concurrentScenarios = 4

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

func TestSites(t *testing.T) {
	world := noderig.NewWorld(t, noderig.WorldOptions{
		Proxy: rig.ProxyOptions{Config: "controllers: {leaderElection: {leaseDuration: 1m}, rollout: {enabled: true}}"},
	})
	scenarios := []struct {
		name string // also of its namespace and its site
		run  func(scenario)
	}{
		{"outages", scenario.outages},
		{"failover", scenario.failover},
		{"uplink", scenario.uplink},
		{"join", scenario.join},
		{"online", scenario.online},
		{"reboot", scenario.offlineReboot},
		{"probe", scenario.failingProbe},
		{"read-once", scenario.readOnce},
		{"load-balancer", scenario.loadBalancer},
		{"cut-off", scenario.alreadyCutOff},
		{"ordered", scenario.ordered},
		{"sidecar", scenario.sidecar},
		{"events", scenario.events},
	}
	var group errgroup.Group
	group.SetLimit(concurrentScenarios)
	for _, s := range scenarios {
		group.Go(func() error {
			t.Run(s.name, func(t *testing.T) {
				rig.Check(t, world.CreateNamespace(t.Context(), s.name))
				s.run(scenario{T: t, world: world, namespace: s.name})
			})
			return nil
		})
	}
	rig.Check(t, group.Wait())
}
