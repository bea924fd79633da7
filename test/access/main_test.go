// Package access tests the edgeproxy binary against a real API server whose webhooks
// fail, which throttles, or which takes the proxy's rights away. It also counts what a node
// can make the proxy ask of that server.
//
// The tests share one cluster. Each has a site of its own, and a fault concerns that site alone.
package access

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"testing"

	"edgeproxy.io/edgeproxy/test/rig"
)

var (
	cluster  *rig.Cluster
	webhooks *webhookServer
)

func TestMain(m *testing.M) {
	// The tests mostly wait, so one for each core is too few. -parallel still wins.
	if err := errors.Join(flag.Set("test.parallel", "12"), runWithCluster(m)); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runWithCluster(m *testing.M) (err error) {
	dir, err := os.MkdirTemp("", "edgeproxy-webhooks-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	webhooks = newWebhookServer()
	defer webhooks.Close()
	flags, err := webhooks.flags(dir)
	if err != nil {
		return err
	}
	if cluster, err = rig.StartCluster(context.Background(), rig.ClusterOptions{APIServerFlags: flags}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Close()) }()
	if m.Run() != 0 {
		return fmt.Errorf("end of the shared API server's log:\n%s", cluster.APIServer.Tail(10))
	}
	return nil
}
