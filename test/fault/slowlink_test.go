package fault

import (
	"context"
	"crypto/rand"
	"fmt"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/rig"
)

// incompressible builds a ConfigMap of random bytes.
func incompressible(name string, size int) *corev1.ConfigMap {
	data := make([]byte, size)
	_, _ = rand.Read(data) // it never fails
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, BinaryData: map[string][]byte{"data": data}}
}

// newReadableCluster returns a cluster in which nodes may read ConfigMaps.
func newReadableCluster(t *testing.T) *rig.Cluster {
	t.Helper()
	cluster := rig.NewCluster(t, rig.ClusterOptions{})
	rig.Check(t, cluster.CreateNamespace(t.Context(), namespace))
	rig.Check(t, cluster.Grant(t.Context(), "read-configmaps", rig.Group("system:nodes"), rig.ReadRule("", "configmaps")))
	return cluster
}

func TestLeasesRenewDuringAFirstSync(t *testing.T) {
	t.Parallel()
	const (
		node = "edge"
		// kubelet renews this often, and gives each request this long.
		leasePeriod = 10 * time.Second
		// The link carries 80 kB in a period, so the data takes at least eight. The
		// large object alone takes four.
		large, small, smallOnes = 320_000, 8_000, 40
	)
	ctx, cluster := t.Context(), newReadableCluster(t)
	rig.Check(t, cluster.CreateNode(ctx, node, nil))
	for i := range smallOnes + 1 {
		size := small
		if i == 0 {
			size = large
		}
		rig.Must(cluster.Client.CoreV1().ConfigMaps(namespace).Create(ctx, incompressible(fmt.Sprintf("data-%d", i), size), metav1.CreateOptions{}))(t)
	}
	proxy := cluster.NewProxy(t, rig.ProxyOptions{})
	link := rig.NewLink(t, proxy.Addr)
	link.SetShape(slowShape())
	agent := proxy.NewAgent(t, rig.AgentOptions{Node: node, Servers: []string{link.Addr}})
	leases := agent.Client.CoordinationV1().Leases(corev1.NamespaceNodeLease)
	lease := rig.Must(leases.Create(ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: node}}, metav1.CreateOptions{}))(t)

	var list *corev1.ConfigMapList
	synced, began := make(chan error, 1), time.Now()
	go func() {
		// A list may time out, as on the API server. The sync carries on.
		ctx, cancel := context.WithTimeout(ctx, 3*rig.Patience)
		defer cancel()
		for {
			var err error
			if list, err = agent.Client.CoreV1().ConfigMaps(namespace).List(ctx, metav1.ListOptions{}); err == nil || !pause(ctx, time.Second) {
				synced <- err
				return
			}
		}
	}()

	// Renewing more often than kubelet does samples more of the sync.
	renewals, slowest := 0, time.Duration(0)
	for len(synced) == 0 {
		sent := time.Now()
		lease.Spec.RenewTime = &metav1.MicroTime{Time: sent}
		renewal, cancel := context.WithTimeout(ctx, leasePeriod)
		renewed, err := leases.Update(renewal, lease, metav1.UpdateOptions{})
		cancel()
		if err != nil {
			t.Fatalf("a renewal failed %v into the sync: %v", sent.Sub(began), err)
		}
		if lease, slowest = renewed, max(slowest, time.Since(sent)); len(synced) == 0 {
			renewals++
		}
		pause(ctx, leasePeriod/5-time.Since(sent))
	}
	rig.Check(t, <-synced)
	t.Logf("%d renewals in a sync of %v and %d bytes; the slowest took %v", renewals, time.Since(began).Round(time.Second), link.Down(), slowest.Round(time.Millisecond))

	if want := smallOnes + 2; len(list.Items) != want { // with kube-root-ca.crt
		t.Errorf("the sync brought %d objects, want %d", len(list.Items), want)
	}
	if renewals < 7 || link.Connections() != 1 {
		t.Errorf("%d renewals ended within the sync, over %d connections; want at least 7, over one", renewals, link.Connections())
	}
	stored := rig.Must(cluster.Client.CoordinationV1().Leases(corev1.NamespaceNodeLease).Get(ctx, node, metav1.GetOptions{}))(t)
	if !stored.Spec.RenewTime.Equal(lease.Spec.RenewTime) {
		t.Errorf("the cluster's lease was renewed at %v, want %v", stored.Spec.RenewTime, lease.Spec.RenewTime)
	}
}
