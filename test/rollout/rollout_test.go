package rollout

import (
	"errors"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/rig"
)

const (
	outdated = "edgeproxy_rollout_outdated_pods"
	stalled  = "edgeproxy_rollout_stalled"
	deletes  = "edgeproxy_rollout_deletes_total"
	passes   = "edgeproxy_rollout_passes_total"
)

func TestAnOfflineSiteIsUpdatedWhenItReturns(t *testing.T) {
	proxy := startProxy(t, enabled)
	f := newFleet(t, "offline", rig.GroupLabel, "a1", "a2", "b1", "b2", "c1", "c2", "d1")
	f.apply("v1", asking("2"))
	f.awaitAll("v1")
	f.silence("a1", "a2")
	f.audit(2)

	f.apply("v2", asking("2"))
	f.await("a1=v1? a2=v1? b1=v2 b2=v2 c1=v2 c2=v2 d1=v2")
	awaitMetric(t, proxy, 0, outdated, "state", "online")
	awaitMetric(t, proxy, 2, outdated, "state", "offline")

	t.Log("the nodes are Ready one after the other, and their pods still bear the verdict")
	for i, node := range []string{"a1", "a2"} {
		f.setNodeReady(node, corev1.ConditionTrue)
		awaitMetric(t, proxy, float64(i+1), outdated, "state", "online")
	}
	f.halt(false, "a1")
	f.await("a1=v1 a2=v1? b1=v2 b2=v2 c1=v2 c2=v2 d1=v2")
	awaitLaterRound(t, "offline-marker")
	f.expect("a1=v1 a2=v1? b1=v2 b2=v2 c1=v2 c2=v2 d1=v2")

	f.halt(false, "a2")
	f.awaitAll("v2")
	awaitMetric(t, proxy, 0, outdated)
	awaitMetric(t, proxy, 7+1, deletes, "result", "success")
}

// awaitLaterRound rolls out a DaemonSet of one pod. Any delete that was due before has been made by then.
func awaitLaterRound(t *testing.T, namespace string) {
	t.Helper()
	marker := newFleet(t, namespace, rig.GroupLabel, "m1")
	for _, version := range []string{"v1", "v2"} {
		marker.apply(version, asking("1"))
		marker.awaitAll(version)
	}
}

func TestABadTemplateStopsAndARollbackGetsOut(t *testing.T) {
	proxy := startProxy(t, enabled)
	f := newFleet(t, "bad", rig.GroupLabel, "a1", "a2", "b1", "b2", "c1", "c2")
	f.apply("v1", asking("20%"))
	f.awaitAll("v1")
	f.audit(2)

	f.apply("bad", asking("20%"))
	f.awaitEvent("DaemonSet", "RolloutStalled", "has stopped")
	f.awaitEvent("Pod", "RolloutStalled", "on node bad-a1: ImagePullBackOff")
	awaitMetric(t, proxy, 1, stalled)
	f.expect("a1=bad? a2=v1 b1=bad? b2=v1 c1=v1 c2=v1")

	t.Log("a rollback replaces only the bad pods")
	rig.Must(cluster.Kubectl(t.Context(), "-n", f.namespace, "rollout", "undo", "daemonset/app"))(t)
	f.awaitAll("v1")
	awaitMetric(t, proxy, 0, stalled)
	awaitMetric(t, proxy, 0, outdated)
	awaitMetric(t, proxy, 4, deletes, "result", "success")

	t.Log("changes of status cost neither a pass nor a write")
	before := rig.Must(proxy.Metrics(t.Context()))(t)
	for i := range 5 {
		for _, pod := range f.pods() {
			rig.Check(t, f.patchStatus(t.Context(), &pod, fmt.Sprintf(`{"message": "%d", "conditions": [%s]}`, i, condition("Ready", "False"))))
		}
		f.awaitAll("v1")
	}
	f.apply("v1", asking("plenty"))
	f.awaitEvent("DaemonSet", "InvalidMaxUnavailable", `"plenty"`)
	awaitMetric(t, proxy, before.Sum(passes)+1, passes) // for the annotation
	awaitMetric(t, proxy, before.Sum(deletes), deletes)
}

