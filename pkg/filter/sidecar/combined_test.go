package sidecar_test

import (
	"strings"
	"testing"

	"pgregory.net/rapid"

	"edgeproxy.io/edgeproxy/internal/filtertest"
	kubepod "edgeproxy.io/edgeproxy/internal/kube/pod"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
	"edgeproxy.io/edgeproxy/pkg/filter/launchpriority"
	"edgeproxy.io/edgeproxy/pkg/filter/sidecar"
)

const ordered = "annotations: {apps.kruise.io/container-launch-priority: Ordered}"

// bothOrders chains the two filters one way, and the other.
func bothOrders(t filtertest.T) []*filtertest.Rig {
	launch, stop := filtertest.Build(t, launchpriority.Type(), ""), filtertest.Build(t, sidecar.Type(), "")
	return []*filtertest.Rig{filtertest.New(t, nodes, launch, stop), filtertest.New(t, nodes, stop, launch)}
}

func TestLifeOfAnOrderedJob(t *testing.T) {
	const logsReady = `{name: logs, ready: true, state: {running: {}}}, `
	for _, step := range []struct{ phase, statuses, want string }{
		{"Pending", "", "Pending work mesh"},
		{"Pending", logsReady, "Pending mesh"},
		// The main ends without ever having been Ready.
		{"Pending", logsReady + ended("work", 1, 30), "Pending"},
		{"Running", logsReady + ended("work", 1, 30) + running("mesh"), "Failed"},
		{"Running", ended("logs", 143, 33) + ended("work", 1, 30) + running("mesh"), "Failed"},
		{"Failed", ended("logs", 143, 33) + ended("work", 1, 30) + ended("mesh", 137, 59), "Failed"},
	} {
		for _, rig := range bothOrders(t) {
			out := rig.Watch("ordinary", filtertest.Object(t, pod{ordered, "Never", step.phase, logs + work + mesh, step.statuses}.manifest()))
			got := []string{cow.String(out.Object.Object, "status", "phase")}
			for _, c := range kubepod.Containers(out.Object.Object) {
				if c.Env("KRUISE_CONTAINER_BARRIER") != nil {
					got = append(got, c.Name)
				}
			}
			if strings.Join(got, " ") != step.want {
				t.Errorf("with statuses %s: got phase and held containers %q, want %q", step.statuses, got, step.want)
			}
		}
	}
}

func TestGarbageNeverFailsOrHidesAPod(t *testing.T) {
	const urgent = `{name: work, env: [{name: KRUISE_CONTAINER_PRIORITY, value: "2"}],
  restartPolicyRules: [{exitCodes: {operator: In, values: [42]}}]}, `
	rapid.Check(t, func(t *rapid.T) {
		metadata := rapid.SampledFrom([]string{"", ordered}).Draw(t, "metadata")
		statuses := rapid.SampledFrom([]string{"", ended("work", 0, 30) + ended("mesh", 1, 20)}).Draw(t, "statuses")
		node := rapid.SampledFrom([]string{"ordinary", "virtual"}).Draw(t, "node")
		in := filtertest.Mangle(t, filtertest.Object(t, pod{metadata, "Never", "Running", urgent + swappable("logs") + careless, statuses}.manifest()))
		for _, rig := range bothOrders(t) {
			out := rig.Watch(node, in).Object
			if out == nil {
				t.Error("the pod was hidden")
				continue
			}
			held, containers := 0, kubepod.Containers(out.Object)
			for _, c := range containers {
				if c.Env("KRUISE_CONTAINER_BARRIER") != nil {
					held++
				}
			}
			if held > 0 && held == len(containers) {
				t.Errorf("every container waits in %v", out)
			}
		}
	})
}
