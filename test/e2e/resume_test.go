package e2e

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/watch"

	"edgeproxy.io/edgeproxy/test/rig"
)

// noise returns about size bytes that do not compress below five eighths.
func noise(size int) string {
	var text strings.Builder
	for text.Len() < size {
		text.WriteString(rand.Text())
	}
	return text.String()
}

func TestOnlyDifferencesCrossAfterAnOutage(t *testing.T) {
	for name, interrupt := range map[string]func(*site, *edge){
		"cut link":        func(*site, *edge) {},
		"restarted proxy": func(s *site, _ *edge) { rig.Check(s, s.proxy.Restart(s.Context())) },
		"restarted agent": func(s *site, e *edge) { rig.Check(s, e.Restart(s.Context())) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, "")
			e := s.joinWriter(nil)
			const size = 16 << 10
			first := s.followConfigMaps(e.Clients)
			for i := range 10 {
				s.put(fmt.Sprint("bulk-", i), noise(size))
				first.expect(watch.Added, fmt.Sprint("bulk-", i))
			}
			marker := rand.Text()
			s.put("changed", marker)
			s.awaitOnDisk(e, marker, true)

			s.cut(e)
			s.put("changed", "2")
			s.put("added", "1")
			s.remove("bulk-3")
			interrupt(s, e)
			f, down := s.followConfigMaps(e.Clients), e.link.Down()
			s.restore(e)
			got := map[string]watch.EventType{}
			for range 3 {
				kind, object := f.next()
				got[object.GetName()] = kind
			}
			s.same("events", got, map[string]watch.EventType{"added": watch.Added, "changed": watch.Modified, "bulk-3": watch.Deleted})
			s.fence(f)
			if bytes := e.link.Down() - down; bytes > size/2 {
				t.Errorf("catching up took %d bytes, enough for an object that did not change", bytes)
			}
		})
	}
}

func TestFailover(t *testing.T) {
	s := newSite(t, "")
	second := cluster.NewProxy(t, rig.ProxyOptions{})
	dead := rig.NewLink(t, s.proxy.Addr)
	dead.Refuse()
	e := &edge{Agent: s.proxy.NewAgent(t, rig.AgentOptions{Node: newNode(t, nil), Servers: []string{dead.Addr, s.proxy.Addr, second.Addr}})}
	s.grant(e.user(), rig.ReadRule("", "configmaps"))
	s.put("gone", "1")
	s.awaitValues(e.Clients, "gone=1")
	f := s.followConfigMaps(e.Clients)
	s.awaitMetric(s.proxy.Admin, 1, "edgeproxy_connected_nodes")

	s.proxy.Kill()
	s.remove("gone")
	f.expect(watch.Deleted, "gone")
	s.awaitMetric(second.Admin, 1, "edgeproxy_connected_nodes")

	rig.Check(t, s.proxy.Restart(t.Context()))
	second.Kill()
	s.fence(f)
}

func TestHTTPSProxy(t *testing.T) {
	s := newSite(t, "")
	tunnel, server := rig.NewConnectProxy(t, s.proxy.Addr), rig.ProxyHost+":10443"
	e := &edge{Agent: s.proxy.NewAgent(t, rig.AgentOptions{Node: newNode(t, nil), Servers: []string{server}, Env: []string{"HTTPS_PROXY=" + tunnel.URL}})}
	s.grant(e.user(), rig.ReadRule("", "configmaps"))
	s.fence(s.followConfigMaps(e.Clients))
	s.same("tunnels", tunnel.Hosts(), []string{server})
}
