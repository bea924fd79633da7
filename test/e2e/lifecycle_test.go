package e2e

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"edgeproxy.io/edgeproxy/test/rig"
)

func TestInstalledBinaryRunsAnywhere(t *testing.T) {
	s := newSite(t, "")
	bin := t.TempDir()
	install := exec.CommandContext(t.Context(), "go", "install", "./cmd/edgeproxy")
	install.Dir, install.Env = rig.Must(rig.Root())(t), append(os.Environ(), "GOBIN="+bin)
	if out, err := install.CombinedOutput(); err != nil {
		t.Fatalf("go install: %v\n%s", err, out)
	}
	// The rig's processes inherit the test's folder, which is in the checkout.
	outside := filepath.Join(bin, "outside")
	rig.Check(t, os.WriteFile(outside, fmt.Appendf(nil, "#!/bin/sh\ncd %q && exec ./edgeproxy \"$@\"\n", bin), 0o600))
	rig.Check(t, os.Chmod(outside, 0o700))

	s.proxy = cluster.NewProxy(t, rig.ProxyOptions{Binary: outside, Config: topologyConfig})
	for _, args := range [][]string{{"version"}, {"validate", "--config", s.proxy.ConfigFile}} {
		if out, err := exec.CommandContext(t.Context(), outside, args...).CombinedOutput(); err != nil || len(out) == 0 {
			t.Errorf("edgeproxy %v: %v: %q", args, err, out)
		}
	}
	e := s.join(inGroup(unique("north")))
	s.publish(e.Node, newNode(t, nil))
	s.awaitAddresses(e, "10.0.0.1")
}

func TestNothingIsServedBeforeSync(t *testing.T) {
	s := newSite(t, "")
	upstream := rig.NewLink(t, cluster.Addr)
	upstream.Refuse()
	s.proxy = cluster.NewProxy(t, rig.ProxyOptions{Config: topologyConfig, Kubeconfig: rig.Must(cluster.Through(upstream.Addr))(t).Kubeconfig, NoWait: true})
	rig.Eventually(t, func() error { _, err := s.proxy.Get(t.Context(), "/healthz"); return err })
	e := &edge{Agent: s.proxy.NewAgent(t, rig.AgentOptions{Node: newNode(t, inGroup(unique("north"))), NoWait: true})}
	s.publish(e.Node, newNode(t, nil))

	rig.Check(t, e.AwaitLog(t.Context(), "has not synced"))
	rig.Check(t, e.AwaitListening(t.Context()))
	s.contains("the proxy's /readyz", fmt.Sprint(s.proxy.Ready(t.Context())), "503")
	s.contains("the agent's /readyz", fmt.Sprint(e.Ready(t.Context())), "503")
	s.get(e.Clients, ownPods(e.Node)).is(http.StatusServiceUnavailable)

	upstream.Restore()
	rig.Check(t, s.proxy.AwaitReady(t.Context()))
	s.awaitAddresses(e, "10.0.0.1")
}

func TestGracefulShutdown(t *testing.T) {
	s := newSite(t, topologyConfig)
	e := s.joinWriter(nil)
	f := s.followConfigMaps(e.Clients)
	s.put("last", "word")
	f.expect("ADDED", "last")

	// What has not reached the disk yet is written on the way out.
	rig.Check(t, e.Stop(t.Context()))
	_ = f.end()
	e.link.Cut()
	rig.Check(t, e.Restart(t.Context()))
	s.same("the list after a restart", s.get(e.Clients, s.core("configmaps")).field("items.#.data.value"), `["word"]`)

	s.restore(e)
	rig.Check(t, s.proxy.Stop(t.Context()))
	rig.Check(t, e.AwaitLog(t.Context(), "shutting down"))
	s.awaitValues(e.Clients, "last=word")
	s.lacks("the proxy's log", s.proxy.Log(), "level=ERROR")
	s.lacks("the agent's log", e.Log(), "level=ERROR")
}

func TestDrainMovesNodesOneByOne(t *testing.T) {
	s := newSite(t, "", "--log-level", "debug", "--log-format", "json")
	second := cluster.NewProxy(t, rig.ProxyOptions{})
	const nodes, pace = 8, 250 * time.Millisecond
	for range nodes {
		s.proxy.NewAgent(t, rig.AgentOptions{Node: newNode(t, nil), Servers: []string{s.proxy.Addr, second.Addr}})
	}
	s.awaitMetric(s.proxy.Admin, nodes, "edgeproxy_connected_nodes")

	began := time.Now()
	rig.Check(t, s.proxy.Signal(syscall.SIGTERM))
	rig.Check(t, s.proxy.Await(t.Context(), func() error {
		if err := s.proxy.Ready(t.Context()); !strings.Contains(fmt.Sprint(err), "shutting down") {
			return fmt.Errorf("/readyz gives %v", err) //nolint:errorlint // it may be nil
		}
		return nil
	}))
	rig.Check(t, s.proxy.Wait(t.Context()))
	s.awaitMetric(second.Admin, nodes, "edgeproxy_connected_nodes")

	left := 0
	for line := range strings.Lines(s.proxy.Log()) {
		if gjson.Get(line, "msg").String() == "a node disconnected" {
			left++
			if after := gjson.Get(line, "time").Time().Sub(began); after < time.Duration(left-1)*pace {
				t.Errorf("node %d of %d was gone after only %v", left, nodes, after)
			}
		}
	}
	// The process may end before it has logged the last.
	if left < nodes-1 {
		t.Errorf("the log shows %d of %d nodes leaving", left, nodes)
	}
}
