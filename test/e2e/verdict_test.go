package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/rig"
)

// The test plays kubelet and the controllers. test/site has the real ones.
func TestVerdictSparesTheSilentNodesOwnSite(t *testing.T) {
	const (
		ready    = `{"type":"ContainersReady","status":"True"},{"type":"Ready","status":"True","reason":null}`
		silenced = `{"type":"ContainersReady","status":"True"},{"type":"Ready","status":"False","reason":null}`
		failing  = `{"type":"ContainersReady","status":"False"},{"type":"Ready","status":"False","reason":"ContainersNotReady"}`
	)
	s := newSite(t, topologyConfig)
	north := unique("north")
	here, peer, away := s.join(inGroup(north)), newNode(t, inGroup(north)), s.join(inGroup(unique("south")))
	pods := []*corev1.Pod{s.schedule("own", here.Node), s.schedule("peer", peer), s.schedule("far", away.Node)}
	addressOf := func(i int) string { return fmt.Sprintf("10.0.0.%d", i+1) }
	report := func(to *rig.Clients, i int, conditions string) reply {
		return s.patch(to, s.core("pods/"+pods[i].Name+"/status"), strategicPatch, fmt.Sprintf(
			`{"metadata":{"uid":%q},"status":{"phase":"Running","podIP":%q,"conditions":[%s]}}`, pods[i].UID, addressOf(i), conditions))
	}
	// publish gives each pod its conditions, and then endpoints to match.
	publish := func(conditions ...string) {
		slice := rig.EndpointSlice(s.namespace, "web", "web")
		var addresses, notReady []string
		for i, pod := range pods {
			report(cluster.Clients, i, conditions[i]).is(http.StatusOK)
			endpoint, isReady := rig.Endpoint(addressOf(i), pod.Spec.NodeName), conditions[i] == ready
			endpoint.TargetRef = &corev1.ObjectReference{Kind: "Pod", Namespace: s.namespace, Name: pod.Name, UID: pod.UID}
			endpoint.Conditions.Ready, endpoint.Conditions.Serving = &isReady, &isReady
			slice.Endpoints = append(slice.Endpoints, endpoint)
			address := fmt.Sprintf("{ip: %s, nodeName: %s, targetRef: {kind: Pod, name: %s, uid: %q}}", addressOf(i), pod.Spec.NodeName, pod.Name, pod.UID)
			if isReady {
				addresses = append(addresses, address)
			} else {
				notReady = append(notReady, address)
			}
		}
		rig.Check(t, cluster.ApplyObjects(t.Context(), slice))
		s.apply("apiVersion: v1\nkind: Endpoints\nmetadata: {namespace: NAMESPACE, name: web}\nsubsets: [{addresses: [%s], notReadyAddresses: [%s]}]",
			strings.Join(addresses, ", "), strings.Join(notReady, ", "))
	}
	setNodeReady := func(node, status, since string) {
		s.patch(cluster.Clients, "/api/v1/nodes/"+node+"/status", strategicPatch,
			fmt.Sprintf(`{"status":{"conditions":[{"type":"Ready","status":%q,"lastTransitionTime":"2020-01-01T%s:00Z"}]}}`, status, since)).is(http.StatusOK)
	}

	t.Log("a scoped Service, with the whole site silent")
	rig.Check(t, cluster.ApplyObjects(t.Context(), rig.ScopedService(s.namespace, "web")))
	publish(silenced, silenced, ready)
	s.awaitReadiness(here, "", "10.0.0.1", "10.0.0.2")
	s.awaitReadiness(away, "", "10.0.0.3")

	t.Log("only a pod changes")
	report(cluster.Clients, 1, failing).is(http.StatusOK)
	s.awaitReadiness(here, "", "10.0.0.1")
	publish(failing, silenced, ready)
	s.awaitReadiness(here, "", "10.0.0.2")

	t.Log("the Service is unscoped")
	s.patch(cluster.Clients, s.core("services/web"), mergePatch, `{"metadata":{"annotations":null}}`).is(http.StatusOK)
	s.awaitReadiness(here, "", "10.0.0.2", "10.0.0.3")
	s.awaitAddresses(away, "10.0.0.1", "10.0.0.2", "10.0.0.3")
	s.awaitReadiness(away, "", "10.0.0.3")

	t.Log("only Nodes change: the peer is silent alone, and then it is not")
	setNodeReady(here.Node, "True", "09:00")
	setNodeReady(peer, "Unknown", "10:00")
	s.awaitReadiness(here, "10.0.0.2", "10.0.0.3")
	setNodeReady(here.Node, "Unknown", "10:01")
	s.awaitReadiness(here, "", "10.0.0.2", "10.0.0.3")

	t.Log("the agent turns to the listed peer when its own pod fails without the link")
	publish(ready, silenced, failing)
	s.get(here.Clients, "/api/v1/pods?fieldSelector=spec.nodeName%3D"+here.Node).is(http.StatusOK)
	s.awaitReadiness(here, "10.0.0.2", "10.0.0.1")
	s.cut(here)
	report(here.Clients, 0, failing)
	s.awaitReadiness(here, "10.0.0.2", "10.0.0.2")
}

// awaitReadiness waits until a node's slice and Endpoints of the Service "web" both
// list these silenced addresses, and have these ready ones.
func (s *site) awaitReadiness(e *edge, silenced string, want ...string) {
	s.Helper()
	check := func(what string, meta metav1.ObjectMeta, ready []string) error {
		slices.Sort(ready)
		return differs("the ready and the silenced addresses of the "+what,
			[]any{ready, meta.Annotations["edgeproxy.io/silenced-endpoints"]}, []any{want, silenced})
	}
	rig.Eventually(s, func() error {
		list, err := e.Client.DiscoveryV1().EndpointSlices(s.namespace).List(s.Context(), metav1.ListOptions{})
		if err != nil || len(list.Items) != 1 {
			return fmt.Errorf("listing slices gave %v and the error %w", list, err)
		}
		slice := list.Items[0]
		slice.Endpoints = slices.DeleteFunc(slice.Endpoints, func(e discoveryv1.Endpoint) bool { return !*e.Conditions.Ready })
		return check("slice", slice.ObjectMeta, rig.Addresses(slice))
	})
	rig.Eventually(s, func() error {
		list, err := e.Client.CoreV1().Endpoints(s.namespace).List(s.Context(), metav1.ListOptions{})
		if err != nil || len(list.Items) != 1 {
			return fmt.Errorf("listing Endpoints gave %v and the error %w", list, err)
		}
		var ready []string
		for _, subset := range list.Items[0].Subsets {
			for _, address := range subset.Addresses {
				ready = append(ready, address.IP)
			}
		}
		return check("Endpoints", list.Items[0].ObjectMeta, ready)
	})
}
