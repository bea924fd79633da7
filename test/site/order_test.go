//go:build node

package site

import (
	"fmt"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/noderig"
	"edgeproxy.io/edgeproxy/test/rig"
)

// ordered: launch-priority's order holds after a reboot without the link.
func (s scenario) ordered() {
	// kubelet starts a container that it does not hold back in far less time than these take.
	const failedProbes = 10
	ctx := s.Context()
	site, node := s.newNode(rig.AgentOptions{})
	s.setHealthy(node, "first", true)
	pod := node.Pod(s.namespace, "ordered", webContainer("first"), noderig.Container("second", ""))
	pod.Annotations = map[string]string{"apps.kruise.io/container-launch-priority": "Ordered"}
	s.create(pod)
	s.awaitPod(pod.Name, true)

	s.goOffline(site)
	rig.Check(s, node.PowerOff())
	s.setHealthy(node, "first", false)
	booted := time.Now()
	rig.Check(s, node.PowerOn(ctx))
	first := s.awaitRun(node, pod.Name, "first", booted)
	s.await("the first container fails its probe for a while", func() error {
		log, err := first.Log()
		if failed := strings.Count(log, "response:404"); err == nil && failed < failedProbes {
			return fmt.Errorf("it has failed %d times", failed)
		}
		return err
	})
	s.setHealthy(node, "first", true)
	ready := s.awaitProbe(node, s.namespace, pod.Name, true, booted)

	s.awaitRun(node, pod.Name, "second", booted)
	// Any run counts, also one that has been stopped again.
	for _, c := range rig.Must(node.Containers())(s) {
		if c.Name != "second" || c.Started.Before(booted) {
			continue
		}
		if c.Started.Before(ready) {
			s.Fatalf("the second container started %.1f s before the first was Ready", ready.Sub(c.Started).Seconds())
		}
		s.Logf("MEASURED from the first container being Ready until the second starts: %.1f s", c.Started.Sub(ready).Seconds())
	}
	rig.Check(s, node.AwaitLink(ctx, false))
}

// sidecar: a Job's sidecar is stopped without the link, and the Job completes when that returns.
func (s scenario) sidecar() {
	ctx := s.Context()
	site, node := s.newNode(rig.AgentOptions{})
	sidecar := noderig.Container("sidecar", "")
	sidecar.Env = []corev1.EnvVar{{Name: "KRUISE_TERMINATE_SIDECAR_WHEN_JOB_EXIT", Value: "true"}}
	job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: "job"}}
	job.Spec.Template.Spec = node.Pod(s.namespace, "", noderig.Container("main", "until test -e /shared/finish; do sleep 1; done"), sidecar).Spec
	job.Spec.Template.Spec.RestartPolicy = corev1.RestartPolicyNever
	jobs := s.world.Client.BatchV1().Jobs(s.namespace)
	rig.Must(jobs.Create(ctx, job, metav1.CreateOptions{}))(s)
	var pod string
	s.await("the Job has its pod", func() error {
		pods, err := s.world.Client.CoreV1().Pods(s.namespace).List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		if len(pods.Items) != 1 {
			return fmt.Errorf("it has %d", len(pods.Items))
		}
		pod = pods.Items[0].Name
		return nil
	})
	s.awaitPod(pod, true)

	s.goOffline(site)
	s.awaitRun(node, pod, "sidecar", time.Time{})
	rig.Check(s, node.WriteShared("finish", ""))
	main := s.awaitExit(node, pod, "main")
	stopped := s.awaitExit(node, pod, "sidecar")
	s.Logf("MEASURED from the main container's end until the sidecar's: %.1f s", stopped.Finished.Sub(main.Finished).Seconds())
	if stopped.ExitCode != 143 {
		s.Errorf("the sidecar exited with %d, so it did not get SIGTERM", stopped.ExitCode)
	}
	rig.Check(s, node.AwaitLink(ctx, false))

	s.goOnline(site)
	s.await("the Job completes with one pod", func() error {
		got, err := jobs.Get(ctx, job.Name, metav1.GetOptions{})
		if err == nil && (got.Status.CompletionTime == nil || got.Status.Succeeded != 1 || got.Status.Failed != 0) {
			return fmt.Errorf("its status is %+v", got.Status)
		}
		return err
	})
}

func (s scenario) awaitExit(node *noderig.SiteNode, pod, container string) (c noderig.ContainerState) {
	s.Helper()
	s.await(fmt.Sprintf("container %s of pod %s ends", container, pod), func() (err error) {
		c, err = node.Latest(s.namespace, pod, container)
		if err == nil && c.Finished.IsZero() {
			return fmt.Errorf("it has run since %s", c.Started.Format(time.TimeOnly))
		}
		return err
	})
	return c
}
