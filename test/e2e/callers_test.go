package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"edgeproxy.io/edgeproxy/internal/agent/limits"
	"edgeproxy.io/edgeproxy/test/rig"
)

const (
	limited       = "edgeproxy_agent_limited_total"
	subscriptions = "edgeproxy_agent_subscriptions"
)

func always(path string) func(int64) string { return func(int64) string { return path } }

// renewer creates a node's lease, and returns a function that renews it without retries.
func (s *site) renewer(e *edge) (renew func()) {
	s.Helper()
	const leases = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
	lease := s.send(e.Clients, http.MethodPost, leases, fmt.Sprintf(`{"apiVersion":"coordination.k8s.io/v1","kind":"Lease","metadata":{"name":%q}}`, e.Node)).is(http.StatusCreated)
	return func() {
		s.Helper()
		lease = s.send(e.Clients, http.MethodPut, leases+"/"+e.Node, lease.with(unique("holder"), "spec", "holderIdentity")).is(http.StatusOK)
	}
}

func (s *site) awaitAnswers(l *rig.Loops, code, count int) {
	s.Helper()
	rig.Eventually(s, func() error {
		if codes := l.Codes(); codes[code] < count {
			return fmt.Errorf("the loops got %v, want %d of %d", codes, count, code)
		}
		return nil
	})
}

// deliverSecret schedules a pod with a new Secret, and reads both as kubelet does.
func (s *site) deliverSecret(e *edge) {
	s.Helper()
	name := unique("new")
	s.apply("apiVersion: v1\nkind: Secret\nmetadata: {namespace: NAMESPACE, name: %s}", name)
	pod := s.schedule(name, e.Node, name)
	s.await(e.Clients, ownPods(e.Node), http.StatusOK, string(pod.UID))
	rig.Eventually(s, func() error { // a watch, since a list would be forwarded
		r := s.get(e.Clients, s.core("secrets?watch=true&timeoutSeconds=1&fieldSelector=metadata.name%3D"+name))
		if r.code != http.StatusForbidden { // the node authoriser may not know the pod yet
			r.is(http.StatusOK)
		}
		return r.mismatch(http.StatusOK, name)
	})
}

func TestHammeringPodLeavesRoomForOthers(t *testing.T) {
	s := newSite(t, "limits: {requestsPerSecond: 20}")
	e := s.join(nil)
	s.put("a", "1")
	renew, modest := s.renewer(e), s.account(e, "modest", rig.ReadRule("", "configmaps"))
	hammer := s.account(e, "hammer").Loop(t, 32, always(s.core("configmaps/a")))
	for i := range 15 {
		s.awaitAnswers(hammer, http.StatusForbidden, 50+5*i) // the first 40 are the proxy's burst
		renew()
		s.get(modest, s.core("configmaps/a")).is(http.StatusOK)
	}
}

func TestBadTokenLeavesRoomForNewOnes(t *testing.T) {
	s := newSite(t, "")
	e := s.join(nil)
	hammer := rig.Must(e.WithToken("expired"))(t).Loop(t, 8, always(s.core("configmaps/a")))
	s.awaitAnswers(hammer, http.StatusUnauthorized, 500)
	s.get(s.account(e, "new", rig.ReadRule("", "configmaps")), s.core("configmaps/a")).is(http.StatusNotFound)
}

