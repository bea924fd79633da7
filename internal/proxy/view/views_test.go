package view

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// subscribeSites has one pod, to which n1, n2 and s1 subscribe.
func subscribeSites(t *testing.T) (r *rig, n1, n2, s1 *subscriber) {
	r = newSites(t)
	r.put(pods, "a", `data: {north: up, south: down}`)
	return r, r.subscribe("n1", allPods, "a=up"), r.subscribe("n2", allPods, "a=up"), r.subscribe("s1", allPods, "a=down")
}

func TestACohortSharesOneRunOfTheChain(t *testing.T) {
	r, n1, n2, s1 := subscribeSites(t)
	r.wantCohorts(2)
	r.wantRuns(2)

	r.put(pods, "a", `data: {north: up2, south: down2}`)
	r.wantRuns(2)
	n1.want("a=up2")
	n2.want("a=up2")
	s1.want("a=down2")
}

func TestAResultThatDependsOnTheNodeIsNotShared(t *testing.T) {
	r, n1, n2, _ := subscribeSites(t)
	r.put(pods, "a", `data: {north: name}`)
	n1.want("a=n1")
	n2.want("a=n2")
}

func TestOnlyTheAffectedGroupIsSentAChange(t *testing.T) {
	r, n1, n2, s1 := subscribeSites(t)
	r.put(pods, "a", `data: {north: up, south: changed}`)
	n1.want("")
	n2.want("")
	s1.want("a=changed")

	r.put(pods, "a", `data: {south: changed}`)
	n1.want("a=deleted")
	n2.want("a=deleted")
	s1.want("")
}

func TestAChangeToWhatAFilterReadRecomputesItsReaders(t *testing.T) {
	r := newSites(t)
	r.put(pods, "a", `data: {north: banner, south: banner}`)
	r.put(pods, "b", `data: {north: plain}`)
	n1, s1 := r.subscribe("n1", allPods, "a= b=plain"), r.subscribe("s1", allPods, "a=")
	r.wantRuns(4)

	r.put(banners, "north", `metadata: {labels: {text: hello}}`)
	r.wantRuns(1)
	n1.want("a=hello")
	s1.want("")
}

func TestALabelChangeMovesANode(t *testing.T) {
	r, n1, n2, s1 := subscribeSites(t)
	r.wantRuns(2)
	r.put(filter.Nodes(), "n1", `{metadata: {labels: {site: north, unread: x}}, status: {heartbeat: 2}}`)
	n1.want("")

	r.label("n1", "south")
	r.wantRuns(0)
	n1.want("a=down")
	r.put(pods, "a", `data: {north: up2, south: down2}`)
	n1.want("a=down2")
	n2.want("a=up2")
	s1.want("a=down2")

	r.label("n2", "south")
	n2.want("a=down2")
	r.wantCohorts(1)
}

func TestLabelSelectorsApplyToTheFilteredCopy(t *testing.T) {
	r := newSites(t)
	r.put(pods, "a", `{metadata: {labels: {value: other}}, data: {north: wanted}}`)
	r.put(pods, "b", `{metadata: {labels: {value: wanted}}, data: {north: other}}`)
	n1 := r.subscribe("n1", transport.Query{Resource: pods, LabelSelector: "value=wanted"}, "a=wanted")

	r.put(pods, "a", `data: {north: other}`)
	r.put(pods, "b", `data: {north: wanted}`)
	n1.want("a=deleted b=wanted")
}

