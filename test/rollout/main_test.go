// Package rollout tests roll-outs with the real binary, API server, controller
// manager and scheduler. The tests play the kubelets. The proxy's account holds
// the roll-out's and the Lease's files of configs/rbac, and may read what the
// topology filter reads.
//
// The tests share a cluster, and each has a namespace and nodes of its own.
package rollout

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"

	"edgeproxy.io/edgeproxy/test/rig"
)

const enabled = "controllers: {leaderElection: {leaseDuration: 1m}, rollout: {enabled: true}}\n"

var (
	cluster *rig.Cluster
	account *rig.Clients
)

func TestMain(m *testing.M) {
	if err := runWithCluster(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runWithCluster(m *testing.M) (err error) {
	ctx := context.Background()
	cluster, err = rig.StartCluster(ctx, rig.ClusterOptions{
		Scheduler: true, ControllerManager: true,
		// The lifecycle controller sets the taints. The tests say when a node is silent.
		ControllerManagerFlags: []string{"--controllers=daemonset,nodelifecycle", "--node-monitor-grace-period=1h", "--kube-api-qps=200"},
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Close()) }()
	for _, name := range []string{"rollout", "leader-election"} {
		manifests, err := os.ReadFile("../../configs/rbac/" + name + ".yaml")
		if err != nil {
			return err
		}
		if err := cluster.Apply(ctx, string(manifests)); err != nil {
			return err
		}
	}
	err = cluster.Grant(ctx, "topology", rig.User("system:serviceaccount:kube-system:edgeproxy"),
		rig.ReadRule("", "services"), rig.ReadRule("discovery.k8s.io", "endpointslices"))
	if err != nil {
		return err
	}
	token, err := cluster.ServiceAccountToken(ctx, "kube-system", "edgeproxy")
	if err != nil {
		return err
	}
	if account, err = cluster.WithToken(token); err != nil {
		return err
	}
	if m.Run() != 0 {
		return fmt.Errorf("end of the controller manager's log:\n%s", cluster.ControllerManager.Tail(10))
	}
	return nil
}

// startProxy starts a proxy that releases the Lease when the test ends.
func startProxy(t *testing.T, config string) *rig.Proxy {
	t.Helper()
	proxy := cluster.NewProxy(t, rig.ProxyOptions{Config: config, Kubeconfig: account.Kubeconfig})
	t.Cleanup(func() { _ = proxy.Stop(context.Background()) })
	return proxy
}

func awaitMetric(t *testing.T, proxy *rig.Proxy, want float64, name string, labelPairs ...string) {
	t.Helper()
	rig.Eventually(t, func() error {
		got, err := proxy.Metric(t.Context(), name, labelPairs...)
		if err == nil && got != want {
			return fmt.Errorf("%s%v is %g, want %g", name, labelPairs, got, want)
		}
		return err
	})
}
