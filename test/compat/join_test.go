//go:build compat

package compat

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"edgeproxy.io/edgeproxy/internal/wire/enrolment"
	"edgeproxy.io/edgeproxy/test/rig"
)

// A released proxy cannot offer its CA, and join must name that as the cause.
func TestJoinOnReleasedProxy(t *testing.T) {
	forEachRelease(t, testJoinOnReleasedProxy)
}

func testJoinOnReleasedProxy(t *testing.T, released, today build) {
	c := rig.NewCluster(t, rig.ClusterOptions{})
	proxy, root := c.NewProxy(t, rig.ProxyOptions{Binary: released.binary}), t.TempDir()
	_, err := today.edgeproxy(t.Context(), "join", "--root", root, "--node-name", "till", "--server", "wss://"+proxy.Addr,
		"--token", "abcdef.0123456789abcdef", "--ca-cert-hash", enrolment.Pin(c.CA.TLS.Leaf))
	if !strings.Contains(fmt.Sprint(err), "too old for join") {
		t.Errorf("join got %v", err)
	}
	if written := rig.Must(os.ReadDir(root))(t); len(written) > 0 {
		t.Errorf("join wrote %v", written)
	}
}