// One large response takes the link for half a minute, and all else must pass it.
func TestPollingPodDelaysNoNewPod(t *testing.T) {
	s := newSite(t, "")
	e := s.join(nil)
	s.send(cluster.Clients, http.MethodPost, s.core("configmaps"), configMapJSON("large", noise(900<<10))).is(http.StatusCreated)
	s.put("small", "1")
	renew, read := s.renewer(e), rig.ReadRule("", "configmaps")
	modest := s.account(e, "modest", read)
	s.get(e.Clients, ownPods(e.Node)).is(http.StatusOK)
	e.link.SetShape(rig.Shape{BitsPerSecond: 256_000, Delay: 25 * time.Millisecond})
	before := e.link.Down()
	poller := s.account(e, "poller", read).Loop(t, 6, always(s.core("configmaps/large")))
	rig.Eventually(s, func() error { return differs("the link is full", e.link.Down()-before > 30_000, true) })

	s.deliverSecret(e)
	renew()
	s.get(modest, s.core("configmaps/small")).is(http.StatusOK)
	s.same("the poller's answers meanwhile", poller.Codes(), map[int]int{})
	e.link.SetShape(rig.Shape{})
	s.awaitAnswers(poller, http.StatusOK, 6)
	s.same("the node's connections", e.link.Connections(), 1)
}

func (s *site) selecting(n int64) string {
	return s.core(fmt.Sprintf("configmaps?labelSelector=unused!%%3D%d", n))
}

func TestListingPodTakesABoundedPart(t *testing.T) {
	s := newSite(t, "limits: {requestsPerSecond: 1000}")
	e := s.join(nil)
	s.put("a", "1")
	lister := s.account(e, "lister", rig.ReadRule("", "configmaps")).Loop(t, 8, s.selecting)
	for listed := 100; listed <= 4100; listed += 500 { // more than the node may subscribe to
		s.awaitAnswers(lister, http.StatusOK, listed)
	}
	lister.Stop()
	s.same("the kinds of answer", len(lister.Codes()), 1)
	s.same("the agent's subscriptions", s.metric(e.Admin, subscriptions), limits.MaxCollections)
	s.awaitAbove(e.Admin, 0, limited, "limit", "subscribes")
	s.contains("the agent's log", e.Log(), "lister")
	s.deliverSecret(e)
}

func TestIdleSubscriptionsGiveWay(t *testing.T) {
	s := newSite(t, "limits: {subscriptionsPerNode: 8}")
	e := s.joinWriter(nil)
	s.put("a", "1")
	read := rig.ReadRule("", "configmaps")
	lister, watcher := s.account(e, "lister", read), s.account(e, "watcher", read)
	for n := range int64(20) {
		s.get(lister, s.selecting(n)).is(http.StatusOK, `"name":"a"`)
		s.get(e.Clients, s.selecting(n)).is(http.StatusOK, `"name":"a"`)
	}
	s.deliverSecret(e)
	s.fence(s.followConfigMaps(watcher), s.followConfigMaps(e.Clients))

	// What gave way is still there for an outage, and current again with a link.
	s.cut(e)
	for n := range int64(20) {
		s.get(lister, s.selecting(n)).is(http.StatusOK, `"name":"a"`)
	}
	s.restore(e)
	s.put("b", "2")
	s.await(lister, s.selecting(19), http.StatusOK, `"name":"b"`)
}

func TestWatchesAreSharedOutAndListsForwarded(t *testing.T) {
	s := newSite(t, "limits: {subscriptionsPerNode: 4}") // three for pods
	e := s.join(nil)
	s.put("a", "1")
	s.put("b", "2")
	read := rig.ReadRule("", "configmaps")
	greedy, modest := s.account(e, "greedy", read), s.account(e, "modest", read)
	var last watch.Interface
	for n := range 3 {
		last = rig.Must(greedy.Client.CoreV1().ConfigMaps(s.namespace).Watch(t.Context(), metav1.ListOptions{LabelSelector: fmt.Sprint("unused=", n)}))(t)
		defer last.Stop()
	}
	s.get(greedy, s.selecting(1)+"&watch=true").is(http.StatusTooManyRequests, "limit of 4 subscriptions")
	s.get(greedy, s.selecting(1)+"&resourceVersion=999999999999&resourceVersionMatch=NotOlderThan").is(http.StatusOK, `"name":"b"`)
	firstPage := s.get(greedy, s.core("configmaps?limit=1")).is(http.StatusOK, `"name":"a"`)

	f := s.followConfigMaps(modest)
	s.same("the greedy pod's newest watch ends with 429", apierrors.IsTooManyRequests((&feed{site: s, watch: last}).end()), true)
	s.get(greedy, s.core("configmaps?limit=1&continue="+firstPage.field("metadata.continue"))).is(http.StatusOK, `"name":"b"`)
	s.fence(f)
	s.follow(e.Clients, corev1.SchemeGroupVersion.WithResource("services"))
}

