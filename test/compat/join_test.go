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

// testJoinOnReleasedProxy checks that join names the cause, since that proxy cannot offer its CA.
func testJoinOnReleasedProxy(t *testing.T, c *rig.Cluster, released, today build) {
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