func TestIndexedSelectors(t *testing.T) {
	r := newSites(t)
	onNode := r.subscribe("n1", transport.Query{Resource: pods, FieldSelector: "spec.nodeName=n1"}, "")
	named := r.subscribe("n2", transport.Query{Resource: pods, Namespace: "ns", FieldSelector: "metadata.name=b"}, "")
	inNamespace := r.subscribe("s1", transport.Query{Resource: pods, Namespace: "ns"}, "")

	r.put(pods, "a", `{metadata: {namespace: ns}, spec: {nodeName: n1}, data: {north: a, south: a}}`)
	r.put(pods, "b", `{metadata: {namespace: ns}, data: {north: b, south: b}}`)
	r.put(pods, "b", `{metadata: {namespace: other}, data: {north: other, south: other}}`)
	onNode.want("a=a")
	named.want("b=b")
	inNamespace.want("a=a b=b")

	r.put(pods, "a", `{metadata: {namespace: ns}, spec: {nodeName: n2}, data: {north: a, south: a}}`)
	r.views.Cache.Store(pods).Delete(cache.Key{Namespace: "ns", Name: "b"})
	onNode.want("a=deleted")
	named.want("b=deleted")
	inNamespace.want("a=a b=deleted")
}

func TestAFailedFilterNeverBecomesADelete(t *testing.T) {
	r := newSites(t)
	r.put(pods, "a", `data: {north: good}`)
	n1 := r.subscribe("n1", transport.Query{Resource: pods, LabelSelector: "value=good"}, "a=good")

	r.put(pods, "a", `data: {north: fail}`)
	n1.want("")
	r.subscribe("n2", allPods, "") // a node without a copy gets none
	r.locked(func() {
		if !slices.Equal(r.warnings, []string{"a FilterFailed"}) {
			t.Errorf("the Events are %q", r.warnings)
		}
	})

	r.put(pods, "a", `{metadata: {deletionTimestamp: "2026-01-01T00:00:00Z"}, data: {north: fail}}`)
	n1.want("a=good,terminating")
	r.views.Cache.Store(pods).Delete(cache.Key{Name: "a"})
	n1.want("a=deleted")
}

func TestUnsyncedIsNeverEmpty(t *testing.T) {
	wantNoView := func(t *testing.T, s *subscriber, is func(error) bool) {
		t.Helper()
		if err := s.outcome(); !is(err) {
			t.Errorf("the subscription ended with %v", err)
		}
	}
	failWith := func(err error) fakeCluster {
		return fakeCluster{pods: func(context.Context) ([]unstructured.Unstructured, error) { return nil, err }}
	}
	t.Run("before the first chain", func(t *testing.T) {
		wantNoView(t, newRig(t, nil).dial("n1", allPods), apierrors.IsServiceUnavailable)
	})
	for name, c := range map[string]struct {
		listError error
		is        func(error) bool
	}{
		"when the list fails": {errors.New("connection refused"), apierrors.IsServiceUnavailable},
		// On a 403 the node would erase its copy.
		"when the proxy may not list":        {apierrors.NewForbidden(pods.GroupResource(), "", errors.New("no")), apierrors.IsMethodNotSupported},
		"when the resource is not installed": {apierrors.NewNotFound(pods.GroupResource(), ""), apierrors.IsNotFound},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, failWith(c.listError))
			r.check(r.views.SetChain(t.Context(), nil))
			wantNoView(t, r.dial("n1", allPods), c.is)
		})
	}
	t.Run("while the list is under way", func(t *testing.T) {
		asked, answer := make(chan struct{}), make(chan []unstructured.Unstructured, 1)
		r := newRig(t, fakeCluster{pods: func(context.Context) ([]unstructured.Unstructured, error) {
			close(asked)
			return <-answer, nil
		}})
		r.check(r.views.SetChain(t.Context(), nil))
		n1 := r.dial("n1", allPods)
		<-asked
		n1.want("")
		if synced, err := n1.state(); synced || err != nil {
			t.Errorf("before the list's answer, synced is %t and the error is %v", synced, err)
		}
		answer <- []unstructured.Unstructured{*r.object("a", `metadata: {labels: {value: listed}}`)}
		r.check(n1.outcome())
		n1.want("a=listed")
	})
}

func TestAReloadSendsOnlyDifferences(t *testing.T) {
	r, n1, _, s1 := subscribeSites(t)
	r.reload("")
	r.wantRuns(2)
	n1.want("")

	r.reload("new-")
	n1.want("a=new-up")
	s1.want("a=new-down")

	r.check(r.views.SetChain(t.Context(), nil))
	r.wantCohorts(1)
	r.reload("")
	r.wantCohorts(2)
}

