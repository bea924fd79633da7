package agent

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"edgeproxy.io/edgeproxy/internal/agent/local"
	"edgeproxy.io/edgeproxy/internal/wire/agentstatus"
)

func TestFailedAttemptsDoNotRestartAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		history := newLinkHistory()
		history.changed(nil)
		time.Sleep(time.Hour)
		history.changed(errors.New("reset"))
		broke := time.Now()
		time.Sleep(time.Hour)
		history.changed(errors.New("refused"))
		if got := history.status(); got.Connected || !got.Since.Equal(broke) || got.Error != "refused" {
			t.Errorf("got %+v, want a link that is down since %s", got, broke)
		}
	})
}

func TestPodStatus(t *testing.T) {
	running := []corev1.ContainerStatus{{
		Name: "a", Ready: true, Started: new(true), RestartCount: 1, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}},
	}}
	sidecar := []corev1.Container{{Name: "a", RestartPolicy: new(corev1.ContainerRestartPolicyAlways)}}
	status := corev1.PodStatus{Phase: corev1.PodRunning, PodIP: "10.0.0.1", InitContainerStatuses: running, ContainerStatuses: running}
	for name, c := range map[string]struct {
		state local.PodState
		want  agentstatus.Pod
	}{
		"running":     {local.PodState{Ready: true}, agentstatus.Pod{Ready: true, ReadyContainers: 2, Status: "Running", Address: "10.0.0.1"}},
		"terminating": {local.PodState{Terminating: true}, agentstatus.Pod{ReadyContainers: 2, Status: "Terminating", Address: "10.0.0.1"}},
		"rebooted":    {local.PodState{Rebooted: true, Unreported: true}, agentstatus.Pod{Status: "Unknown", Unreported: true}},
	} {
		c.state.Status, c.state.Containers = status, 1
		c.want.Containers, c.want.Restarts = 2, 2
		if got := podStatus(c.state, sidecar); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}
