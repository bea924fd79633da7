//go:build node

package site

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"edgeproxy.io/edgeproxy/internal/wire/agentstatus"
	"edgeproxy.io/edgeproxy/test/noderig"
	"edgeproxy.io/edgeproxy/test/rig"
)

// pair is a site of two nodes with --site-listen.
type pair struct {
	scenario
	site        *noderig.Site
	here, there *noderig.SiteNode
	// shared has a pod on each node, and each of own has one, on the node that is its key.
	shared service
	own    map[*noderig.SiteNode]service
	// addresses has each pod's. A pod of shared is named after its node, and one of own after its Service.
	addresses map[string]string
}

// failover: without the link, each of a site's nodes follows the other's pods, and its death.
func (s scenario) failover() {
	site := s.newSite(noderig.SiteOptions{Nodes: 2, Exchange: true})
	p := &pair{
		scenario: s, site: site, here: site.Nodes[0], there: site.Nodes[1], shared: s.newService("shared"),
		own: map[*noderig.SiteNode]service{}, addresses: map[string]string{},
	}
	for _, node := range site.Nodes {
		own := s.newService("only-" + node.Name)
		p.own[node] = own
		p.addresses[node.Name], p.addresses[own.name] = s.startWeb(node, p.shared, node.Name), s.startWeb(node, own, own.name)
	}
	for _, node := range site.Nodes {
		p.awaitPeer(node, agentstatus.PeerAlive)
	}
	p.awaitAllRules()

	// The first two steps come before the agents have given the silent link up.
	rig.Check(s, site.Cut())
	p.failProbe()
	p.cutPower()
	p.rebootBoth()
	p.returnOneByOne()
}

func (p *pair) awaitPeer(node *noderig.SiteNode, want agentstatus.PeerState) {
	p.Helper()
	p.await(fmt.Sprintf("the peer of %s is %s", node.Name, want), func() error {
		report, err := node.Agent.Status(p.Context())
		if err == nil && (len(report.Site.Peers) != 1 || report.Site.Peers[0].State != want) {
			return fmt.Errorf("its site is %+v", *report.Site)
		}
		return err
	})
}

// awaitAllRules waits until both nodes send each Service to all its pods.
func (p *pair) awaitAllRules() {
	p.Helper()
	for _, node := range p.site.Nodes {
		p.awaitRules(node, p.shared.name, p.addresses[p.here.Name], p.addresses[p.there.Name])
		for _, own := range p.own {
			p.awaitRules(node, own.name, p.addresses[own.name])
		}
		p.awaitNameServers(node, 2)
	}
}

func (p *pair) awaitNameServers(node *noderig.SiteNode, want int) time.Time {
	p.Helper()
	return p.await(fmt.Sprintf("the rules of %s have %d name servers", node.Name, want), func() error {
		got, err := node.Endpoints("kube-system", noderig.DNSService)
		if err == nil && len(got) != want {
			return fmt.Errorf("they have %v", got)
		}
		return err
	})
}

func (p *pair) failProbe() {
	const aim = 3 * time.Second
	steady, flaky := p.addresses[p.here.Name], p.addresses[p.there.Name]
	noticed := p.turn(p.there, p.there.Name, false)
	p.measured("from a failed probe until the pod has left the other node's rules", p.awaitRules(p.here, p.shared.name, steady).Sub(noticed), aim)
	p.requireOnly(p.shared, p.here.Network(), p.here.Name)
	noticed = p.turn(p.there, p.there.Name, true)
	p.measured("from a passed probe until it is back in them", p.awaitRules(p.here, p.shared.name, steady, flaky).Sub(noticed), aim)
}

func (p *pair) cutPower() {
	cut := time.Now()
	rig.Check(p, p.there.PowerOff())
	p.awaitRules(p.here, p.shared.name, p.addresses[p.here.Name])
	p.measured("from a power cut until the other node's rules have only its own pods", p.awaitNameServers(p.here, 1).Sub(cut), 10*time.Second)
	p.requireOnly(p.shared, p.here.Network(), p.here.Name)
	for range 20 {
		rig.Check(p, p.shared.resolve(p.Context(), p.here.Network()))
	}
	p.awaitPeer(p.here, agentstatus.PeerDead)
}

// rebootBoth finds one node without power.
func (p *pair) rebootBoth() {
	booted := time.Now()
	rig.Check(p, p.here.PowerOff())
	var nodes errgroup.Group
	for _, node := range p.site.Nodes {
		nodes.Go(func() error { return node.PowerOn(p.Context()) })
	}
	rig.Check(p, nodes.Wait())
	for node, own := range p.own {
		for _, pod := range []string{node.Name, own.name} {
			address := rig.Must(node.PodIP(p.awaitRun(node, pod, pod, booted)))(p)
			if address == p.addresses[pod] {
				p.Fatalf("pod %s kept the address %s, so the test would show nothing", pod, address)
			}
			p.addresses[pod] = address
		}
	}
	p.awaitAllRules()
	p.Logf("MEASURED from the site's reboot until both nodes have all new addresses: %.1f s", time.Since(booted).Seconds())
	for kind, request := range p.requests() {
		if err := request(p.Context()); err != nil {
			p.Errorf("after the reboot, %s: %v", kind, err)
		}
	}
	p.awaitLinks(p.site, false)
}

// requests are those of each node to every Service.
func (p *pair) requests() map[string]func(context.Context) error {
	requests := map[string]func(context.Context) error{}
	for _, node := range p.site.Nodes {
		from := node.Network()
		requests["the look-up on "+node.Name] = func(ctx context.Context) error { return p.shared.resolve(ctx, from) }
		requests["the Services from "+node.Name] = func(ctx context.Context) error {
			_, err := from.Get(ctx, "http://"+p.shared.clusterIP)
			for _, own := range p.own {
				err = errors.Join(err, own.call(ctx, from, own.name))
			}
			return err
		}
	}
	return requests
}

// returnOneByOne has a link bring the cluster's verdict on both nodes, and the pods' old addresses.
func (p *pair) returnOneByOne() {
	const apart = 5 * time.Second
	for _, own := range p.own {
		p.awaitPod(own.name, false)
		p.awaitReadyAddresses(p.world.Clients, own.name)
	}
	load := p.startLoad(p.requests())
	for _, node := range p.site.Nodes {
		load.enter("the return of " + node.Name)
		rig.Check(p, node.Restore())
		rig.Check(p, node.AwaitLink(p.Context(), true))
		own := p.own[node]
		p.awaitReadyAddresses(p.world.Clients, own.name, p.addresses[own.name])
		p.pass(apart)
	}
	p.awaitAllRules()
}
