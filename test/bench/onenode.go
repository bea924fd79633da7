package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"edgeproxy.io/edgeproxy/test/rig"
)

// agentEndpoints is the size of each slice. The Services are unscoped, so the
// node holds all of it.
const agentEndpoints = 10

// measureOneNode measures what does not depend on the number of nodes.
func (s *site) measureOneNode(ctx context.Context) error {
	proxy, err := s.startProxy(ctx)
	if err != nil {
		return err
	}
	created := 0
	for _, total := range []int{s.agentServices / 20, s.agentServices} {
		err := s.each(ctx, "creating Services", total-created, writers, func(ctx context.Context, i int) error {
			_, err := s.createService(ctx, rig.Service(namespace, fmt.Sprintf("service-%04d", created+i)), created+i, agentEndpoints)
			return err
		})
		if err != nil {
			return err
		}
		created = total
		if s.runs("reconnect") {
			if err := s.measureReconnect(ctx, proxy, total); err != nil {
				return fmt.Errorf("reconnect: %w", err)
			}
		}
	}
	if !s.runs("agent") {
		return nil
	}
	return s.measureAgent(ctx, proxy)
}

func (s *site) measureReconnect(ctx context.Context, proxy *rig.Proxy, count int) error {
	f := s.newEdgeFleet(ctx, proxy, 1)
	defer f.close()
	for _, r := range []resource{services, endpointSlices} {
		// The proxy may still be catching up with the writes.
		if err := f.watch(ctx, r); err != nil {
			return err
		}
		if err := proxy.Await(ctx, func() error { return f.verify(ctx, r) }); err != nil {
			return err
		}
	}
	before, err := f.settled(ctx)
	if err != nil {
		return err
	}
	if _, err := f.resync(ctx, f.drop); err != nil {
		return err
	}
	after, err := f.settled(ctx)
	if err != nil {
		return err
	}
	upgraded := f.upgraded.Load()
	if upgraded <= before {
		return errors.New("the end of the handshakes was not seen")
	}
	title := fmt.Sprintf("Reconnect with %d Services and their slices", count)
	s.state(title+": bytes after the handshakes", asBytes, float64(after-upgraded), atMost(1024, "1 KiB", 1))
	s.state(title+": bytes of the handshakes", asBytes, float64(upgraded-before), target{})
	return errors.Join(f.verify(ctx, services), f.verify(ctx, endpointSlices))
}

func (s *site) measureAgent(ctx context.Context, proxy *rig.Proxy) error {
	s.logf("agent: starting it, and two informers")
	agent, err := proxy.StartAgent(ctx, rig.AgentOptions{Node: s.nodes[0].name})
	if err != nil {
		return err
	}
	defer agent.Kill()
	client, err := protobufClient(agent.Config)
	if err != nil {
		return err
	}
	inform := func(api cache.Getter, r resource, example object) cache.SharedInformer {
		return cache.NewSharedInformer(cache.NewFilteredListWatchFromClient(api, string(r), "", func(*metav1.ListOptions) {}), example, 0)
	}
	informers := map[resource]cache.SharedInformer{
		services:       inform(client.CoreV1().RESTClient(), services, &corev1.Service{}),
		endpointSlices: inform(client.DiscoveryV1().RESTClient(), endpointSlices, &discoveryv1.EndpointSlice{}),
	}
	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()

	atStart, err := readMemory(agent.Process)
	if err != nil {
		return err
	}
	var peak float64
	var peakErr error
	running.Go(func() { peak, peakErr = peakAnonymous(ctx, agent.Process) })

	var used memory
	err = s.profile(ctx, agent.Admin, "agent", func() (err error) {
		for _, informer := range informers {
			running.Go(func() { informer.RunWithContext(ctx) })
		}
		for r, informer := range informers {
			if err := agent.Await(ctx, func() error { return s.verifyInformer(ctx, r, informer) }); err != nil {
				return err
			}
		}
		if err := pause(ctx, s.rest); err != nil {
			return err
		}
		used, err = readMemory(agent.Process)
		return err
	})
	stop()
	running.Wait()
	if err := errors.Join(err, peakErr); err != nil {
		return err
	}
	title, goal := fmt.Sprintf("Agent with %d Services and their slices of %d endpoints", s.agentServices, agentEndpoints), target{}
	if s.agentServices == 1000 {
		goal = atMost(50<<20, "50 MiB", 1)
	}
	s.state("Agent before its first sync: anonymous memory", asMemory, atStart.anonymous, target{})
	s.state(title+": anonymous memory", asMemory, used.anonymous, target{})
	s.state(title+": peak of anonymous memory", asMemory, max(peak, used.anonymous), goal)
	return nil
}

func (s *site) verifyInformer(ctx context.Context, r resource, informer cache.SharedInformer) error {
	if !informer.HasSynced() {
		return fmt.Errorf("the informer of %s has not synced", r)
	}
	truth, err := s.readTruth(ctx, r)
	if err != nil {
		return err
	}
	held := map[types.NamespacedName][]byte{}
	for _, item := range informer.GetStore().List() {
		o := item.(object)
		if held[types.NamespacedName{Namespace: o.GetNamespace(), Name: o.GetName()}], err = json.Marshal(o); err != nil {
			return err
		}
	}
	return truth.check(s.nodes[0], held)
}
