package failover

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"edgeproxy.io/edgeproxy/test/rig"
)

// node is an agent whose Node is Ready, and whose lease is renewed through it.
type node struct {
	*rig.Agent
	renewal atomic.Pointer[time.Time] // when the last one that succeeded was sent
}

func newNode(t *testing.T, c *rig.Cluster, first rig.Replica, name string, servers ...string) *node {
	ctx := t.Context()
	n := &node{Agent: first.NewAgent(t, rig.AgentOptions{Node: name, Servers: servers})}
	n.renewal.Store(&time.Time{})
	meta := metav1.ObjectMeta{Name: name}
	rig.Must(c.Client.CoreV1().Nodes().Create(ctx, &corev1.Node{ObjectMeta: meta, Status: corev1.NodeStatus{
		Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastHeartbeatTime: metav1.Now()}},
	}}, metav1.CreateOptions{}))(t)
	// A controller manager that has seen a Lease without a time takes no later one for a renewal.
	lease := &coordinationv1.Lease{ObjectMeta: meta, Spec: coordinationv1.LeaseSpec{RenewTime: new(metav1.NowMicro())}}
	rig.Eventually(t, func() error { // the API server makes the namespace a moment after its start
		_, err := c.Client.CoordinationV1().Leases(corev1.NamespaceNodeLease).Create(ctx, lease, metav1.CreateOptions{})
		return err
	})
	var renewing sync.WaitGroup
	renewing.Go(func() { wait.UntilWithContext(ctx, n.renew, 500*time.Millisecond) })
	t.Cleanup(renewing.Wait)
	n.awaitRenewal(t)
	return n
}

func (n *node) renew(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second) // as kubelet
	defer cancel()
	now := time.Now()
	patch := fmt.Appendf(nil, `{"spec":{"renewTime":%q}}`, now.UTC().Format(metav1.RFC3339Micro))
	err := n.Client.CoordinationV1().RESTClient().Patch(types.MergePatchType).
		Namespace(corev1.NamespaceNodeLease).Resource("leases").Name(n.Node).Body(patch).MaxRetries(0).Do(ctx).Error()
	if err == nil {
		n.renewal.Store(&now)
	}
}

func (n *node) renewedSince(moment time.Time) error {
	if !n.renewal.Load().After(moment) {
		return fmt.Errorf("%s has not renewed its lease", n.Node)
	}
	return nil
}

func (n *node) awaitRenewal(t *testing.T) {
	t.Helper()
	now := time.Now()
	rig.Eventually(t, func() error { return n.renewedSince(now) })
}

// requireConnects also requires that the agent was never without a link.
func (n *node) requireConnects(t *testing.T, want float64) {
	t.Helper()
	if got := rig.Must(n.Metric(t.Context(), "edgeproxy_agent_connects_total"))(t); got != want {
		t.Errorf("%s connected %v times, want %v", n.Node, got, want)
	}
	if strings.Contains(n.Log(), "no link to the proxy") {
		t.Errorf("%s lost its link", n.Node)
	}
}

// isReady reads the controller manager's verdict, which nothing here takes back.
func (n *node) isReady(t *testing.T, c *rig.Cluster) bool {
	t.Helper()
	conditions := rig.Must(c.Client.CoreV1().Nodes().Get(t.Context(), n.Node, metav1.GetOptions{}))(t).Status.Conditions
	return conditions[0].Status == corev1.ConditionTrue
}

func awaitMetric(t *testing.T, port rig.Admin, want func(float64) bool, name string, labelPairs ...string) {
	t.Helper()
	rig.Eventually(t, func() error {
		metrics, err := port.Metrics(t.Context())
		if samples := metrics.Select(name, labelPairs...); err == nil && (len(samples) != 1 || !want(float64(samples[0].Value))) {
			return fmt.Errorf("%s is %v", name, samples)
		}
		return err
	})
}

func is(want float64) func(float64) bool { return func(got float64) bool { return got == want } }

func atLeast(want float64) func(float64) bool { return func(got float64) bool { return got >= want } }

func requireText(t *testing.T, what string, got any, want string) {
	t.Helper()
	if text := fmt.Sprint(got); !strings.Contains(text, want) {
		t.Errorf("%s lacks %q: %s", what, want, text)
	}
}
