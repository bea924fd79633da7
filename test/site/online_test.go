//go:build node

package site

import (
	"strings"
	"time"

	"edgeproxy.io/edgeproxy/test/noderig"
	"edgeproxy.io/edgeproxy/test/rig"
)

// online is the control: if it fails too, the other scenarios' failures say
// nothing about outages.
func (s scenario) online() {
	ctx := s.Context()
	site := s.newSite(noderig.SiteOptions{Nodes: 2, KubeProxy: noderig.KubeProxyOptions{Mode: noderig.NFTables}})
	here, there := site.Nodes[0], site.Nodes[1]
	web := s.newService("web")
	before := s.startWeb(there, web, "web")
	client := s.startClient(here)
	s.awaitRules(here, web.name, before)
	rig.Check(s, web.call(ctx, client, "web"))

	s.Log("a program in the pod finds the Service by its short name")
	container := s.awaitRun(here, "client", "main", time.Time{})
	s.await("wget is answered", func() error {
		_, err := here.Exec(container, `test "$(timeout 5 wget -qO- http://web)" = web`)
		return err
	})

	s.Log("the node is a machine of its own, with no way to the API server")
	if got := strings.TrimSpace(rig.Must(here.Run("uname -n"))(s)); got != here.Name {
		s.Errorf("node %s has the host name %s", here.Name, got)
	}
	if conn, err := rig.Dialer(here.Network())(ctx, "tcp", noderig.IP+":"+rig.Port(s.world.Addr)); err == nil {
		_ = conn.Close()
		s.Error("the node can reach the API server")
	}
	if got := rig.Must(here.Agent.Kubectl(ctx, "get", "node", here.Name, "-o", "wide"))(s); !strings.Contains(got, here.IP) {
		s.Errorf("kubectl at the node does not show its address %s:\n%s", here.IP, got)
	}

	s.Log("after a reboot the pod has a new address")
	booted := time.Now()
	rig.Check(s, there.Reboot(ctx))
	after := rig.Must(there.PodIP(s.awaitRun(there, "web", "web", booted)))(s)
	if after == before {
		s.Fatalf("the pod kept the address %s", before)
	}
	for _, node := range site.Nodes {
		s.awaitRules(node, web.name, after)
	}
	rig.Check(s, web.call(ctx, client, "web"))
	s.await("the name resolves on the node that rebooted", func() error { return web.resolve(ctx, there.Network()) })
}
