//go:build node

package node

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"edgeproxy.io/edgeproxy/test/noderig"
	"edgeproxy.io/edgeproxy/test/rig"
)

func ordered(pod *corev1.Pod) *corev1.Pod {
	pod.Annotations = map[string]string{"apps.kruise.io/container-launch-priority": "Ordered"}
	return pod
}

// gated builds a container that is Ready once its gate is open. The first probe
// that passes leaves a file, whose time is finer than a pod condition's.
func gated(name, gate string) corev1.Container {
	container := noderig.Container(name, "")
	script := fmt.Sprintf("cd /shared && test -e %[1]s && { test -e %[1]s.ready || touch %[1]s.ready; }", gate)
	container.ReadinessProbe = &corev1.Probe{
		ProbeHandler:  corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"sh", "-c", script}}},
		PeriodSeconds: 1, TimeoutSeconds: 30,
	}
	return container
}

func (e *edge) open(t testing.TB, gate string) {
	t.Helper()
	rig.Check(t, e.WriteShared(gate, ""))
}

// delayAfter waits for a container, and returns how long after a gate's
// container became Ready it started.
func (e *edge) delayAfter(t testing.TB, gate, pod, container string) time.Duration {
	t.Helper()
	started := e.running(t, pod, container).Started
	ready := rig.Must(os.Stat(filepath.Join(e.SharedDir, gate+".ready")))(t).ModTime()
	if started.Before(ready) {
		t.Fatalf("container %s of pod %s started at %s, before %s was Ready at %s", container, pod, started, gate, ready)
	}
	return started.Sub(ready)
}

func (c *cloud) awaitHeld(t testing.TB, pod, container, behind string) {
	t.Helper()
	c.awaitPod(t, pod, "holding "+container+" behind "+behind, func(pod *corev1.Pod) bool {
		waiting := statusOf(pod, container).State.Waiting
		return statusOf(pod, behind).State.Running != nil && waiting != nil && strings.Contains(waiting.Message, "waiting for container "+behind)
	})
}

func (f filtered) requireNotStarted(t *testing.T, pod string, containers ...string) {
	t.Helper()
	for _, c := range f.edge.containersOf(t, pod) {
		if slices.Contains(containers, c.Name) {
			t.Fatalf("container %s of pod %s did not wait", c.Name, pod)
		}
	}
}

func (f filtered) launchOrder(t *testing.T) {
	e := f.edge
	priority := func(c corev1.Container, value string) corev1.Container {
		return withEnv(c, "KRUISE_CONTAINER_PRIORITY", value)
	}
	// Both start db, cache and app in that order.
	pods := []*corev1.Pod{
		f.create(t, ordered(e.Pod(namespace, "ordered", gated("db", "ordered-db"), gated("cache", "ordered-cache"), noderig.Container("app", "")))),
		f.create(t, e.Pod(namespace, "priorities",
			priority(noderig.Container("app", ""), "-1"), gated("cache", "priorities-cache"), priority(gated("db", "priorities-db"), "10"))),
	}
	for _, pod := range pods {
		t.Run(pod.Name, func(t *testing.T) {
			f.awaitHeld(t, pod.Name, "cache", "db")
			f.requireNotStarted(t, pod.Name, "cache", "app")
			described := rig.Must(f.Kubectl(t.Context(), "describe", "pod", pod.Name))(t)
			if !strings.Contains(described, "CreateContainerConfigError") {
				t.Errorf("kubectl describe shows no held container:\n%s", described)
			}
			// kubectl takes the words from an Event, which may trail the status.
			awaitText(t, "waiting for container db", func() (string, error) { return f.Kubectl(t.Context(), "describe", "pod", pod.Name) })

			e.open(t, pod.Name+"-db")
			e.delayAfter(t, pod.Name+"-db", pod.Name, "cache")
			f.awaitHeld(t, pod.Name, "app", "cache")
			f.requireNotStarted(t, pod.Name, "app")

			e.open(t, pod.Name+"-cache")
			e.delayAfter(t, pod.Name+"-cache", pod.Name, "app")
			for _, status := range f.awaitPod(t, pod.Name, "Ready", podReady).Status.ContainerStatuses {
				if status.RestartCount > 0 {
					t.Errorf("a release restarted container %s", status.Name)
				}
			}
			f.requireSpecsKept(t, pod)
			f.deletePod(t, pod.Name)
		})
	}
}
