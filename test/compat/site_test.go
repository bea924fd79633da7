//go:build compat

package compat

import (
	"fmt"
	"strings"
	"testing"

	"edgeproxy.io/edgeproxy/internal/wire/agentstatus"
	"edgeproxy.io/edgeproxy/test/rig"
)

// testSiteExchange has agents with --site-listen meet a released proxy, and one of them be downgraded.
func testSiteExchange(t *testing.T, c cluster, released, today build) {
	ctx, s := t.Context(), c.newSite(t)
	old, current := c.NewProxy(t, rig.ProxyOptions{Binary: released.binary}), c.NewProxy(t, rig.ProxyOptions{Binary: today.binary})
	link := rig.NewLink(t, old.Addr)
	var agents []*rig.Agent
	for _, node := range []string{s.node, s.namespace + "-north"} {
		rig.Check(t, c.LabelNode(ctx, node, rig.GroupLabel, s.namespace))
		agents = append(agents, current.NewAgent(t, rig.AgentOptions{
			Node: node, Servers: []string{link.Addr}, Flags: []string{"--site-listen", rig.Must(rig.FreeAddr())(t)},
		}))
	}
	await := func(problem string, peers int) {
		t.Helper()
		rig.Eventually(t, func() error {
			report, err := agents[0].Status(ctx)
			if err != nil {
				return err
			}
			site := *report.Site
			wrongPeers := len(site.Peers) != peers || peers > 0 && site.Peers[0].State != agentstatus.PeerAlive
			if wrongPeers || !strings.Contains(site.Error, problem) || problem == "" && site.Error != "" {
				return fmt.Errorf("the site is %+v, want %d live peers and the error %q", site, peers, problem)
			}
			return nil
		})
	}
	moveTo := func(proxy *rig.Proxy) {
		link.SetTarget(proxy.Addr)
		link.Drop()
	}

	const upgrade = "upgrade it"
	await(upgrade, 0)
	moveTo(current)
	await("", 1)
	moveTo(old)
	await(upgrade, 1)
	moveTo(current)
	await("", 1)

	downgraded := agents[1]
	downgraded.Path, downgraded.Args = released.binary, downgraded.Args[:len(downgraded.Args)-2]
	rig.Check(t, downgraded.Restart(ctx))
	await("", 0)
}
