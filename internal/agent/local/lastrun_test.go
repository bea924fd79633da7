package local

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"edgeproxy.io/edgeproxy/internal/wire/settings"
)

func toStart(name, id string) corev1.ContainerStatus {
	return corev1.ContainerStatus{Name: name, ContainerID: id, State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{}}}
}

// afterSuccess adds an earlier run that ended with 0.
func afterSuccess(id string, status corev1.ContainerStatus) corev1.ContainerStatus {
	status.LastTerminationState.Terminated = &corev1.ContainerStateTerminated{ContainerID: id}
	return status
}

func TestAnEarlierRunCountsUnlessAShutdownEndedIt(t *testing.T) {
	n := newNode(t)
	n.SetSettings(settings.Settings{PodFilters: []string{settings.LaunchPriority}})
	streamed := n.upstream("a", with(up("first", "1", true), toStart("second", "")), orderedPod)
	expect := func(when string, held bool, statuses ...corev1.ContainerStatus) {
		t.Helper()
		n.kubelet("a", with(statuses...))
		pod := decoded[corev1.Pod](t, n.ServePod(key("a"), streamed))
		if got := len(pod.Spec.Containers[1].Env) > 0; got != held {
			t.Errorf("%s, the second container is held: %t", when, got)
		}
	}
	expect("while the first is not ready", true, up("first", "1", false), toStart("second", ""))
	expect("while the first waits to restart", false, afterSuccess("1", toStart("first", "1")), toStart("second", ""))
	expect("while the first runs again", false, afterSuccess("1", up("first", "2", false)), toStart("second", ""))
	expect("once both run", false, up("first", "2", true), up("second", "3", true))

	n.reboot()
	n.KubeletStarted()
	second := ended("second", "3", 0)
	expect("in the back-off after a reboot", true, afterSuccess("2", toStart("first", "2")), second)
	expect("when the first has been created", true, afterSuccess("2", toStart("first", "4")), second)
	expect("while the first starts", true, afterSuccess("2", up("first", "4", false)), second)
	expect("when the first has ended since the reboot", false, afterSuccess("4", toStart("first", "4")), second)
}
