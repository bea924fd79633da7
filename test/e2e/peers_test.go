package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/internal/wire/roster"
	"edgeproxy.io/edgeproxy/test/fault/check"
	"edgeproxy.io/edgeproxy/test/rig"
)

// shop is a group of nodes with --site-listen. Each has one ready pod of the Service
// "web", which has the node's name and the address 10.0.N.1.
type shop struct {
	*site
	group     string
	nodes     []*edge
	endpoints []discoveryv1.Endpoint
}

func newShop(t *testing.T) *shop {
	return &shop{site: newSite(t, topologyConfig), group: unique("shop")}
}

func (s *shop) add(proxy *rig.Proxy) *edge {
	s.Helper()
	e := (&site{s.T, s.namespace, proxy}).join(inGroup(s.group), "--site-listen", rig.Must(rig.FreeAddr())(s))
	pod, endpoint := s.schedule(e.Node, e.Node), rig.Endpoint(fmt.Sprintf("10.0.%d.1", len(s.nodes)), e.Node)
	endpoint.TargetRef = &corev1.ObjectReference{Kind: "Pod", Namespace: s.namespace, Name: pod.Name, UID: pod.UID}
	s.patch(cluster.Clients, s.core("pods/"+pod.Name+"/status"), mergePatch, statusPatch(corev1.ConditionTrue, endpoint.Addresses[0])).is(http.StatusOK)
	s.nodes, s.endpoints = append(s.nodes, e), append(s.endpoints, endpoint)
	rig.Check(s, cluster.ApplyObjects(s.Context(), rig.Service(s.namespace, "web"), rig.EndpointSlice(s.namespace, "web", "web", s.endpoints...)))
	s.await(e.Clients, ownPods(e.Node), http.StatusOK, endpoint.Addresses[0])
	for _, node := range s.nodes {
		s.await(node.Clients, s.grouped("discovery.k8s.io/v1", "endpointslices"), http.StatusOK, endpoint.Addresses[0])
	}
	return e
}

// awaitPeers waits until a node's peers, in the order in which they were added, are in these states.
func (s *shop) awaitPeers(e *edge, states ...string) {
	s.Helper()
	rig.Eventually(s, func() error {
		report, err := e.Status(s.Context())
		if err != nil {
			return err
		}
		var got []string
		for _, node := range s.nodes {
			for _, peer := range report.Site.Peers {
				if peer.Node == node.Node {
					got = append(got, string(peer.State))
				}
			}
		}
		return differs(fmt.Sprintf("the peers in %+v", *report.Site), got, states)
	})
}

func (s *shop) served(e *edge) (backends []check.Backend) {
	s.Helper()
	for _, slice := range rig.Must(e.Client.DiscoveryV1().EndpointSlices(s.namespace).List(s.Context(), metav1.ListOptions{}))(s).Items {
		for _, endpoint := range slice.Endpoints {
			backends = append(backends, backendOf(endpoint))
		}
	}
	return backends
}

func backendOf(e discoveryv1.Endpoint) check.Backend {
	return check.Backend{Pod: e.TargetRef.Name, Node: *e.NodeName, Address: e.Addresses[0], Ready: *e.Conditions.Ready}
}

func (s *shop) annotation(e *edge) string {
	s.Helper()
	return rig.Must(cluster.Client.CoreV1().Nodes().Get(s.Context(), e.Node, metav1.GetOptions{}))(s).Annotations[roster.Annotation]
}

// modestReplica has only the rights that any proxy needs, and so none to write Nodes.
func (s *shop) modestReplica() *rig.Proxy {
	s.Helper()
	token := rig.Must(cluster.ServiceAccountToken(s.Context(), s.namespace, "proxy"))(s)
	s.grant(rig.User("system:serviceaccount:"+s.namespace+":proxy"),
		rig.ReadRule("", "nodes", "pods", "services"), rig.ReadRule("discovery.k8s.io", "endpointslices"),
		rbacv1.PolicyRule{APIGroups: []string{"authorization.k8s.io"}, Resources: []string{"subjectaccessreviews"}, Verbs: []string{"create"}},
		rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"users", "groups"}, Verbs: []string{"impersonate"}})
	return cluster.NewProxy(s, rig.ProxyOptions{Config: topologyConfig, Kubeconfig: rig.Must(cluster.WithToken(token))(s).Kubeconfig})
}

