//go:build node

package node

import (
	"slices"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/noderig"
	"edgeproxy.io/edgeproxy/test/rig"
)

const (
	complete, failed = batchv1.JobComplete, batchv1.JobFailed

	// gracePeriod is that of every Job's pod.
	gracePeriod = 10 * time.Second
)

func sidecar(script string) corev1.Container {
	return withEnv(noderig.Container("sidecar", script), "KRUISE_TERMINATE_SIDECAR_WHEN_JOB_EXIT", "true")
}

// startJob returns the pod that the Job controller makes.
func (f filtered) startJob(t *testing.T, e *edge, name string, policy corev1.RestartPolicy, containers ...corev1.Container) *corev1.Pod {
	t.Helper()
	job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: name}}
	spec := &job.Spec.Template.Spec
	*spec = e.Pod(namespace, name, containers...).Spec
	spec.RestartPolicy, spec.TerminationGracePeriodSeconds = policy, new(int64(gracePeriod.Seconds()))
	if policy == corev1.RestartPolicyNever {
		job.Spec.BackoffLimit = new(int32(0))
	}
	rig.Must(f.Client.BatchV1().Jobs(namespace).Create(t.Context(), job, metav1.CreateOptions{}))(t)
	pods := await(t, "the pod of Job "+name, "there", func() (*corev1.PodList, error) {
		return f.Client.CoreV1().Pods(namespace).List(t.Context(), metav1.ListOptions{LabelSelector: batchv1.JobNameLabel + "=" + name})
	}, func(pods *corev1.PodList) bool { return len(pods.Items) > 0 })
	return &pods.Items[0]
}

// awaitJob waits for a Job to end, and fails unless it ends as wanted.
func (f filtered) awaitJob(t *testing.T, name string, want batchv1.JobConditionType) {
	t.Helper()
	has := func(job *batchv1.Job, kind batchv1.JobConditionType) bool {
		return slices.ContainsFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool { return c.Type == kind && c.Status == corev1.ConditionTrue })
	}
	job := await(t, "Job "+name, "finished", func() (*batchv1.Job, error) {
		return f.Client.BatchV1().Jobs(namespace).Get(t.Context(), name, metav1.GetOptions{})
	}, func(job *batchv1.Job) bool { return has(job, complete) || has(job, failed) })
	if !has(job, want) || job.Status.Succeeded+job.Status.Failed != 1 {
		t.Fatalf("Job %s is not %s after one pod: %+v", name, want, job.Status)
	}
}

func (f filtered) jobs(t *testing.T) {
	const never, onFailure = corev1.RestartPolicyNever, corev1.RestartPolicyOnFailure
	cases := []struct {
		name         string
		policy       corev1.RestartPolicy
		main, onTerm string // scripts
		want         batchv1.JobConditionType
		sidecarExit  int32
		sidecarLasts time.Duration // at least, after the main
	}{
		{"never", never, "exit 0", "exit 143", complete, 143, 0},
		{"on-failure", onFailure, "exit 0", "exit 143", complete, 143, 0},
		{"retried", onFailure, "test -e /shared/tried || { touch /shared/tried; exit 1; }", "exit 143", complete, 143, 0},
		{"main-fails", never, "exit 1", "exit 143", failed, 143, 0},
		{"slow-sidecar", never, "exit 0", "sleep 3; exit 7", complete, 7, 3 * time.Second},
		{"deaf-sidecar", never, "exit 0", ":", complete, 137, gracePeriod},
	}
	pods := map[string]*corev1.Pod{}
	for _, c := range cases {
		// The main waits until the sidecar can take a signal.
		trapped := "/shared/" + c.name + ".trapped"
		pods[c.name] = f.startJob(t, f.edge, c.name, c.policy,
			noderig.Container("main", "until test -e "+trapped+"; do sleep 1; done; "+c.main),
			sidecar("trap '"+c.onTerm+"' TERM; touch "+trapped+"; while :; do sleep 3600 & wait; done"))
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			f.awaitJob(t, c.name, c.want)
			pod := f.awaitPod(t, pods[c.name].Name, "past its sidecar", func(pod *corev1.Pod) bool { return statusOf(pod, "sidecar").State.Terminated != nil })
			if status := statusOf(pod, "sidecar"); status.State.Terminated.ExitCode != c.sidecarExit || status.RestartCount > 0 {
				t.Errorf("the sidecar should run once and exit with %d: %+v", c.sidecarExit, status)
			}
			if lasted := f.edge.latest(t, pod.Name, "sidecar").Finished.Sub(f.edge.latest(t, pod.Name, "main").Finished); lasted < c.sidecarLasts {
				t.Errorf("the sidecar ended %s after the main, want at least %s", lasted, c.sidecarLasts)
			}
			f.requireSpecsKept(t, pods[c.name])
		})
	}
}

func (f filtered) virtualNode(t *testing.T) {
	e := f.virtual
	pod := f.startJob(t, e, "virtual", corev1.RestartPolicyNever,
		noderig.Container("main", "until test -e /shared/finish; do sleep 1; done"),
		withEnv(noderig.Container("sidecar", ""), "KRUISE_TERMINATE_SIDECAR_WHEN_JOB_EXIT_WITH_IMAGE", noderig.ExitImage))
	f.awaitPod(t, pod.Name, "Ready", podReady)
	if image := e.running(t, pod.Name, "sidecar").Image; image != noderig.Image {
		t.Fatalf("while the main runs, the sidecar has the image %s", image)
	}
	e.open(t, "finish")
	f.awaitJob(t, "virtual", complete)
	if last := e.latest(t, pod.Name, "sidecar"); last.Image != noderig.ExitImage || last.Finished.IsZero() || last.ExitCode != 0 {
		t.Errorf("the sidecar's last run is %+v", last)
	}
	f.requireSpecsKept(t, pod)
}
