package main

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
)

// slowRules take long over one slice, once for each node, and change nothing. A rule that
// passed its time limit would hold the slice, so the work is split, and less in a small run.
func slowRules(slice string, nodes int) (rules []map[string]any) {
	const count = 4
	match := fmt.Sprintf("object.metadata.name == %q && node.name != '' && lists.range(%d).exists(a, lists.range(%[2]d).exists(b, a + b < 0))", slice, nodes*5/2)
	for i := range count {
		rules = append(rules, map[string]any{
			"type": "cel", "name": fmt.Sprint("slow-", i), "resources": []string{"endpointslices.discovery.k8s.io"},
			"match": match, "drop": true, "costLimit": 100_000_000,
		})
	}
	return rules
}

// waits are the seconds until a pod's change has reached its node and a scrape
// is answered, and until the slice's change before them has reached every node.
type waits struct{ pod, metrics, slice float64 }

// measureSlowRule times a pod's change and a scrape, alone and while a slow rule runs.
func (s *site) measureSlowRule(ctx context.Context) error {
	pod, slice := placement{account: "default"}, sliceName(serviceName(0))
	if err := s.createPods(ctx, 1, func(int) placement { return pod }); err != nil {
		return err
	}
	setup := proxySetup{Filters: slowRules(slice, s.sample())}
	return s.throughProxy(ctx, s.sample(), setup, func(f *edgeFleet) error {
		// Each node's first replica is of the slices, and its second of its pods.
		err := f.watch(ctx, func(node int) []watch {
			return append([]watch{{caller: coreDNS, resource: endpointSlices}}, pods.alone(node)...)
		})
		if err != nil {
			return err
		}
		var podDelays, metricsDelays, sliceWaits []float64
		err = f.phase(ctx, "slow-rule", func() error {
			for range s.rounds {
				var alone waits
				if err := f.timePodAndScrape(ctx, pod, &alone); err != nil {
					return err
				}
				beside, err := f.timeBesideSlice(ctx, pod, slice)
				if err != nil {
					return err
				}
				podDelays, metricsDelays = append(podDelays, beside.pod-alone.pod), append(metricsDelays, beside.metrics-alone.metrics)
				sliceWaits = append(sliceWaits, beside.slice)
			}
			return nil
		})
		if err != nil {
			return err
		}
		if err := awaitVerified(ctx, f, endpointSlices, pods); err != nil {
			return err
		}
		// The rule may keep every core busy, so some wait for a turn is left.
		none := atMost(0.1, "100 ms", anyNodes).when(s.sample() == sampleSize)
		s.state("Slow rule: until the slice's change has reached every node", asTime, percentile(sliceWaits, 50), target{})
		s.state("Slow rule: delay of a pod's change", asTime, max(0, percentile(podDelays, 50)), none)
		s.state("Slow rule: delay of /metrics", asTime, max(0, percentile(metricsDelays, 50)), none)
		return nil
	})
}

func (f *edgeFleet) timeBesideSlice(ctx context.Context, pod placement, slice string) (w waits, err error) {
	began := time.Now()
	written, err := f.touch(ctx, endpointSlices, slice)
	if err != nil {
		return w, err
	}
	if err := pause(ctx, 50*time.Millisecond); err != nil { // for the rule to start
		return w, err
	}
	if err := f.timePodAndScrape(ctx, pod, &w); err != nil {
		return w, err
	}
	for _, member := range f.members {
		at, err := member.replicas[0].awaitVersion(ctx, written.GetResourceVersion())
		if err != nil {
			return w, err
		}
		w.slice = max(w.slice, at.Sub(began).Seconds())
	}
	return w, nil
}

func (f *edgeFleet) timePodAndScrape(ctx context.Context, pod placement, w *waits) error {
	began := time.Now()
	var both errgroup.Group
	both.Go(func() error {
		_, err := f.proxy.Get(ctx, "/metrics")
		w.metrics = time.Since(began).Seconds()
		return err
	})
	both.Go(func() error {
		written, err := f.touch(ctx, pods, pod.name())
		if err != nil {
			return err
		}
		at, err := f.members[pod.node].replicas[1].awaitVersion(ctx, written.GetResourceVersion())
		w.pod = at.Sub(began).Seconds()
		return err
	})
	return both.Wait()
}
