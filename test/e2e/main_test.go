// Package e2e tests the edgeproxy binary against a real API server.
//
// The tests share one cluster and start their own proxies and agents. To run
// in parallel they name whatever is cluster-wide with unique, and keep the rest
// in a namespace of their own. A test that stops the API server, needs a
// controller manager or withdraws a shared right starts a cluster of its own.
package e2e

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"sync/atomic"
	"testing"

	"edgeproxy.io/edgeproxy/test/rig"
)

var (
	// cluster has no controller manager, and lets nodes read EndpointSlices.
	cluster *rig.Cluster

	namesGiven atomic.Int64
)

func TestMain(m *testing.M) {
	// The tests mostly wait, so one for each core is too few. -parallel still wins.
	if err := errors.Join(flag.Set("test.parallel", "6"), runWithCluster(m)); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runWithCluster(m *testing.M) (err error) {
	ctx := context.Background()
	trustBundles := []string{"--feature-gates=ClusterTrustBundle=true", "--runtime-config=certificates.k8s.io/v1beta1/clustertrustbundles=true"}
	if cluster, err = rig.StartCluster(ctx, rig.ClusterOptions{APIServerFlags: trustBundles}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Close()) }()
	if err := cluster.BindNodeProxier(ctx); err != nil {
		return err
	}
	if m.Run() != 0 {
		return fmt.Errorf("end of the shared API server's log:\n%s", cluster.APIServer.Tail(10))
	}
	return nil
}

// unique returns a name with this prefix that no other test has.
func unique(prefix string) string {
	return fmt.Sprintf("%s-%d", prefix, namesGiven.Add(1))
}

// newNamespace creates a namespace for one test and returns its name.
func newNamespace(t *testing.T) string {
	t.Helper()
	name := unique("ns")
	rig.Check(t, cluster.CreateNamespace(t.Context(), name))
	return name
}

// newNode creates a Node for one test and returns its name.
func newNode(t *testing.T, labels map[string]string) string {
	t.Helper()
	name := unique("node")
	rig.Check(t, cluster.CreateNode(t.Context(), name, labels))
	return name
}
