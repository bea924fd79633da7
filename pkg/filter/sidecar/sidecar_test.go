package sidecar

import (
	"fmt"
	"slices"
	"testing"

	"edgeproxy.io/edgeproxy/pkg/filter/cow"
	"edgeproxy.io/edgeproxy/pkg/filter/filtertest"
)

const nodes = `
{apiVersion: v1, kind: Node, metadata: {name: ordinary, labels: {type: edge}}}
---
{apiVersion: v1, kind: Node, metadata: {name: virtual, labels: {type: virtual-kubelet}}}
`

const (
	marker = `{name: KRUISE_TERMINATE_SIDECAR_WHEN_JOB_EXIT, value: "true"}`

	work     = `{name: work}, `
	work2    = `{name: work2}, `
	logs     = `{name: logs, env: [` + marker + `]}, `
	mesh     = `{name: mesh, env: [` + marker + `]}, `
	careless = `{name: mesh, env: [` + marker + `, {name: KRUISE_TERMINATE_SIDECAR_IGNORE_EXIT_CODE, value: "True"}]}, `
)

func swappable(image string) string {
	return `{name: logs, image: ` + image + `, future: 1, env: [{name: KRUISE_TERMINATE_SIDECAR_WHEN_JOB_EXIT_WITH_IMAGE, value: exit}]}, `
}

func running(name string) string { return `{name: ` + name + `, state: {running: {}}}, ` }

func ended(name string, code, second int) string {
	return fmt.Sprintf(`{name: %s, state: {terminated: {exitCode: %d, finishedAt: "2030-01-01T00:00:%02dZ"}}}, `, name, code, second)
}

func endedSometime(name string, code int) string {
	return fmt.Sprintf(`{name: %s, state: {terminated: {exitCode: %d}}}, `, name, code)
}

type pod struct{ metadata, policy, phase, containers, statuses string }

