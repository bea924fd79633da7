package table

import corev1 "k8s.io/api/core/v1"

// PodState is what kubectl's columns READY, STATUS and RESTARTS say.
type PodState struct {
	Ready, Containers, Restarts int
	Status                      string
}

// StateOfPod returns the values behind a pod's row.
func StateOfPod(pod *corev1.Pod) PodState {
	summary := summarise(pod)
	state := PodState{Ready: summary.ready, Containers: summary.total, Status: summary.status}
	for _, container := range summary.counted {
		state.Restarts += int(container.RestartCount)
	}
	return state
}