// The replicas have different keys, and do not know of each other.
func TestASiteFailsOver(t *testing.T) {
	s := newShop(t)
	a, b := s.add(s.proxy), s.add(s.modestReplica())
	s.awaitPeers(a, "alive")
	s.awaitPeers(b, "alive")
	s.contains("the status", rig.Must(a.StatusText(t.Context()))(t), "alive   1 of 1 pod ready")

	upstream := []check.Backend{backendOf(s.endpoints[0]), backendOf(s.endpoints[1])}
	truth := map[*edge]*check.SiteNode{}
	for i, e := range s.nodes {
		other := []string{s.nodes[1-i].Node}
		truth[e] = &check.SiteNode{Running: true, Linked: true, Pods: []check.Backend{upstream[i]}, Roster: other, Met: other, Upstream: upstream}
	}
	failover := func() error {
		state := check.SiteState{Nodes: map[string]check.SiteNode{}}
		for e, node := range truth {
			if node.Reaches = nil; truth[a].Running && truth[b].Running {
				node.Reaches = node.Roster
			}
			if node.Running {
				node.Served = s.served(e)
			}
			state.Nodes[e.Node] = *node
		}
		if found := check.Failover(state); len(found) > 0 {
			return fmt.Errorf("%v", found)
		}
		return nil
	}
	await := func(what string) {
		t.Helper()
		began := time.Now()
		rig.Eventually(t, failover)
		t.Logf("MEASURED %s: %.1f s", what, time.Since(began).Seconds())
	}

	s.cut(b)
	truth[b].Linked = false
	s.patch(b.Clients, s.core("pods/"+b.Node+"/status"), mergePatch, statusPatch(corev1.ConditionFalse, "10.0.1.9")).is(http.StatusServiceUnavailable)
	truth[b].Pods[0].Address, truth[b].Pods[0].Ready = "10.0.1.9", false
	await("until a peer's pod has moved and failed")
	s.same("the changed endpoints", s.metric(a.Admin, "edgeproxy_agent_changed_endpoints"), 1)
	s.same("the live peers", s.metric(a.Admin, "edgeproxy_agent_site_peers", "state", "alive"), 1)

	b.Kill()
	truth[b].Running = false
	s.awaitPeers(a, "unreachable")
	await("until a lost peer is left to the cluster")

	const verdict = `{"status":{"conditions":[{"type":"Ready","status":%q}]}}`
	s.patch(cluster.Clients, "/api/v1/nodes/"+b.Node+"/status", mergePatch, fmt.Sprintf(verdict, "Unknown")).is(http.StatusOK)
	truth[b].Silent = true
	await("until a peer that the cluster has lost too has no endpoints")
	s.patch(cluster.Clients, "/api/v1/nodes/"+b.Node+"/status", mergePatch, fmt.Sprintf(verdict, "True")).is(http.StatusOK)
	truth[b].Silent = false
	await("until the cluster vouches for it again")

	// Nobody tells the agent that the link has gone.
	a.link.HalfOpen()
	truth[a].Linked = false
	await("until a silent link has ceased to vouch for it")

	a.link.Cut()
	rig.Check(t, a.Restart(t.Context()))
	rig.Check(t, failover())
	rig.Check(t, b.Restart(t.Context()))
	truth[b].Running = true
	await("until both have restarted without a link and found each other")
	rig.Check(t, a.Restart(t.Context()))
	rig.Check(t, failover())
}