func (p pod) manifest() string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: p, %s},
  spec: {restartPolicy: %q, initContainers: [{name: native, restartPolicy: Always}], containers: [%s]},
  status: {phase: %q, containerStatuses: [%s]}}`, p.metadata, p.policy, p.containers, p.phase, p.statuses)
}

const deleting = `deletionTimestamp: "2030-01-01T00:01:00Z"`

func newRig(t *testing.T) *filtertest.Rig {
	return filtertest.New(t, nodes, filtertest.Build(t, Type(), ""))
}

func TestOrdinaryNode(t *testing.T) {
	done := ended("work", 0, 30) + running("logs")
	never := func(containers, statuses string) pod { return pod{"", "Never", "Running", containers, statuses} }
	onFailure := func(containers, statuses string) pod { return pod{"", "OnFailure", "Running", containers, statuses} }
	for _, tt := range []struct {
		name string
		pod  pod
		want string // the phase that the node is told, or "" for no change
	}{
		{"Never, success", never(work+logs, done), "Succeeded"},
		{"Never, failure", never(work+logs, ended("work", 2, 30)+running("logs")), "Failed"},
		{"OnFailure, success", onFailure(work+logs, done), "Succeeded"},
		{"OnFailure, failure", onFailure(work+logs, ended("work", 2, 30)+running("logs")), ""},
		{"Always", pod{"", "Always", "Running", work + logs, done}, ""},
		{"the default policy", pod{"", "", "Running", work + logs, done}, ""},
		{"Pending", pod{"", "Never", "Pending", work + logs, done}, ""},
		{"evicted", pod{"", "Never", "Failed", work + logs, done}, ""},
		{"being deleted", pod{deleting, "Never", "Running", work + logs, done}, ""},

		{"a main still runs", never(work+work2+logs, done+running("work2")), ""},
		{"a main has no status", never(work+work2+logs, done), ""},
		{"one of two mains failed", never(work+work2+logs, done+ended("work2", 1, 10)), "Failed"},
		{"a main that restarts by its own policy", never(`{name: work, restartPolicy: OnFailure}, `+logs, ended("work", 1, 30)), ""},
		{"a sidecar has no status", never(work+logs, ended("work", 0, 30)), "Succeeded"},
		{"statuses in another order", never(logs+work, done), "Succeeded"},
		{"no main", never(logs+mesh, running("logs")), ""},
		{"no sidecar", never(work, done), ""},
		{"every sidecar has ended", never(work+logs, ended("work", 0, 30)+ended("logs", 143, 32)), ""},

		{"marker in any case", never(work+`{name: logs, env: [{name: KRUISE_TERMINATE_SIDECAR_WHEN_JOB_EXIT, value: "TRUE"}]}`, done), "Succeeded"},
		{"last marker wins", never(work+`{name: logs, env: [`+marker+`, {name: KRUISE_TERMINATE_SIDECAR_WHEN_JOB_EXIT, value: "false"}]}`, done), ""},
		{"a sidecar with an image stops too", never(work+swappable("logs"), done), "Succeeded"},

		{"a sidecar failed first", never(work+logs+mesh, done+ended("mesh", 1, 29)), "Failed"},
		{"a sidecar ran out of memory first", never(work+logs+mesh, done+ended("mesh", 137, 29)), "Failed"},
		{"a sidecar failed before the last main", never(work2+work+logs+mesh, done+ended("work2", 0, 10)+ended("mesh", 1, 20)), "Failed"},
		{"a sidecar succeeded first", never(work+logs+mesh, done+ended("mesh", 0, 29)), "Succeeded"},
		{"its exit code is ignored", never(work+logs+careless, done+ended("mesh", 1, 29)), "Succeeded"},
		{"its failure is retried", onFailure(work+logs+mesh, done+ended("mesh", 1, 29)), "Succeeded"},
		{"stopped with 143", never(work+logs+mesh, done+ended("mesh", 143, 31)), "Succeeded"},
		{"stopped within the second", never(work+logs+mesh, done+ended("mesh", 1, 30)), "Succeeded"},
		{"failed at an unknown time", never(work+logs+mesh, done+endedSometime("mesh", 1)), "Failed"},
		{"stopped at an unknown time", never(work+logs+mesh, done+endedSometime("mesh", 137)), "Succeeded"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			rig, in, want := newRig(t), filtertest.Object(t, tt.pod.manifest()), tt.pod
			if tt.want != "" {
				want.phase, want.metadata = tt.want, "annotations: {edgeproxy.io/stop-sidecars: "+tt.want+"}"
			}
			filtertest.Equal(t, rig.Watch("ordinary", in).Object, want.manifest())
			if !rig.Get("ordinary", in).Unchanged {
				t.Error("a get does not carry the true pod")
			}
		})
	}
}

func TestVirtualNode(t *testing.T) {
	done := ended("work", 0, 30)
	for _, tt := range []struct {
		name                              string
		metadata, policy, phase, statuses string
		image                             string
	}{
		{"mains have ended", "", "Never", "Running", done + running("logs"), "exit"},
		{"a main failed under Never", "", "Never", "Running", ended("work", 1, 30), "exit"},
		{"OnFailure", "", "OnFailure", "Running", done, "exit"},
		{"it stays after the sidecar ends", "", "Never", "Succeeded", done + ended("logs", 0, 35), "exit"},
		{"it stays during deletion", deleting, "Never", "Running", done, "exit"},
		{"it stays while the image is pulled", "", "Never", "Pending", done, "exit"},
		{"a main runs", "", "Never", "Running", running("work"), "logs"},
		{"a main is retried", "", "OnFailure", "Running", ended("work", 1, 30), "logs"},
		{"Always", "", "Always", "Running", done, "logs"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			with := func(image string) string {
				return pod{tt.metadata, tt.policy, tt.phase, work + swappable(image) + mesh, tt.statuses}.manifest()
			}
			rig, in := newRig(t), filtertest.Object(t, with("logs"))
			filtertest.Equal(t, rig.Watch("virtual", in).Object, with(tt.image))
			filtertest.Equal(t, rig.Get("virtual", in).Object, with(tt.image))
		})
	}
}

func TestMarkerFromValueFrom(t *testing.T) {
	containers := work + `{name: logs, env: [{name: KRUISE_TERMINATE_SIDECAR_WHEN_JOB_EXIT, valueFrom: {configMapKeyRef: {name: c, key: k}}}]}`
	out := newRig(t).Watch("ordinary", filtertest.Object(t, pod{"", "Never", "Running", containers, ended("work", 0, 30)}.manifest()))
	if !out.Unchanged || filtertest.Reasons(out) != "InvalidSidecarMarker" {
		t.Errorf("got %v with warnings %v, want the pod unchanged and a warning", out.Object, out.Warnings)
	}
}

func TestReadsTheNodeOnlyAtTheEnd(t *testing.T) {
	rig := newRig(t)
	if !slices.Contains(filtertest.Build(t, Type(), "").Spec().NodeLabels, "type") {
		t.Error("a node may relabel itself as virtual")
	}
	if reads := filtertest.Reads(rig.Watch("ordinary", filtertest.Object(t, pod{"", "Never", "Running", work + logs, ""}.manifest()))); reads != "" {
		t.Errorf("read %s", reads)
	}
	out := rig.Watch("unregistered", filtertest.Object(t, pod{"", "Never", "Running", work + logs, ended("work", 0, 30)}.manifest()))
	if phase := cow.String(out.Object.Object, "status", "phase"); phase != "Succeeded" {
		t.Errorf("a node without a Node object is told %s", phase)
	}
}
