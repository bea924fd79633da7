package controllers

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/rig"
)

func TestAutonomyFollowsTheSelection(t *testing.T) {
	a := newAutonomyTest(t)
	a.addNode("edge", autonomySelects)
	a.addNode("cloud", "annotations: {"+autonomyDuration+": 2h}")
	a.addPod("plain", "edge", "", "")
	a.addPod("opted-out", "edge", `annotations: {edgeproxy.io/autonomy: "false"}, labels: {app-offline.kubeedge.io: autonomy}`, "")
	a.addPod("opted-in", "cloud", "labels: {app-offline.kubeedge.io: autonomy}", "")
	a.addPod("cloud", "cloud", "", "")
	a.addPod("pending", "", "labels: {app-offline.kubeedge.io: autonomy}", "")
	r := a.start(0, nil)
	a.tolerate(unlimitedTolerations, "plain")
	a.tolerate("not-ready=7200 unreachable=7200", "opted-in")
	r.await(2, autonomyPods)
	a.requirePatches(2)

	rig.Check(t, cluster.Client.CoreV1().RESTClient().Post().Namespace(a.name).Resource("pods").Name("pending").SubResource("binding").
		SetHeader("Content-Type", "application/json").
		Body(a.asJSON("{metadata: {name: pending}, target: {name: "+a.nodeName("edge")+"}}")).Do(t.Context()).Error())
	a.tolerate(unlimitedTolerations, "pending")
	a.patchPod("pending", `metadata: {annotations: {edgeproxy.io/autonomy: "false"}}`)
	a.patchPod("opted-in", "metadata: {labels: null}")
	a.tolerate(stockTolerations, "pending", "opted-in")

	// All that the next leader needs is on the pod.
	r.stop()
	a.patchNode("edge", "metadata: {"+autonomyDeselects+"}")
	r = a.start(0, nil)
	a.tolerate(stockTolerations, "plain", "opted-out", "cloud")
	r.await(1, autonomyWrites, "action", "restore")
	r.await(0, autonomyPods)
	a.requirePatches(6)
	if annotations := a.getPod("plain").Annotations; len(annotations) > 0 {
		t.Errorf("the pod is left with %v", annotations)
	}
}

func TestAutonomyIsTurnedOffAsTheManualSays(t *testing.T) {
	page := string(rig.Must(os.ReadFile("../../docs/workloads/autonomy.md"))(t))
	steps := regexp.MustCompile("(?s)no node has, such as `(.*?)`.*`kubectl (annotate .*?)`").FindStringSubmatch(page)
	if steps == nil {
		t.Fatal("the page lacks the steps")
	}
	a := newAutonomyTest(t)
	a.addNode("edge", autonomySelects+", annotations: {"+autonomyDuration+": '0'}")
	a.addPod("plain", "edge", "", "")
	a.addPod("opted-in", "edge", "labels: {app-offline.kubeedge.io: autonomy}", "")
	r := a.start(0, nil)
	a.tolerate(unlimitedTolerations, "plain", "opted-in")
	r.stop()

	a.nodeSelector = steps[1]
	r = a.start(0, nil)
	rig.Must(cluster.Kubectl(t.Context(), strings.Fields(steps[2])...))(t)
	a.tolerate(stockTolerations, "plain", "opted-in")
	r.await(0, autonomyPods)
}

func TestAutonomyTakesOpenYurtsAnnotations(t *testing.T) {
	a := newAutonomyTest(t)
	a.addNode("edge", autonomySelects)
	a.addPod("p", "edge", "", "")
	a.start(time.Hour, nil)
	const configured = "not-ready=3600 unreachable=3600"
	a.tolerate(configured, "p")
	for _, step := range []struct{ annotations, want string }{
		{autonomyDuration + ": '0'", unlimitedTolerations},
		{autonomyDuration + ": 90s", "not-ready=90 unreachable=90"},
		{"node.beta.openyurt.io/autonomy: 'true'", unlimitedTolerations},
		{"node.beta.openyurt.io/autonomy: 'false'", "not-ready=90 unreachable=90"},
		{autonomyDuration + ": null", stockTolerations},
		{"apps.openyurt.io/binding: 'true'", unlimitedTolerations},
		{"apps.openyurt.io/binding: null, node.beta.openyurt.io/autonomy: null", configured},
		{autonomyDuration + ": -1h", unlimitedTolerations},
		{autonomyDuration + ": 3 days", configured},
	} {
		a.patchNode("edge", "metadata: {annotations: {"+step.annotations+"}}")
		a.tolerate(step.want, "p")
	}
	a.awaitNodeWarning("edge", "InvalidAutonomyDuration", `"3 days"`)
}

