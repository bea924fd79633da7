// Package fleet tests `edgeproxy nodes` and `edgeproxy explain` against two real
// replicas and their agents.
package fleet

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"edgeproxy.io/edgeproxy/test/rig"
)

// pair is a cluster with two replicas that know each other.
type pair struct {
	*rig.Cluster
	a, b *rig.Proxy
}

func newPair(t *testing.T, config string) pair {
	cluster := rig.NewCluster(t, rig.ClusterOptions{})
	rig.Check(t, cluster.BindNodeProxier(t.Context()))
	p := pair{cluster, cluster.NewProxy(t, rig.ProxyOptions{NoWait: true}), cluster.NewProxy(t, rig.ProxyOptions{NoWait: true})}
	rig.Check(t, p.a.Cert.CopyTo(p.b.Cert.CertFile, p.b.Cert.KeyFile))
	// Each is in its own list, and b is there at two addresses.
	peers := fmt.Sprintf("peers: [%q, %q, %q]\n", p.a.AdminAddr, p.b.AdminAddr, rig.NewLink(t, p.b.AdminAddr).Addr)
	for _, proxy := range []*rig.Proxy{p.a, p.b} {
		rig.Check(t, proxy.WriteConfig(peers+config))
		rig.Check(t, proxy.Restart(t.Context()))
	}
	return p
}

// output is what a command printed, and how it ended.
type output struct {
	stdout, stderr string
	err            error
}

// run points a command line, split at spaces, at a replica.
func run(t *testing.T, proxy *rig.Proxy, line string, more ...string) output {
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), proxy.Path, append(append(strings.Fields(line), "--admin", proxy.AdminURL()), more...)...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	return output{stdout.String(), stderr.String(), err}
}

func decode[T any](t *testing.T, o output) (answer T) {
	t.Helper()
	if o.err != nil {
		t.Fatalf("%v: %s", o.err, o.stderr)
	}
	rig.Check(t, json.Unmarshal([]byte(o.stdout), &answer))
	return answer
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

func (o output) fails(t *testing.T, words string) {
	t.Helper()
	if o.err == nil || o.stdout != "" {
		t.Errorf("want a failure with %q, got %v and %q", words, o.err, o.stdout)
	}
	contains(t, o.stderr, words)
}
