package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	discoveryinformers "k8s.io/client-go/informers/discovery/v1"
	"k8s.io/client-go/tools/cache"

	"edgeproxy.io/edgeproxy/test/rig"
)

func TestStockClientsSeeOnlyTheirGroup(t *testing.T) {
	s := newSite(t, topologyConfig)
	group := unique("north")
	neighbour, outsider := newNode(t, inGroup(group)), newNode(t, inGroup(unique("south")))
	e := s.join(inGroup(group))
	s.grant(e.user(), rig.ReadRule("discovery.k8s.io", "endpointslices")) // kube-proxy's role has no get
	s.publish(e.Node, outsider, neighbour)
	// A proxy that starts now has all of it before its first answer.
	rig.Check(t, s.proxy.Restart(t.Context()))
	s.awaitMetric(e.Admin, 2, "edgeproxy_agent_connects_total")

	states := make(chan []string, 16)
	record := func(object any) { states <- rig.Addresses(*object.(*discoveryv1.EndpointSlice)) }
	informer := discoveryinformers.NewEndpointSliceInformer(e.Client, s.namespace, 0, nil)
	rig.Must(informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: record, UpdateFunc: func(_, object any) { record(object) }}))(t)
	var running sync.WaitGroup
	running.Go(func() { informer.RunWithContext(t.Context()) })
	t.Cleanup(running.Wait)
	expect := func(want ...string) {
		t.Helper()
		select {
		case got := <-states:
			s.same("the informer's addresses", got, want)
		case <-time.After(rig.Patience):
			t.Fatalf("the informer never got %v", want)
		}
	}
	expect("10.0.0.1", "10.0.0.3")

	for _, format := range [][]string{nil, {"-o", "wide"}, {"-o", "yaml"}, {"web"}} {
		out := rig.Must(e.Kubectl(t.Context(), slices.Concat([]string{"-n", s.namespace, "get", "endpointslices"}, format)...))(t)
		s.contains("kubectl's output", out, "10.0.0.3")
		s.lacks("kubectl's output", out, "10.0.0.2")
	}
	watcher := rig.NewProcess(t, rig.Must(e.KubectlProcess("-n", s.namespace, "get", "endpointslices", "-w"))(t))
	rig.Check(t, watcher.AwaitLog(t.Context(), "10.0.0.1,10.0.0.3"))
	s.publish(e.Node, outsider, outsider, neighbour)
	expect("10.0.0.1", "10.0.0.4")
	rig.Check(t, watcher.AwaitLog(t.Context(), "10.0.0.1,10.0.0.4"))
	s.lacks("the output of kubectl get -w", watcher.Log(), "10.0.0.2")
}

func TestChangesReachExactlyTheAffectedNodes(t *testing.T) {
	s := newSite(t, topologyConfig)
	north, south := unique("north"), unique("south")
	stayer, mover, host, far := s.join(inGroup(north)), s.join(inGroup(north)), s.join(inGroup(south)), s.join(inGroup(unique("west")))
	edges := []*edge{stayer, mover, host, far}
	s.publish(stayer.Node, mover.Node, host.Node, far.Node)

	// step makes a change, and takes for each node the last bytes of the addresses
	// that it should then see.
	var views [4]string
	step := func(change func(), want [4]string) {
		t.Helper()
		var before [4]float64
		for i, e := range edges {
			before[i] = s.sentObjects(e)
		}
		change()
		for i, e := range edges {
			var addresses []string
			for _, digit := range want[i] {
				addresses = append(addresses, "10.0.0."+string(digit))
			}
			s.awaitAddresses(e, addresses...)
		}
		for i, e := range edges {
			switch views[i] {
			case want[i]:
				s.same("objects sent to an unaffected node", s.sentObjects(e), before[i])
			case "":
				s.awaitAbove(s.proxy.Admin, 0, "edgeproxy_node_sent_objects_total", "node", e.Node)
			default:
				s.awaitMetric(s.proxy.Admin, before[i]+1, "edgeproxy_node_sent_objects_total", "node", e.Node)
			}
		}
		views = want
	}
	annotate := func(value string) func() {
		return func() {
			s.patch(cluster.Clients, s.core("services/web"), mergePatch, `{"metadata":{"annotations":{"apps.kubeedge.io/service-topology":`+value+`}}}`).is(http.StatusOK)
		}
	}
	step(func() {}, [4]string{"12", "12", "3", "4"})
	step(func() { rig.Check(t, cluster.LabelNode(t.Context(), mover.Node, rig.GroupLabel, south)) }, [4]string{"1", "23", "23", "4"})
	step(annotate("null"), [4]string{"1234", "1234", "1234", "1234"})
	step(annotate(`"range-nodegroup"`), [4]string{"1", "23", "23", "4"})
}

func TestChangeInOneGroupCostsOthersNothing(t *testing.T) {
	s := newSite(t, topologyConfig)
	north := unique("north")
	members, outsider := []*edge{s.join(inGroup(north))}, s.join(inGroup(unique("south")))
	s.publish(members[0].Node, outsider.Node)
	s.awaitAddresses(outsider, "10.0.0.2")

	const changes = 20
	serial := 0
	churn := func() (runs float64) {
		before := s.metric(s.proxy.Admin, "edgeproxy_filter_runs_total")
		for range changes {
			serial++
			address := fmt.Sprintf("10.1.0.%d", serial)
			rig.Check(t, cluster.ApplyObjects(t.Context(), rig.EndpointSlice(s.namespace, "web", "web",
				rig.Endpoint(address, members[0].Node), rig.Endpoint("10.0.0.2", outsider.Node))))
			for _, e := range members {
				s.awaitAddresses(e, address)
			}
		}
		return s.metric(s.proxy.Admin, "edgeproxy_filter_runs_total") - before
	}
	s.awaitAddresses(members[0], "10.0.0.1")
	began, down := time.Now(), outsider.link.Down()
	alone := churn()
	// An idle link still carries a pong every 15 s.
	const pong = 40
	if got, allowed := outsider.link.Down()-down, pong*int64(time.Since(began)/(15*time.Second)+1); got > allowed {
		t.Errorf("%d changes in another group put %d bytes on the link, want at most %d", changes, got, allowed)
	}

	for range 3 {
		e := s.join(inGroup(north))
		s.awaitAddresses(e, fmt.Sprintf("10.1.0.%d", serial))
		members = append(members, e)
	}
	// Runs are counted a moment after their result is sent, so one change may be missing.
	if together := churn(); alone < changes || together > alone+alone/(changes-1)+1 {
		t.Errorf("%d changes took %v filter runs with one node in the group, and %v with four", changes, alone, together)
	}
}
