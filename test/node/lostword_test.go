//go:build node

package node

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"edgeproxy.io/edgeproxy/internal/wire/agentstatus"
	"edgeproxy.io/edgeproxy/test/rig"
)

// lostWord kills the agent while its disk has a pod as ready, and the cluster has
// kubelet's later word that it is not. kubelet has no cause to say that again.
func (f filtered) lostWord(t *testing.T) {
	const name = "flapping"
	e, ctx := f.edge, t.Context()
	awaitOnNode := func(state string, holds func(agentstatus.Pod) bool) {
		t.Helper()
		await(t, "the agent's pod", state, func() (agentstatus.Report, error) { return e.agent.Status(ctx) }, func(report agentstatus.Report) bool {
			return slices.ContainsFunc(report.Pods, func(pod agentstatus.Pod) bool { return pod.Name == name && holds(pod) })
		})
	}
	notReady := func(pod agentstatus.Pod) bool { return !pod.Ready }
	f.create(t, e.Pod(namespace, name, gated("main", name)))
	defer f.deletePod(t, name)
	f.awaitPod(t, name, "Running", func(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning })

	e.link.Cut()
	defer e.link.Restore()
	e.open(t, name)
	awaitOnNode("ready", func(pod agentstatus.Pod) bool { return pod.Ready })
	rig.Check(t, e.agent.Stop(ctx))
	disk := rig.NewDisk(e.agent.DataDir)
	e.agent.Disk = disk
	rig.Check(t, e.agent.Restart(ctx))
	e.agent.Disk = nil

	disk.Hang()
	rig.Check(t, os.Remove(filepath.Join(e.SharedDir, name)))
	awaitOnNode("unready", notReady)
	before := f.awaitPod(t, name, "not Ready", func(pod *corev1.Pod) bool { return !podReady(pod) })
	e.link.Restore()
	f.awaitPod(t, name, "reported", func(pod *corev1.Pod) bool { return pod.ResourceVersion != before.ResourceVersion })

	rig.Check(t, e.agent.Restart(ctx))
	awaitOnNode("unready after the kill", notReady)
}
