//go:build node

package node

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/noderig"
	"edgeproxy.io/edgeproxy/test/rig"
)

// BenchmarkRelease measures, for one new pod at a time, the delay from the first
// passing readiness probe of its first container to the start of its second, as
// containerd records that. The delay has two parts: until the agent serves the
// released pod, and kubelet's work from then on. Choose the number of pods with
// -benchtime 20x.
func BenchmarkRelease(b *testing.B) {
	c := newCloud(b, rig.ClusterOptions{}, "filters: [{type: strip}, {type: launch-priority}]")
	e := c.join(b, rig.AgentOptions{Node: "edge-1"}, noderig.KubeletOptions{})
	// kubelet syncs a pod about once a second, so a release that comes just after
	// the pod's start queues behind the syncs that the start caused.
	for _, warmUp := range []time.Duration{0, 5 * time.Second} {
		b.Run("warm-up="+warmUp.String(), func(b *testing.B) { measureReleases(b, c, e, warmUp) })
	}
}

func measureReleases(b *testing.B, c *cloud, e *edge, warmUp time.Duration) {
	var totals, releases, starts []time.Duration
	for b.Loop() {
		name := fmt.Sprintf("pod-%s-%d", warmUp, len(totals))
		c.create(b, ordered(e.Pod(namespace, name, gated("first", name), noderig.Container("second", ""))))
		c.awaitHeld(b, name, "second", "first")
		time.Sleep(warmUp)
		released := e.timeRelease(b, name)
		// Asking the runtime starts processes, which would slow down what is measured.
		c.awaitPod(b, name, "Ready", podReady)
		total, start := e.delayAfter(b, name, name, "second"), e.latest(b, name, "second").Started.Sub(released)
		totals, releases, starts = append(totals, total), append(releases, total-start), append(starts, start)
		c.deletePod(b, name)
		c.awaitGone(b, name)
	}
	b.ReportMetric(0, "ns/op")
	for name, delays := range map[string][]time.Duration{"total": totals, "release": releases, "start": starts} {
		slices.Sort(delays)
		b.ReportMetric(delays[0].Seconds(), name+"-min-s")
		b.ReportMetric((delays[(len(delays)-1)/2]+delays[len(delays)/2]).Seconds()/2, name+"-median-s")
		b.ReportMetric(delays[len(delays)-1].Seconds(), name+"-max-s")
	}
}

// timeRelease opens a pod's gate, and returns when a watch like kubelet's saw
// its second container released.
func (e *edge) timeRelease(b *testing.B, name string) time.Time {
	b.Helper()
	watch := rig.Must(e.agent.Client.CoreV1().Pods("").Watch(b.Context(), metav1.ListOptions{
		FieldSelector: "spec.nodeName=" + e.Name, TimeoutSeconds: new(int64(rig.Patience.Seconds())),
	}))(b)
	defer watch.Stop()
	e.open(b, name)
	for event := range watch.ResultChan() {
		if pod, ok := event.Object.(*corev1.Pod); ok && pod.Name == name && len(pod.Spec.Containers[1].Env) == 0 {
			return time.Now()
		}
	}
	b.Fatalf("pod %s was not released", name)
	return time.Time{}
}