func TestANodeThatGoesOfflineInMidUpdateFreesTheBudget(t *testing.T) {
	startProxy(t, enabled)
	f := newFleet(t, "dead", rig.GroupLabel, "a1", "a2", "b1", "b2")
	f.apply("v1", asking("1"))
	f.awaitAll("v1")
	f.audit(2)

	f.halt(true, "a1")
	f.apply("v2", asking("1"))
	f.await("a1=v1! a2=v1 b1=v1 b2=v1")
	f.silence("a1")
	f.await("a1=v1! a2=v1 b1=v2 b2=v2")

	f.setNodeReady("a1", corev1.ConditionTrue)
	f.halt(false, "a1")
	f.awaitAll("v2")
}

func TestANewLeaderCarriesOn(t *testing.T) {
	first := startProxy(t, enabled)
	f := newFleet(t, "leader", rig.GroupLabel, "a1", "a2", "b1")
	f.apply("v1", asking("100%"))
	f.awaitAll("v1")
	f.audit(2)
	f.halt(true, "a1")
	f.apply("v2", asking("100%"))
	f.await("a1=v1! a2=v1 b1=v2")
	rig.Check(t, first.Stop(t.Context()))

	t.Log("it starts between the old pod's end and the new one's creation")
	accounts := cluster.Client.CoreV1().ServiceAccounts(f.namespace)
	rig.Check(t, accounts.Delete(t.Context(), "default", metav1.DeleteOptions{}))
	rig.Eventually(t, func() error {
		probe := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "probe"}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "app"}}}}
		if _, err := cluster.Client.CoreV1().Pods(f.namespace).Create(t.Context(), probe, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}); err == nil {
			return errors.New("pods can still be created without their service account")
		}
		return nil
	})
	f.halt(false, "a1")
	f.await("a2=v1 b1=v2")
	startProxy(t, enabled)
	awaitLaterRound(t, "leader-marker")
	f.expect("a2=v1 b1=v2")

	rig.Must(accounts.Create(t.Context(), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}}, metav1.CreateOptions{}))(t)
	f.apply("v2", asking("100%")+", touched: again") // ends the DaemonSet controller's back-off
	f.awaitAll("v2")
}

func TestGroupsFollowTheTopologyFilter(t *testing.T) {
	proxy := startProxy(t, enabled)
	f := newFleet(t, "labels", "example.com/site", "a1", "a2")
	f.apply("v1", asking("100%"))
	f.awaitAll("v1")

	t.Log("nodes with no group are each their own")
	f.halt(true, "a1", "a2")
	f.apply("v2", asking("100%"))
	f.await("a1=v1! a2=v1!")
	f.halt(false, "a1", "a2")
	f.awaitAll("v2")

	rig.Check(t, proxy.WriteConfig(enabled+"filters: [{type: topology, groupLabel: example.com/site}]"))
	rig.Check(t, proxy.AwaitLog(t.Context(), "reloaded the config"))
	f.audit(1)
	f.apply("v3", asking("100%"))
	f.awaitAll("v3")
}

func TestBadInputIsReportedAndOffMeansOff(t *testing.T) {
	off := startProxy(t, "")
	f := newFleet(t, "input", rig.GroupLabel, "a1", "b1")
	for _, version := range []string{"v1", "v2"} {
		f.apply(version, "apps.openyurt.io/update-strategy: auto, apps.openyurt.io/max-unavailable: 200%")
		f.applyAs("ota", "OnDelete", version, "apps.openyurt.io/update-strategy: OTA")
		f.applyAs("plain", "OnDelete", version, "")
		rig.Eventually(t, func() error {
			if n := len(f.pods()); n != 6 {
				return fmt.Errorf("there are %d pods", n)
			}
			return nil
		})
		f.awaitAll("v1")
	}
	f.applyAs("rolling", "RollingUpdate", "v1", asking("1"))
	f.audit(1)

	on := startProxy(t, enabled)
	f.awaitEvent("DaemonSet", "InvalidUpdateStrategy", `its value is "OTA"`)
	f.awaitEvent("DaemonSet", "InvalidUpdateStrategy", "is RollingUpdate; use OnDelete")
	f.awaitEvent("DaemonSet", "InvalidMaxUnavailable", `"200%"`)
	f.awaitAll("v2")
	awaitMetric(t, on, 2, deletes, "result", "success")
	awaitMetric(t, off, 0, passes)
	for _, pod := range f.pods() {
		if pod.Labels["app"] != "app" && pod.Labels["version"] != "v1" {
			t.Errorf("pod %s was updated", pod.Name)
		}
	}
}
