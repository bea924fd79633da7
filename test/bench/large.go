package main

import (
	"context"
	"fmt"
	"slices"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/rig"
)

// largeLayout has, for each slice of the Service, a group of two nodes with
// endpoints and one without.
func largeLayout(endpoints int) layout {
	count := endpoints / flipEndpoints
	return layout{size: 4 * count, perGroup: 2, hostGroups: count}
}

// measureLarge flips endpoints of one large scoped Service, without and with the fallback.
func (s *site) measureLarge(ctx context.Context) error {
	if !s.runs("large") {
		return nil
	}
	client := s.client.CoreV1().Services(namespace)
	service, err := client.Create(ctx, rig.ScopedService(namespace, "large"), metav1.CreateOptions{})
	if err != nil {
		return err
	}
	stored := make([]*discoveryv1.EndpointSlice, s.hostGroups)
	err = s.each(ctx, "creating slices", len(stored), writers, func(ctx context.Context, i int) (err error) {
		stored[i], err = s.createSlice(ctx, fmt.Sprintf("large-%03d", i), service.Name, i, flipEndpoints)
		return err
	})
	if err != nil {
		return err
	}
	flip := s.flips(stored)
	w := &workload{name: "large", resource: endpointSlices, count: s.updates, next: flip}
	if err := s.calibrate(ctx, w); err != nil {
		return err
	}
	play := func(f fleet) (cost, error) {
		if err := f.watch(ctx, endpointSlices.alone); err != nil {
			return cost{}, err
		}
		return s.play(ctx, f, w)
	}
	throughProxy := func() (c cost, err error) {
		err = s.throughProxy(ctx, len(s.nodes), proxySetup{}, func(f *edgeFleet) (err error) {
			c, err = play(f)
			return err
		})
		return c, err
	}

	direct := unmeasured()
	if s.measuresDirect() {
		f := s.newDirectFleet(ctx, len(s.nodes))
		direct, err = play(f)
		f.close()
		if err != nil {
			return err
		}
	}
	without, err := throughProxy()
	if err != nil {
		return err
	}

	service.Annotations[fallbackAnnotation] = "cluster"
	if _, err := client.Update(ctx, service, metav1.UpdateOptions{}); err != nil {
		return err
	}
	unserved := span(s.hostGroups*s.perGroup, len(s.nodes))
	w.name, w.next = "large-fallback", func() update {
		u := flip()
		u.needers = slices.Concat(u.needers, unserved)
		return u
	}
	with, err := throughProxy()
	if err != nil {
		return err
	}

	s.compare("Large Service: nodes sent each flip", asCount, without.sent, direct.sent, target{})
	s.compare("Large Service: nodes sent each flip with the fallback", asCount, with.sent, direct.sent, target{})
	s.compare("Large Service: CPU per flip", asTime, without.cpu, direct.cpu, target{})
	s.compare("Large Service: CPU per flip with the fallback", asTime, with.cpu, direct.cpu, target{})
	s.state("Large Service: CPU with the fallback, over that without", asFactor, with.cpu/without.cpu, atMost(3, "3×", 200))
	return nil
}
