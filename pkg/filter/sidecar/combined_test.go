package sidecar

import (
	"strings"
	"testing"

	"edgeproxy.io/edgeproxy/pkg/filter/containers"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
	"edgeproxy.io/edgeproxy/pkg/filter/filtertest"
	"edgeproxy.io/edgeproxy/pkg/filter/launchpriority"
)

const ordered = "annotations: {apps.kruise.io/container-launch-priority: Ordered}"

// bothOrders chains the two filters one way, and the other.
func bothOrders(t filtertest.T) []*filtertest.Rig {
	launch, stop := filtertest.Build(t, launchpriority.Type(), ""), filtertest.Build(t, Type(), "")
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
			for _, c := range containers.Of(out.Object.Object) {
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
