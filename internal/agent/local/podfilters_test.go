package local

import (
	"bytes"
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"edgeproxy.io/edgeproxy/internal/wire/settings"
	"edgeproxy.io/edgeproxy/internal/wire/watchonly"
)

func up(name, id string, ready bool) corev1.ContainerStatus {
	return corev1.ContainerStatus{Name: name, ContainerID: id, Ready: ready, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}
}

func ended(name, id string, code int32) corev1.ContainerStatus {
	return corev1.ContainerStatus{Name: name, ContainerID: id, State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: code}}}
}

func with(containers ...corev1.ContainerStatus) corev1.PodStatus {
	status := running(false, "10.0.0.1")
	status.ContainerStatuses = containers
	return status
}

func orderedPod(p *corev1.Pod) {
	p.Annotations = map[string]string{"apps.kruise.io/container-launch-priority": "Ordered"}
	p.Spec.Containers = []corev1.Container{{Name: "first"}, {Name: "second"}}
}

func jobPod(p *corev1.Pod) {
	p.Spec.RestartPolicy = corev1.RestartPolicyNever
	p.Spec.Containers = []corev1.Container{{Name: "work"}, {Name: "logs", Env: []corev1.EnvVar{{Name: "KRUISE_TERMINATE_SIDECAR_WHEN_JOB_EXIT", Value: "true"}}}}
}

func TestTheOrderHoldsAfterAReboot(t *testing.T) {
	n := newNode(t)
	n.SetSettings(settings.Settings{PodFilters: []string{settings.LaunchPriority}})
	stored := with(up("first", "1", true), up("second", "2", true))
	streamed := n.upstream("a", stored, orderedPod)
	expect := func(when string, held bool) {
		t.Helper()
		pod := decoded[corev1.Pod](t, n.ServePod(key("a"), streamed))
		if got := len(pod.Spec.Containers[1].Env) > 0; got != held {
			t.Errorf("%s, the second container is held: %t", when, got)
		}
		if !reflect.DeepEqual(pod.Status, stored) {
			t.Errorf("%s, kubelet is shown the status %+v", when, pod.Status)
		}
	}
	expect("at first", false)
	n.reboot()
	n.KubeletStarted()
	expect("before kubelet has spoken", true)
	n.kubelet("a", with(up("first", "3", false), ended("second", "2", 255)))
	expect("while the first starts", true)
	n.kubelet("a", with(up("first", "3", true), ended("second", "2", 255)))
	expect("once the first is ready", false)
	n.kubelet("a", with(up("first", "3", false), up("second", "4", true)))
	expect("when the first fails later", false)
}

func TestSidecarsStopWithoutTheCluster(t *testing.T) {
	n := newNode(t)
	n.SetSettings(settings.Settings{PodFilters: []string{settings.Sidecar}})
	streamed := n.upstream("a", with(up("work", "1", true), up("logs", "2", true)), jobPod)
	n.kubelet("a", with(ended("work", "1", 0), up("logs", "2", true)))
	for _, when := range []string{"when the work ends", "after a reboot during the stop"} {
		served := n.ServePod(key("a"), streamed)
		got, err := watchonly.Got(served)
		listed := decoded[corev1.Pod](t, watchonly.Listed(served))
		if err != nil || listed.Status.Phase != corev1.PodSucceeded || decoded[corev1.Pod](t, got).Status.Phase != corev1.PodRunning {
			t.Errorf("%s, the pod is %s (%v)", when, served, err)
		}
		n.reboot()
		n.kubelet("a", with(ended("work", "1", 0), ended("logs", "2", 255)))
	}
}

func TestFiltersThatTheProxyDoesNotRunStayOff(t *testing.T) {
	n := newNode(t)
	ordered := n.upstream("a", with(up("first", "1", true), up("second", "2", true)), orderedPod)
	job := n.upstream("b", with(up("work", "1", true), up("logs", "2", true)), jobPod)
	n.KubeletStarted()
	n.kubelet("a", with(up("first", "3", false), ended("second", "2", 255)))
	n.kubelet("b", with(ended("work", "1", 0), up("logs", "2", true)))
	for name, streamed := range map[string][]byte{"a": ordered, "b": job} {
		if served := n.ServePod(key(name), streamed); !bytes.Equal(served, streamed) {
			t.Errorf("%s became %s", name, served)
		}
	}
}
