package main

import (
	"context"
	"fmt"
	"io"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// podUpdateFactor makes up for how cheap a pod's update is beside the noise.
	podUpdateFactor = 5
	replicasPerApp  = 100
)

// newPods creates running pods. Each update flips the readiness of one.
func (s *site) newPods(ctx context.Context) (*workload, error) {
	client, count := s.client.CoreV1().Pods(namespace), s.updates*podUpdateFactor
	place := func(i int) placement { return placement{i, i / replicasPerApp, i % len(s.nodes), "default"} }
	if err := s.createPods(ctx, s.pods, place); err != nil {
		return nil, err
	}
	// Only the pods that will change are kept, evenly spaced among the rest. There
	// are enough for the four series, so that each update finds its pod cold.
	stored := make([]*corev1.Pod, min(4*(count+warmUps), s.pods))
	stride := s.pods / len(stored)
	err := s.each(ctx, "reading pods", len(stored), writers, func(ctx context.Context, i int) (err error) {
		stored[i], err = client.Get(ctx, place(i*stride).name(), metav1.GetOptions{})
		return err
	})
	turn := 0
	return &workload{name: "pods", resource: pods, count: count, idleApart: true, next: func() update {
		turn++
		i := turn % len(stored)
		flipReadiness(stored[i])
		return update{[]int{i * stride % len(s.nodes)}, func(ctx context.Context) (_ metav1.Object, err error) {
			stored[i], err = client.UpdateStatus(ctx, stored[i], metav1.UpdateOptions{FieldManager: "kubelet"})
			return stored[i], err
		}}
	}}, err
}

func (s *site) measurePods(ctx context.Context) error {
	if !s.runs("pods") {
		return nil
	}
	without, err := s.cacheHeap(ctx, "cache-without-pods")
	if err != nil {
		return err
	}
	w, err := s.newPods(ctx)
	if err != nil {
		return err
	}
	size, err := s.jsonSize(ctx, pods)
	if err != nil {
		return err
	}
	with, err := s.cacheHeap(ctx, "cache-with-pods")
	if err != nil {
		return err
	}
	s.state(fmt.Sprintf("Pods: JSON of %d pods, as the API server sends it", s.pods), asMemory, size, target{})
	s.state("Pods: live heap of the cache", asMemory, with-without, target{})
	s.state("Pods: live heap of the cache, over the JSON", asFactor, (with-without)/size, atMost(2, "2×", 1000))

	if err := s.calibrate(ctx, w); err != nil {
		return err
	}
	direct := unmeasured()
	if s.measuresDirect() {
		f := s.newDirectFleet(ctx, len(s.nodes))
		direct, err = s.playPods(ctx, f, w)
		f.close()
		if err != nil {
			return err
		}
	}
	var edge cost
	var heap float64
	if err := s.throughProxy(ctx, len(s.nodes), proxySetup{}, func(f *edgeFleet) (err error) {
		if edge, err = s.playPods(ctx, f, w); err != nil {
			return err
		}
		heap, err = liveHeap(ctx, f.proxy.Admin)
		return err
	}); err != nil {
		return err
	}
	s.state("Pods: the proxy's whole live heap, every node synced", asMemory, heap, target{})
	s.reportCost("Pods", w, edge, direct, costTargets{cpu: timesDirect(1, 1000)})
	s.growthWithNodes("Pods: CPU per update", edge.cpu, atMost(1.5, "1.5×", 10000))
	return nil
}

func (s *site) playPods(ctx context.Context, f fleet, w *workload) (cost, error) {
	if err := f.phase(ctx, "pods-sync", func() error { return f.watch(ctx, pods.alone) }); err != nil {
		return cost{}, err
	}
	return s.play(ctx, f, w)
}

// cacheHeap returns the live heap of a new proxy once one node has its pods,
// for which the proxy must cache them all.
func (s *site) cacheHeap(ctx context.Context, name string) (heap float64, err error) {
	err = s.throughProxy(ctx, 1, proxySetup{}, func(f *edgeFleet) (err error) {
		if err := f.phase(ctx, name, func() error { return f.watch(ctx, pods.alone) }); err != nil {
			return err
		}
		if err := pause(ctx, min(s.rest, time.Second)); err != nil {
			return err
		}
		heap, err = liveHeap(ctx, f.proxy.Admin)
		return err
	})
	return heap, err
}

// jsonSize returns the size of a list of a resource, with managedFields.
func (s *site) jsonSize(ctx context.Context, r resource) (float64, error) {
	list, err := s.client.CoreV1().RESTClient().Get().AbsPath(r.path("")).SetHeader("Accept", "application/json").Stream(ctx)
	if err != nil {
		return 0, err
	}
	defer func() { _ = list.Close() }()
	size, err := io.Copy(io.Discard, list)
	return float64(size), err
}
