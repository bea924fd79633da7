package fault

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/fault/check"
	"edgeproxy.io/edgeproxy/test/rig"
)

// apps names the scoped Services that have pods on every node.
func apps() []string { return []string{"app-a", "app-b"} }

// workload is those pods, with their kubelets and the cluster's controllers.
type workload struct {
	*fleet
	kubelets []*kubelet

	mu sync.Mutex
	// stored has the cluster's copies by name. It is nil while their watch is broken.
	stored map[string]*corev1.Pod
}

// newWorkload creates the pods, all ready, with their Services and endpoints.
func (f *fleet) newWorkload(t *testing.T, agents []*rig.Agent) *workload {
	t.Helper()
	ctx, w := t.Context(), &workload{fleet: f}
	var pods []*corev1.Pod
	for _, agent := range agents {
		k := rig.Must(newKubelet(f.recorder, agent, len(w.kubelets)))(t)
		w.kubelets = append(w.kubelets, k)
		for _, p := range k.pods {
			rig.Check(t, f.put(ctx, check.Key{Resource: check.Pods, Name: p.name}, check.State{Exists: true, Node: agent.Node, App: p.app}))
			pod := rig.Must(f.cluster.Client.CoreV1().Pods(namespace).Get(ctx, p.name, metav1.GetOptions{}))(t)
			pods = append(pods, rig.Must(f.cluster.Client.CoreV1().Pods(namespace).UpdateStatus(ctx, p.onto(pod), metav1.UpdateOptions{}))(t))
		}
	}
	for _, app := range apps() {
		rig.Check(t, f.put(ctx, check.Key{Resource: check.Services, Name: app}, check.State{Exists: true, Scoped: true, App: app}))
	}
	rig.Check(t, w.writeEndpoints(ctx, pods))
	return w
}

// run keeps the pods changing. stop ends the changes, and returns once kubelets
// and controllers have nothing left to do. If they never get there, that is for
// the checkers to say.
func (w *workload) run(ctx context.Context, random *rand.Rand) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	changing, stopChanges := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { w.followPods(ctx) })
	// No status may change before the record has begun.
	_ = rig.Poll(ctx, func() error { return w.agreed(ctx) })

	lag := fork(random)
	running.Go(func() { w.controlEndpoints(ctx, lag) })
	running.Go(func() { w.controlNodes(changing) })
	for _, k := range w.kubelets {
		for _, p := range k.pods {
			random := fork(random)
			running.Go(func() { p.run(ctx, changing, random) })
		}
	}
	return func() {
		stopChanges()
		// Twice, since a write that was under way may spoil the first agreement.
		if rig.Poll(ctx, func() error { return w.agreed(ctx) }) == nil {
			pause(ctx, maxEndpointLag)
			_ = rig.Poll(ctx, func() error { return w.agreed(ctx) })
		}
		cancel()
		running.Wait()
	}
}

// agreed says why kubelets, the cluster's pods and their endpoints do not yet agree.
func (w *workload) agreed(ctx context.Context) error {
	pods := w.storedPods()
	if pods == nil {
		return errors.New("the cluster's pods are not known")
	}
	for _, k := range w.kubelets {
		for _, p := range k.pods {
			i := slices.IndexFunc(pods, func(pod *corev1.Pod) bool { return pod.Name == p.name })
			if i < 0 || !p.delivered(statusOf(pods[i])) {
				return fmt.Errorf("kubelet has more to say of %s", p.name)
			}
		}
	}
	if outdated, err := w.outdatedEndpoints(ctx, pods); err != nil || len(outdated) > 0 {
		return errors.Join(err, fmt.Errorf("%v are behind their pods", outdated))
	}
	return nil
}

func (w *workload) storedPods() []*corev1.Pod {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Collect(maps.Values(w.stored))
}

// followPods records each status that the API server stores, and the gaps in
// which it may have missed one.
func (w *workload) followPods(ctx context.Context) {
	client, options := w.cluster.Client.CoreV1().Pods(namespace), metav1.ListOptions{LabelSelector: appLabel}
	var heard time.Duration
	for ; ctx.Err() == nil; pause(ctx, 100*time.Millisecond) {
		list, err := client.List(ctx, options)
		if err != nil {
			continue
		}
		if heard != 0 {
			w.with(func(h *check.History) { h.Gaps = append(h.Gaps, check.Span{From: heard, To: w.now()}) })
		}
		heard = w.now()
		listed := make([]*corev1.Pod, len(list.Items))
		for i := range listed {
			listed[i] = &list.Items[i]
		}
		w.store(listed...)
		if watcher, err := client.Watch(ctx, metav1.ListOptions{LabelSelector: appLabel, ResourceVersion: list.ResourceVersion}); err == nil {
			for event := range watcher.ResultChan() {
				pod, ok := event.Object.(*corev1.Pod)
				if !ok {
					break
				}
				heard = w.now()
				w.store(pod)
			}
			watcher.Stop()
		}
		w.mu.Lock()
		w.stored = nil
		w.mu.Unlock()
	}
}

func (w *workload) store(pods ...*corev1.Pod) {
	w.with(func(h *check.History) {
		if h.Stored == nil {
			h.Stored = map[string][]check.Status{}
		}
		for _, pod := range pods {
			h.Stored[pod.Name] = append(h.Stored[pod.Name], statusOf(pod))
		}
	})
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stored == nil {
		w.stored = map[string]*corev1.Pod{}
	}
	for _, pod := range pods {
		w.stored[pod.Name] = pod
	}
}
