//go:build compat

package compat

import (
	"fmt"
	"strings"
	"testing"

	"edgeproxy.io/edgeproxy/test/rig"
)

// testTunnelOfOldAgent has kubectl ask for a node whose agent is from before the tunnel.
func testTunnelOfOldAgent(t *testing.T, c cluster, released build) {
	if help := rig.Must(run(t.Context(), released.dir, released.binary, "agent", "--help"))(t); strings.Contains(help, "--kubelet") {
		return
	}
	s := c.newSite(t)
	proxy := c.NewProxy(t, rig.ProxyOptions{Config: s.proxyConfig() + "tunnel: {enabled: true, address: 127.0.0.1, ports: 14100-14199}"})
	agent, _ := s.enrol(t, proxy, released)
	for _, args := range [][]string{{"logs", s.pod.Name}, {"exec", s.pod.Name, "--", "true"}} {
		rig.Eventually(t, func() error {
			if _, err := c.Kubectl(t.Context(), append([]string{"-n", s.namespace}, args...)...); !strings.Contains(fmt.Sprint(err), "too old for the tunnel") {
				return fmt.Errorf("got %w, want a word on the agent's age", err)
			}
			return nil
		})
	}
	if seen := rig.Must(agent.Kubectl(t.Context(), "get", "node", s.node, "-o", "json"))(t); strings.Contains(seen, "127.0.0.1") {
		t.Errorf("the node sees the replica's address:\n%s", seen)
	}
	rig.Check(t, proxy.Stop(t.Context()))
}