func TestAutonomyKeepsWhatItDidNotSet(t *testing.T) {
	a := newAutonomyTest(t)
	a.addNode("edge", autonomySelects)
	a.addPod("edited", "edge", "", "")
	a.addPod("longer", "edge", "", outageTolerations(10, 86400))
	a.addPod("wildcard", "edge", "", "tolerations: [{operator: Exists, effect: NoExecute, tolerationSeconds: 60}]")
	// It keeps the API server from adding its own, and matches no taint.
	a.addPod("none", "edge", "", "tolerations: [{key: node.kubernetes.io/unreachable, value: x}]")
	a.start(time.Hour, nil)
	a.tolerate("not-ready=3600 unreachable=3600", "edited")
	a.tolerate("not-ready=3600 unreachable=86400", "longer")
	a.tolerate("not-ready=3600 unreachable=3600 *=60", "wildcard")
	a.tolerate("unreachable not-ready=3600 unreachable=3600", "none")

	a.patchPod("edited", "spec: {"+outageTolerations(3600, 77)+"}")
	a.tolerate("not-ready=3600 unreachable=3600", "edited")
	a.patchNode("edge", "metadata: {"+autonomyDeselects+"}")
	a.tolerate("not-ready=300 unreachable=77", "edited")
	a.tolerate("not-ready=10 unreachable=86400", "longer")
	a.tolerate("not-ready=60 unreachable=60 *=60", "wildcard")
	a.tolerate("unreachable not-ready=300 unreachable=0", "none")
}

func TestAutonomyLeavesSomePodsAlone(t *testing.T) {
	a := newAutonomyTest(t)
	a.addNode("edge", autonomySelects)
	a.addPod("mirror", "edge", "annotations: {kubernetes.io/config.mirror: x}", "")
	a.addPod("daemon", "edge", "", `tolerations: [
		{key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute}, {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute}]`)
	for _, name := range []string{"succeeded", "failed", "terminating", "running"} {
		a.addPod(name, "edge", "", "")
	}
	a.patchPod("succeeded", "status: {phase: Succeeded}", "status")
	a.patchPod("failed", "status: {phase: Failed}", "status")
	rig.Check(t, cluster.Client.CoreV1().Pods(a.name).Delete(t.Context(), "terminating", metav1.DeleteOptions{}))
	r := a.start(time.Hour, nil)
	// Each pod once, and the one that was written again.
	r.await(float64(len(rig.Must(cluster.Client.CoreV1().Pods("").List(t.Context(), metav1.ListOptions{}))(t).Items)+1), autonomySyncs)
	a.tolerate("not-ready=3600 unreachable=3600", "running")
	a.requirePatches(1)
}

func TestAutonomyWorksInProportion(t *testing.T) {
	const nodes, podsEach = 5, 4
	a := newAutonomyTest(t)
	for n := range nodes {
		a.addNode(fmt.Sprint(n), autonomySelects)
		for p := range podsEach {
			a.addPod(fmt.Sprintf("p%d-%d", n, p), fmt.Sprint(n), "", "")
		}
	}
	r := a.start(0, nil)
	// A write costs two checks: one before it, and one when the cache hears of it.
	checks := len(rig.Must(cluster.Client.CoreV1().Pods("").List(t.Context(), metav1.ListOptions{}))(t).Items) + nodes*podsEach
	r.await(float64(checks), autonomySyncs)
	a.requirePatches(nodes * podsEach)

	for n := range nodes {
		a.patchNode(fmt.Sprint(n), "status: {conditions: [{type: Ready, status: Unknown}]}", "status")
		a.patchNode(fmt.Sprint(n), "{metadata: {labels: {other: x}}, spec: {taints: [{key: node.kubernetes.io/unreachable, effect: NoExecute}]}}")
		a.patchNode(fmt.Sprint(n), "spec: {taints: null}")
		for p := range podsEach {
			a.patchPod(fmt.Sprintf("p%d-%d", n, p), "status: {phase: Running, conditions: [{type: Ready, status: 'True'}]}", "status")
			a.patchPod(fmt.Sprintf("p%d-%d", n, p), "metadata: {labels: {other: x}, annotations: {other: x}}")
		}
	}
	// These two changes come after all those, each in its own watch.
	a.patchPod("p1-0", `metadata: {annotations: {edgeproxy.io/autonomy: "true"}}`)
	checks++
	r.await(float64(checks), autonomySyncs)
	a.setDuration("0", "1h")
	r.await((nodes+1)*podsEach, autonomyWrites)
	r.await(float64(checks+2*podsEach), autonomySyncs)
	a.requirePatches((nodes + 1) * podsEach)

	r.stop()
	r = a.start(0, nil)
	r.await(nodes*podsEach, autonomyPods)
	a.requirePatches((nodes + 1) * podsEach)
}
