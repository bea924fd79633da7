//go:build node

package site

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/internal/wire/agentstatus"
	"edgeproxy.io/edgeproxy/test/noderig"
	"edgeproxy.io/edgeproxy/test/rig"
)

// failingProbe: without the link, a pod's traffic follows its readiness probe.
func (s scenario) failingProbe() {
	const aim = 3 * time.Second
	ctx := s.Context()
	site, node := s.newNode(rig.AgentOptions{})
	web := s.newService("web")
	steady, flaky := s.startWeb(node, web, "steady"), s.startWeb(node, web, "flaky")
	client := s.startClient(node)
	s.awaitRules(node, web.name, steady, flaky)
	// Offline, the agent answers a list only if it has been made before.
	s.awaitReadyAddresses(node.Agent.Clients, web.name, steady, flaky)

	fail := func(when string) {
		s.Helper()
		noticed := s.turn(node, "flaky", false)
		s.measured(when+", from the failed probe until the pod has left the rules", s.awaitRules(node, web.name, steady).Sub(noticed), aim)
		s.requireOnly(web, client, "steady")
	}
	heal := func(when string) {
		s.Helper()
		noticed := s.turn(node, "flaky", true)
		s.measured(when+", from the passed probe until the pod is in the rules", s.awaitRules(node, web.name, steady, flaky).Sub(noticed), aim)
		s.await("the pod gets traffic again", func() error { return web.call(ctx, client, "flaky") })
	}

	// Until the agent gives the link up, kubelet's requests get no answer.
	rig.Check(s, site.Cut())
	fail("just after the cut")
	heal("next")

	s.awaitLinks(site, false)
	fail("offline")
	heal("offline")

	fail("offline again")
	rig.Check(s, node.Agent.Stop(ctx))
	rig.Check(s, node.Agent.Restart(ctx))
	s.Log("the agent has restarted, and must not serve the cluster's copy even once")
	if got := s.readyAddresses(node.Agent.Clients, web.name); !slices.Equal(got, []string{steady}) {
		s.Errorf("its first answer has the ready endpoints %v, want %s alone", got, steady)
	}
	// A kube-proxy that starts with no rules shows what the agent serves, not what it had before.
	node.KubeProxy.Kill()
	rig.Must(node.Run("iptables -t nat -F"))(s)
	rig.Check(s, node.KubeProxy.Start())
	s.awaitRules(node, web.name, steady)
	s.requireOnly(web, client, "steady")
	heal("after the agent's restart")
	rig.Check(s, node.AwaitLink(ctx, false))
}

// requireOnly fails unless one pod gets all of a Service's traffic. If it had to
// share with another, the chance of passing would be one in a million.
func (s scenario) requireOnly(v service, from noderig.Network, pod string) {
	s.Helper()
	for range 20 {
		rig.Check(s, v.call(s.Context(), from, pod))
	}
}

// events: what kubelet reports during an outage reaches the cluster afterwards.
// Until then `edgeproxy status` has it.
func (s scenario) events() {
	site, node := s.newNode(rig.AgentOptions{})
	s.startWeb(node, s.newService("web"), "web")
	s.create(node.Pod(s.namespace, "crasher", noderig.Container("main", "until [ -e /shared/crash ]; do sleep 1; done; exit 1")))
	s.awaitPod("crasher", true)

	// The pod is healthy again before the link returns, so kubelet will not repeat itself.
	s.goOffline(site)
	failed := s.turn(node, "web", false)
	healed := s.turn(node, "web", true)
	s.crashOffline(node, "crasher")
	s.goOnline(site)
	returned := time.Now()

	var found corev1.Event
	arrived := s.await("the cluster has the Event of the failed probe", func() error {
		events, err := s.world.Client.CoreV1().Events(s.namespace).List(s.Context(), metav1.ListOptions{FieldSelector: "involvedObject.name=web"})
		if err != nil {
			return err
		}
		var others []string
		for _, event := range events.Items {
			// A probe at the pod's start may have been refused, which has another message.
			if event.Reason == "Unhealthy" && strings.Contains(event.Message, "statuscode: 404") {
				found = event
				return nil
			}
			others = append(others, event.Reason+": "+event.Message)
		}
		return fmt.Errorf("it has only %q", others)
	})
	s.Logf("MEASURED from the link's return until the Event is in the cluster: %.1f s", arrived.Sub(returned).Seconds())
	// kubelet makes the Event before it logs its verdict, and rounds its time down.
	if at := found.FirstTimestamp.Time; at.Before(failed.Add(-10*time.Second)) || at.After(healed) || found.Source.Host != node.Name {
		s.Errorf("the Event should be from %s, between %s and %s: %+v", node.Name, failed, healed, found)
	}
}

// crashOffline makes a pod crash at each start, and waits until `edgeproxy status` says so.
func (s scenario) crashOffline(node *noderig.SiteNode, name string) {
	s.Helper()
	rig.Check(s, node.WriteShared("crash", ""))
	s.await("edgeproxy status shows the crash", func() error {
		report, err := node.Agent.Status(s.Context())
		if err != nil {
			return err
		}
		crashed := slices.ContainsFunc(report.Pods, func(pod agentstatus.Pod) bool {
			failed := pod.Status == "Error" || pod.Status == "CrashLoopBackOff"
			return pod.Name == name && failed && pod.ReadyContainers == 0 && pod.Restarts > 0 && pod.Unreported
		})
		if !crashed || report.Link.Connected || report.Link.Error == "" || report.Store.QueuedEvents == 0 {
			return fmt.Errorf("it reports %+v", report)
		}
		return nil
	})
}
