package tables

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/rig"
)

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// createRandomPods covers the Status, Ready and Restarts columns, which depend
// on more combinations of container states than anyone would write out.
func createRandomPods(t *testing.T, cluster *rig.Cluster) {
	r := rand.New(rand.NewPCG(1, 1))
	pods := cluster.Client.CoreV1().Pods("default")
	for i := range 300 {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("random-", i)}}
		status := corev1.PodStatus{
			Phase: pick(r, corev1.PodPending, corev1.PodRunning, corev1.PodSucceeded, corev1.PodFailed),
			Conditions: []corev1.PodCondition{
				{Type: corev1.PodInitialized, Status: pick(r, corev1.ConditionTrue, corev1.ConditionFalse)},
				{Type: corev1.PodReady, Status: pick(r, corev1.ConditionTrue, corev1.ConditionFalse)},
			},
		}
		for n := range r.IntN(3) {
			name := fmt.Sprint("init-", n)
			pod.Spec.InitContainers = append(pod.Spec.InitContainers,
				corev1.Container{Name: name, Image: "image", RestartPolicy: pick(r, nil, new(corev1.ContainerRestartPolicyAlways))})
			status.InitContainerStatuses = append(status.InitContainerStatuses, randomStatus(r, name))
		}
		for n := range 1 + r.IntN(3) {
			name := fmt.Sprint("main-", n)
			pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: name, Image: "image"})
			status.ContainerStatuses = append(status.ContainerStatuses, randomStatus(r, name))
		}
		pod = rig.Must(pods.Create(t.Context(), pod, metav1.CreateOptions{}))(t)
		status.QOSClass = pod.Status.QOSClass
		pod.Status = status
		rig.Must(pods.UpdateStatus(t.Context(), pod, metav1.UpdateOptions{}))(t)
	}
}

func randomStatus(r *rand.Rand, name string) corev1.ContainerStatus {
	running := corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}
	completed := corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Reason: "Completed"}}
	failed := corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{
		ExitCode: 1, Reason: pick(r, "", "Error", "OOMKilled"), Signal: pick[int32](r, 0, 9),
		FinishedAt: metav1.Date(2015+r.IntN(8), time.January, 1, 0, 0, 0, 0, time.UTC),
	}}
	waiting := corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: pick(r, "", "PodInitializing", "CrashLoopBackOff")}}
	return corev1.ContainerStatus{
		Name:                 name,
		State:                pick(r, running, running, completed, completed, failed, waiting),
		LastTerminationState: pick(r, corev1.ContainerState{}, failed),
		Ready:                pick(r, true, true, false),
		Started:              pick(r, nil, new(true), new(false)),
		RestartCount:         r.Int32N(3),
	}
}