func TestLimitOnACallersBytes(t *testing.T) {
	s := newSite(t, "")
	e := s.joinWriter(nil, "--caller-limit", "1Mi")
	s.put("a", noise(100<<10))
	pod := s.account(e, "pod", rig.ReadRule("", "configmaps"))
	for n := range int64(30) {
		s.get(pod, s.selecting(n)).is(http.StatusOK, `"name":"a"`)
	}
	s.same("the collections of 100 KiB and more that fit", s.metric(e.Admin, subscriptions), 10)

	for i := range 11 {
		s.put(fmt.Sprint("more-", i), strings.Repeat("x", 100<<10))
	}
	all := s.core("configmaps")
	s.await(pod, all+"?watch=true&timeoutSeconds=1", http.StatusTooManyRequests, "1Mi", "--caller-limit")
	before := s.sentObjects(e)
	s.get(pod, all+"?watch=true").is(http.StatusTooManyRequests)
	s.same("the objects sent for a retry", s.sentObjects(e)-before, 0)
	s.same("the objects of a forwarded list", s.get(pod, all).is(http.StatusOK).field("items.#"), 12)
	s.fence(s.followConfigMaps(e.Clients)) // the node has no such limit
}

// Requests that wait for a seat must not keep those that have one from their bodies.
func TestManyLargeWritesOnOneConnection(t *testing.T) {
	s := newSite(t, "")
	e := s.join(nil)
	pod, body := s.account(e, "pod", fullRule("", "configmaps")), configMapJSON("large", strings.Repeat("x", 200<<10))
	s.get(pod, s.core("configmaps/large")).is(http.StatusNotFound)
	results := make(chan error, 100)
	for range cap(results) {
		go func() {
			r, err := s.try(t.Context(), pod, http.MethodPost, s.core("configmaps?dryRun=All"), body, "Content-Type", plainJSON)
			if err == nil {
				err = r.mismatch(http.StatusCreated)
			}
			results <- err
		}()
	}
	for range cap(results) {
		rig.Check(t, <-results)
	}
}

// Two pods of one account share a subscription, which must outlive either.
func TestSubscriptionFollowsTheNewestToken(t *testing.T) {
	s := newSite(t, "accessRecheck: 1s")
	e := s.join(nil)
	s.grant(s.podUser(), rig.ReadRule("", "configmaps"))
	denials := func() float64 { return s.metric(s.proxy.Admin, refusals, "reason", "forbidden") }
	_, first := s.startPod(e, "first")
	s.get(first, s.core("configmaps")).is(http.StatusOK)
	_, second := s.startPod(e, "second")
	f := s.followConfigMaps(second)
	_, third := s.startPod(e, "third")
	s.get(third, s.core("configmaps")).is(http.StatusOK)
	s.get(first, s.core("configmaps")).is(http.StatusOK) // an older token changes nothing

	// A subscription of the first pod's own shows when the proxy has learnt of its end.
	w := rig.Must(first.Client.CoreV1().ConfigMaps(s.namespace).Watch(t.Context(), metav1.ListOptions{LabelSelector: "only=first"}))(t)
	s.removePod("first")
	s.same("its own watch ends with 401", apierrors.IsUnauthorized((&feed{site: s, watch: w}).end()), true)
	s.fence(f)
	s.same("the subscriptions that were refused", denials(), 1)

	s.removePod("third")
	s.awaitAbove(s.proxy.Admin, 1, refusals, "reason", "forbidden")
	s.fence(f)
}