func TestAChainRunsOnlyOnceItsReadsHaveSynced(t *testing.T) {
	ctx, giveUp := context.WithCancel(t.Context())
	r := newRig(t, fakeCluster{banners: func(context.Context) ([]unstructured.Unstructured, error) {
		giveUp()
		return nil, errors.New("connection refused")
	}})
	r.check(r.views.SetChain(t.Context(), nil))
	old := r.views.Chain()
	err := r.views.SetChain(ctx, []filter.Step{{Name: "by-site", Filter: &bySite{}}})
	if err == nil || r.views.Chain() != old {
		t.Errorf("the new chain was taken, or gave no error: %v", err)
	}
	if r.views.Cache.Store(banners) != nil {
		t.Error("the failed chain's informer still runs")
	}
}

func TestAChainWaitsForTheBodiesThatItReads(t *testing.T) {
	var r *rig
	var failed atomic.Bool
	r = newRig(t, fakeCluster{banners: func(context.Context) ([]unstructured.Unstructured, error) {
		if r.views.Cache.Store(banners).Synced() && !failed.Swap(true) {
			return nil, errors.New("connection refused")
		}
		return []unstructured.Unstructured{{Object: map[string]any{"metadata": map[string]any{"name": "north", "resourceVersion": "1"}}}}, nil
	}})
	r.reload("")
	if o := r.views.Cache.Store(banners).Get(cache.Key{Name: "north"}); !failed.Load() || !o.Whole() {
		t.Errorf("a fetch has failed: %t; the chain started with %s", failed.Load(), o.JSON())
	}
}

func TestRevocationEndsOnlyThatSubscription(t *testing.T) {
	r, n1, n2, _ := subscribeSites(t)
	denial := apierrors.NewForbidden(pods.GroupResource(), "", errors.New("revoked"))
	r.locked(func() {
		r.denial = denial
		r.revoke["n1"](denial)
	})
	r.put(pods, "a", `data: {north: later}`)
	n2.want("a=later")
	n1.want("")
	r.eventually("n1 is told of the denial", func() bool {
		_, err := n1.state()
		return apierrors.IsForbidden(err)
	})

	refused := r.dial("n3", transport.Query{Resource: schema.GroupVersionResource{Version: "v1", Resource: "secrets"}})
	if err := refused.outcome(); !apierrors.IsForbidden(err) || len(r.views.Cache.Stores()) != 3 {
		t.Errorf("a denied subscription ended with %v, and the cache has %d stores, want nodes, banners and pods", err, len(r.views.Cache.Stores()))
	}
}

func TestUnusedStateIsCollected(t *testing.T) {
	r, n1, n2, s1 := subscribeSites(t)
	wantResults := func(want int) {
		t.Helper()
		r.views.Collect()
		if got := r.views.Results(); got != want {
			t.Errorf("%d results, want %d", got, want)
		}
	}
	leave := func(s *subscriber, remaining int) {
		s.Close()
		r.eventually(s.node+" has left", func() bool { return len(r.views.subscriptions()) == remaining })
	}
	leave(n1, 2)
	wantResults(2)
	r.label("s1", "north")
	wantResults(1)
	r.wantRuns(2) // results in use were not computed again

	leave(n2, 1)
	leave(s1, 0)
	wantResults(0)
	r.views.Cache.Freeze(func() {
		if v := r.views; len(v.nodes)+len(v.workers) > 0 {
			t.Errorf("%d nodes and %d workers remain", len(v.nodes), len(v.workers))
		}
	})
}

func TestAnInformerEndsWithItsLastSubscription(t *testing.T) {
	r := newRig(t, fakeCluster{})
	r.check(r.views.SetChain(t.Context(), nil))
	r.subscribe("n1", allPods, "").Close()
	r.eventually("the informer has ended", func() bool { return r.views.Cache.Store(pods) == nil })
}
