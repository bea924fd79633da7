package controllers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"edgeproxy.io/edgeproxy/test/rig"
)

// TestAutonomyUnderTheControllerManager runs the binary, with no rights but autonomy's and
// the Lease's, in a cluster of its own. Only the times and rates differ from a stock cluster's.
func TestAutonomyUnderTheControllerManager(t *testing.T) {
	const toleration, duration = 10 * time.Second, 16 * time.Second
	c := rig.NewCluster(t, rig.ClusterOptions{
		APIServerFlags:    []string{fmt.Sprint("--default-unreachable-toleration-seconds=", toleration.Seconds())},
		ControllerManager: true,
		ControllerManagerFlags: []string{
			"--controllers=node-lifecycle-controller,taint-eviction-controller", "--node-monitor-period=500ms",
			"--node-monitor-grace-period=6s", "--node-eviction-rate=100", "--unhealthy-zone-threshold=1",
		},
	})
	rig.Must(c.Kubectl(t.Context(), "apply", "-f", "../../configs/rbac/autonomy.yaml", "-f", "../../configs/rbac/leader-election.yaml"))(t)
	token := rig.Must(c.ServiceAccountToken(t.Context(), "kube-system", "edgeproxy"))(t)
	c.NewProxy(t, rig.ProxyOptions{Kubeconfig: rig.Must(c.WithToken(token))(t).Kubeconfig, Config: "controllers: {autonomy: {enabled: true}}"})
	a := autonomyTest{namespace: namespace{t, "default"}, cluster: c}

	// When every node is silent, the cluster blames itself and evicts nothing.
	a.addNode("alive", "")
	defer a.heartbeat("alive")()
	// Each node has a pod of its name.
	nodes := map[string]struct{ metadata, tolerations string }{
		"cloud":      {"", "not-ready=300 unreachable=10"},
		"edge":       {autonomySelects, unlimitedTolerations},
		"timed":      {autonomySelects + ", annotations: {" + autonomyDuration + ": " + duration.String() + "}", "not-ready=16 unreachable=16"},
		"shortened":  {autonomySelects + ", annotations: {" + autonomyDuration + ": 1h}", "not-ready=3600 unreachable=3600"},
		"deselected": {autonomySelects + ", annotations: {" + autonomyDuration + ": 1h}", "not-ready=3600 unreachable=3600"},
		"long":       {autonomySelects + ", annotations: {" + autonomyDuration + ": 1h}", "not-ready=3600 unreachable=3600"},
		"released":   {autonomySelects, unlimitedTolerations},
	}
	var silence []func()
	for name, node := range nodes {
		a.addNode(name, node.metadata)
		silence = append(silence, a.heartbeat(name))
		a.addPod(name, name, "", "")
	}
	for name, node := range nodes {
		a.tolerate(node.tolerations, name)
	}
	cut := time.Now().Truncate(time.Second) // as the API's times are
	for _, stop := range silence {
		stop()
	}
	for name := range nodes {
		a.awaitUnreachable(name)
	}

	a.addPod("landed", "edge", "", "")
	a.addPod("landed-long", "long", "", "")
	a.setDuration("shortened", "11s")
	a.patchNode("deselected", "metadata: {"+autonomyDeselects+"}")
	a.patchPod("released", `metadata: {annotations: {edgeproxy.io/autonomy: "false"}}`)
	a.tolerate("not-ready=3600 unreachable=3600", "landed-long")
	// It lands last, so when it has gone the others have outlived their own toleration.
	a.addPod("witness", "cloud", "", "")

	for name, least := range map[string]time.Duration{
		"cloud": toleration, "witness": toleration, "deselected": toleration, "released": toleration, "shortened": toleration, "timed": duration,
	} {
		after := a.awaitEviction(name).Sub(cut)
		t.Logf("pod %s was evicted %s after the last heartbeat", name, after)
		if after < least {
			t.Errorf("pod %s should have had %s", name, least)
		}
	}
	if sooner := a.awaitEviction("timed").Sub(a.awaitUnreachable("timed")); sooner < duration {
		t.Errorf("the pod with a duration of %s was evicted %s after the taint", duration, sooner)
	}
	for _, name := range []string{"edge", "long", "landed", "landed-long"} {
		if a.getPod(name).DeletionTimestamp != nil {
			t.Errorf("pod %s was evicted", name)
		}
	}
}

// heartbeat reports a node as Ready until stop is called.
func (a autonomyTest) heartbeat(node string) (stop func()) {
	ctx, cancel := context.WithCancel(a.t.Context())
	var beating sync.WaitGroup
	beating.Go(func() {
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			status := fmt.Appendf(nil, `{"status": {"conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": %q}]}}`, time.Now().Format(time.RFC3339))
			// The next beat makes up for one that fails.
			_, _ = a.cluster.Client.CoreV1().Nodes().Patch(ctx, a.nodeName(node), types.StrategicMergePatchType, status, metav1.PatchOptions{}, "status")
		}, time.Second)
	})
	return func() { cancel(); beating.Wait() }
}

// awaitUnreachable returns when a Node got the taint that evicts.
func (a autonomyTest) awaitUnreachable(node string) (since time.Time) {
	a.t.Helper()
	rig.Eventually(a.t, func() error {
		taints := rig.Must(a.cluster.Client.CoreV1().Nodes().Get(a.t.Context(), a.nodeName(node), metav1.GetOptions{}))(a.t).Spec.Taints
		i := slices.IndexFunc(taints, func(taint corev1.Taint) bool {
			return taint.Key == corev1.TaintNodeUnreachable && taint.Effect == corev1.TaintEffectNoExecute
		})
		if i < 0 {
			return fmt.Errorf("node %s has the taints %v", node, taints)
		}
		since = taints[i].TimeAdded.Time
		return nil
	})
	return since
}

// awaitEviction returns when a pod was deleted. With no kubelet, it stays as terminating.
func (a autonomyTest) awaitEviction(name string) (at time.Time) {
	a.t.Helper()
	rig.Eventually(a.t, func() error {
		pod := a.getPod(name)
		if pod.DeletionTimestamp == nil {
			return errors.New("pod " + name + " is not evicted; it tolerates " + tolerationsOf(pod))
		}
		at = pod.DeletionTimestamp.Add(-time.Duration(*pod.DeletionGracePeriodSeconds) * time.Second)
		return nil
	})
	return at
}
