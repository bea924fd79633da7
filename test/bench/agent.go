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
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"edgeproxy.io/edgeproxy/test/rig"
)

// agentInformer is one watch through a real agent.
type agentInformer struct {
	watch
	cache.SharedInformer
}

func (s *site) newAgentInformer(agent *rig.Agent, w watch) (agentInformer, error) {
	config := agent.Config
	if w.caller != kubelet {
		config = rest.AnonymousClientConfig(config)
		config.BearerToken = s.nodes[0].tokens[w.caller]
	}
	client, err := protobufClient(config)
	if err != nil {
		return agentInformer{}, err
	}
	api, example := client.CoreV1().RESTClient(), object(&corev1.Service{})
	if w.resource == endpointSlices {
		api, example = client.DiscoveryV1().RESTClient(), &discoveryv1.EndpointSlice{}
	}
	source := cache.NewFilteredListWatchFromClient(api, string(w.resource), "", func(o *metav1.ListOptions) {
		o.LabelSelector, o.FieldSelector = w.labels, w.fieldSelector()
	})
	return agentInformer{w, cache.NewSharedInformer(source, example, 0)}, nil
}

// measureAgent measures a real agent under kubelet's, kube-proxy's and CoreDNS's
// informers of count Services and their slices.
func (s *site) measureAgent(ctx context.Context, proxy *rig.Proxy, count int) error {
	s.logf("agent: starting it, and its informers")
	agent, err := proxy.StartAgent(ctx, rig.AgentOptions{Node: s.nodes[0].name})
	if err != nil {
		return err
	}
	defer agent.Kill()
	var informers []agentInformer
	for _, w := range serviceAndSliceWatches(0) {
		informer, err := s.newAgentInformer(agent, w)
		if err != nil {
			return err
		}
		informers = append(informers, informer)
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
	err = s.profile(ctx, agent.Admin, fmt.Sprintf("agent-%d", count), func() (err error) {
		for _, informer := range informers {
			running.Go(func() { informer.RunWithContext(ctx) })
		}
		for _, informer := range informers {
			if err := agent.Await(ctx, func() error { return s.verifyInformer(ctx, informer) }); err != nil {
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
	title := fmt.Sprintf("Agent with %d Services and their slices", count)
	s.state(title+": anonymous memory before the first sync", asMemory, atStart.anonymous, target{})
	s.state(title+": anonymous memory", asMemory, used.anonymous, target{})
	s.state(title+": peak of anonymous memory", asMemory, max(peak, used.anonymous), atMost(50<<20, "50 MiB", anyNodes).when(count == 1000))
	s.state(title+": peak RSS", asMemory, used.peakRSS, atMost(120<<20, "120 MiB", anyNodes).when(count == 10000))
	return nil
}

func (s *site) verifyInformer(ctx context.Context, informer agentInformer) error {
	if !informer.HasSynced() {
		return fmt.Errorf("the informer of %s has not synced", informer.resource)
	}
	truth, err := s.readTruth(ctx, informer.resource)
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
	return truth.check(s.nodes[0], informer.selection(), held)
}