func TestWhoBelongsToASite(t *testing.T) {
	s := newShop(t)
	a, b, c := s.add(s.proxy), s.add(s.proxy), s.add(s.proxy)
	s.awaitPeers(a, "alive", "alive")

	s.Log("a node that leaves the group, or is denied, is no longer heard")
	s.cut(c)
	s.patch(c.Clients, s.core("pods/"+c.Node+"/status"), mergePatch, statusPatch(corev1.ConditionTrue, "10.0.2.9")).is(http.StatusServiceUnavailable)
	heard := func(want string) {
		t.Helper()
		rig.Eventually(t, func() error { return differs("the third node's address", s.served(a)[2].Address, want) })
	}
	heard("10.0.2.9")
	rig.Check(t, cluster.LabelNode(t.Context(), c.Node, rig.GroupLabel, unique("shop")))
	heard("10.0.2.1")
	s.awaitAbove(a.Admin, 0, "edgeproxy_agent_site_refusals_total", "reason", "unauthenticated")
	rig.Check(t, cluster.LabelNode(t.Context(), c.Node, rig.GroupLabel, s.group))
	heard("10.0.2.9")
	s.reload(topologyConfig + "\ndeniedNodes: [" + c.Node + "]")
	heard("10.0.2.1")
	s.awaitPeers(a, "alive")

	s.Log("only a node can announce itself")
	s.cut(b)
	genuine := s.annotation(b)
	s.patch(cluster.Clients, "/api/v1/nodes/"+b.Node, mergePatch,
		fmt.Sprintf(`{"metadata":{"annotations":{%q:%s}}}`, roster.Annotation, rig.Must(json.Marshal(s.annotation(c)))(t))).is(http.StatusOK)
	s.awaitPeers(a)
	s.restore(b)
	s.awaitPeers(a, "alive")

	s.Log("a node that has lost its data folder comes back with a new key")
	b.Kill()
	rig.Check(t, os.Remove(b.DataDir+"/store.db"))
	rig.Check(t, errors.Join(os.RemoveAll(b.DataDir+"/store.db.journal"), b.Restart(t.Context())))
	s.awaitPeers(b, "alive")
	s.awaitPeers(a, "alive")
	if key := func(annotation string) string { return strings.Split(annotation, `"chain"`)[0] }; key(s.annotation(b)) == key(genuine) {
		t.Error("the node has kept its key")
	}

	s.Log("a new replica sends no roster that the node has")
	rosters := func() int { return strings.Count(a.Log(), "roster has changed") }
	before, connects := rosters(), s.metric(a.Admin, "edgeproxy_agent_connects_total")
	rig.Check(t, s.proxy.Restart(t.Context()))
	s.awaitAbove(a.Admin, connects, "edgeproxy_agent_connects_total")

	s.Log("a node that turns the exchange off leaves its site")
	flag := slices.Index(b.Args, "--site-listen")
	b.Args = slices.Delete(b.Args, flag, flag+2)
	rig.Check(t, b.Restart(t.Context()))
	s.awaitPeers(a)
	s.same("its annotation", s.annotation(b), "")
	s.same("the rosters since the replica restarted", rosters()-before, 1)
}

func TestASiteCostsTheLinkLittle(t *testing.T) {
	s := newShop(t)
	member, plain := s.add(s.proxy), s.join(inGroup(s.group))
	s.add(s.proxy)
	s.awaitPeers(member, "alive")
	// The least of some tries, since each may meet other traffic.
	cost := func(e *edge, act func(try int)) (least int64) {
		for try := range 5 {
			before := e.link.Up() + e.link.Down()
			act(try)
			if bytes := e.link.Up() + e.link.Down() - before; try == 0 || bytes < least {
				least = bytes
			}
		}
		return least
	}
	s.same("the bytes of a second without a change", cost(member, func(int) { time.Sleep(time.Second) }), 0)

	heartbeat := func(e *edge) int64 {
		announcement := s.annotation(e)
		return cost(e, func(try int) {
			// As long as a real Node's status, and so too long for a delta.
			patch := fmt.Sprintf(`{"status":{"conditions":[{"type":"Ready","status":"True","message":"%d %s"}]}}`, try, strings.Repeat("x", 3000))
			node := s.patch(e.Clients, "/api/v1/nodes/"+e.Node+"/status", mergePatch, patch).is(http.StatusOK)
			s.same("the annotation in the answer", node.field(`metadata.annotations.edgeproxy\.io/site-member`), announcement)
		})
	}
	extra := heartbeat(member) - heartbeat(plain)
	t.Logf("MEASURED what being a member adds to a patch of the Node's status: %d bytes", extra)
	if extra > int64(len(s.annotation(member)))/4 {
		t.Errorf("a patch of the Node's status costs a member %d bytes more", extra)
	}
}

func TestABadSiteAddressStopsTheAgent(t *testing.T) {
	s := newSite(t, "")
	for address, want := range map[string]string{
		"7946":           "HOST:PORT",
		":7946":          "the node's address",
		"0.0.0.0:7946":   "wildcard",
		"[::]:7946":      "wildcard",
		"127.0.0.1:0":    "a port from 1",
		"127.0.0.1:http": "a port from 1",
		"192.0.2.1:7946": "cannot assign requested address",
		s.proxy.Addr:     "address already in use",
	} {
		agent := s.proxy.NewAgent(t, rig.AgentOptions{Node: "unused", Flags: []string{"--site-listen", address}, NoWait: true})
		if err := agent.Wait(t.Context()); err == nil {
			t.Errorf("the agent took %q", address)
		}
		s.contains("the error for "+address, agent.Log(), "--site-listen")
		s.contains("the error for "+address, agent.Log(), want)
	}
}
