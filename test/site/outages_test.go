//go:build node

package site

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/noderig"
	"edgeproxy.io/edgeproxy/test/rig"
)

// outages: the cluster's verdict on a silent site never costs that site a request.
// Nor does a roll-out that begins while the site is offline.
func (s scenario) outages() {
	const (
		firstOutage  = 2 * time.Minute
		briefReturn  = 5 * time.Second
		secondOutage = 70 * time.Second // longer than the cluster takes for its verdict
		afterwards   = 10 * time.Second
	)
	ctx := s.Context()
	// When every node is silent, the cluster blames itself.
	bystander := s.world.NewSite(s, noderig.SiteOptions{Name: s.namespace + "-bystander"})
	site := s.newSite(noderig.SiteOptions{Nodes: 2})
	here, there := site.Nodes[0], site.Nodes[1]
	till := s.newDaemonSet("till", site, bystander)
	near, far := s.newService("near"), s.newService("far")
	// Each Service has one pod, of the same name.
	addresses := map[string]string{near.name: s.startWeb(here, near, near.name), far.name: s.startWeb(there, far, far.name)}
	client := s.startClient(here)
	for name, address := range addresses {
		s.awaitRules(here, name, address)
	}
	till.awaitServing(site, "v1")
	till.awaitServing(bystander, "v1")
	s.await("the name resolves", func() error { return far.resolve(ctx, client) })

	load := s.startLoad(map[string]func(context.Context) error{
		"the Service on the client's node": func(ctx context.Context) error { return near.call(ctx, client, near.name) },
		"the Service on the other node":    func(ctx context.Context) error { return far.call(ctx, client, far.name) },
		"the DaemonSet's Service":          func(ctx context.Context) error { return till.call(ctx, client) },
		"the look-up":                      func(ctx context.Context) error { return near.resolve(ctx, client) },
	})

	load.enter("the first outage")
	cut := time.Now()
	s.goOffline(site)
	for name := range addresses {
		s.awaitPod(name, false)
		s.awaitReadyAddresses(s.world.Clients, name)
	}
	s.pass(firstOutage - time.Since(cut))

	load.enter("the brief return")
	s.returnBriefly(site, briefReturn)

	load.enter("the second outage")
	cut = time.Now()
	s.awaitLinks(site, false)
	// The cluster marks pods only as their Node stops being Ready. A pod stays Ready
	// if kubelet reported on it in the brief return, and not on the Node.
	s.pass(secondOutage - time.Since(cut))
	for _, node := range site.Nodes {
		s.awaitUnreachable(node, true)
	}

	load.enter("the roll-out without the site")
	till.setVersion("v2")
	till.awaitServing(bystander, "v2")
	till.awaitLeftAlone(site, "v1")

	load.enter("the final return")
	s.goOnline(site)
	returned := time.Now()
	for _, node := range site.Nodes {
		s.awaitUnreachable(node, false)
	}
	for name, address := range addresses {
		pod := s.awaitPod(name, true)
		if pod.Status.PodIP != address || pod.Status.ContainerStatuses[0].RestartCount != 0 || pod.DeletionTimestamp != nil {
			s.Errorf("pod %s did not come through untouched at %s: %+v", name, address, pod)
		}
		s.awaitReadyAddresses(s.world.Clients, name, address)
	}
	s.awaitPod("client", true)

	load.enter("afterwards")
	back := time.Now()
	till.awaitServing(site, "v2")
	s.measured("from the site's return to the end of its roll-out", time.Since(returned), time.Minute)
	s.pass(afterwards - time.Since(back))
}

// returnBriefly gives each node its link for d. Agents try to connect up to
// 30 s apart, so d counts from when each has done so.
func (s scenario) returnBriefly(site *noderig.Site, d time.Duration) {
	s.Helper()
	rig.Check(s, site.Restore())
	var nodes errgroup.Group
	for _, node := range site.Nodes {
		nodes.Go(func() error {
			if err := node.AwaitLink(s.Context(), true); err != nil {
				return err
			}
			s.pass(d)
			return node.Cut()
		})
	}
	rig.Check(s, nodes.Wait())
}

// awaitUnreachable waits until the cluster has tainted a Node as unreachable, or has not.
func (s scenario) awaitUnreachable(node *noderig.SiteNode, want bool) {
	s.Helper()
	s.await(fmt.Sprintf("the cluster has %s with unreachable=%t", node.Name, want), func() error {
		object, err := s.world.Client.CoreV1().Nodes().Get(s.Context(), node.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		tainted := slices.ContainsFunc(object.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == corev1.TaintNodeUnreachable })
		if tainted != want {
			return fmt.Errorf("its taints are %v", object.Spec.Taints)
		}
		return nil
	})
}

// awaitReadyAddresses waits until a server's slices of a Service have exactly these ready endpoints.
func (s scenario) awaitReadyAddresses(server *rig.Clients, service string, want ...string) {
	s.Helper()
	want = slices.Sorted(slices.Values(want))
	s.await(fmt.Sprintf("%s has the ready endpoints %v for %s", server.Config.Host, want, service), func() error {
		if got := s.readyAddresses(server, service); !slices.Equal(got, want) {
			return fmt.Errorf("it has %v", got)
		}
		return nil
	})
}

// readyAddresses returns a Service's sorted ready endpoints, as the API server or an agent has them.
func (s scenario) readyAddresses(server *rig.Clients, service string) []string {
	s.Helper()
	options := metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + service}
	var addresses []string
	for _, slice := range rig.Must(server.Client.DiscoveryV1().EndpointSlices(s.namespace).List(s.Context(), options))(s).Items {
		for _, endpoint := range slice.Endpoints {
			if ready := endpoint.Conditions.Ready; ready == nil || *ready {
				addresses = append(addresses, endpoint.Addresses...)
			}
		}
	}
	slices.Sort(addresses)
	return addresses
}
