package controllers

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/internal/proxy/config"
	"edgeproxy.io/edgeproxy/test/rig"
)

func withShortLease(c config.Controllers) config.Controllers {
	c.LeaderElection.LeaseDuration.Duration = 4 * time.Second
	return c
}

func leaseHolder(t *testing.T) string {
	t.Helper()
	lease := rig.Must(cluster.Client.CoordinationV1().Leases("kube-system").Get(context.Background(), "edgeproxy", metav1.GetOptions{}))(t)
	if lease.Spec.HolderIdentity == nil {
		return ""
	}
	return *lease.Spec.HolderIdentity
}

func aboutTheLease(req *http.Request) bool { return strings.Contains(req.URL.Path, "/leases") }

func TestOneReplicaActsAndTheOtherTakesOver(t *testing.T) {
	n := newNamespace(t)
	n.bound("red")
	c := withShortLease(collecting())
	c.IdentitySync.Enabled = true
	link := rig.NewLink(t, cluster.Addr)
	first := startWith(t, rig.Must(account.Through(link.Addr))(t).Config, c, nil)
	first.await(1, leader)

	var looks, otherRequests atomic.Int64
	second := start(t, c, func(req *http.Request) int {
		if aboutTheLease(req) {
			looks.Add(1)
		} else if !listing(groupsPath)(req) { // every replica looks for NodeGroups that label nothing
			otherRequests.Add(1)
		}
		return 0
	})
	n.pod("p", "n1", "red")
	n.labelled("Secret", "garbage")
	n.assigned("p@n1=red")
	first.await(1, deleted)
	rig.Eventually(t, func() error {
		if looks.Load() < 14 { // more than a Lease's duration
			return fmt.Errorf("the second replica has looked at the Lease %d times", looks.Load())
		}
		return nil
	})
	if otherRequests.Load() != 0 || second.metric(leader) != 0 {
		t.Fatalf("the second replica made %d requests while the first led", otherRequests.Load())
	}

	// To the cluster this is a kill: the Lease is neither renewed nor released.
	link.Cut()
	second.await(1, leader)
	if first.metric(leader) != 0 {
		t.Error("both replicas lead")
	}
	n.pod("q", "n1", "red")
	n.labelled("Secret", "garbage")
	n.assigned("p@n1=red", "q@n1=red")
	second.await(1, deleted)

	link.Restore()
	holder := leaseHolder(t)
	second.stop()
	if leaseHolder(t) == holder {
		t.Error("a clean stop did not release the Lease")
	}
	first.await(1, leader)
	n.delete(core("pods"), "p")
	n.assigned("q@n1=red")
}

func TestADeletedLeaseStillRunsOut(t *testing.T) {
	c := withShortLease(collecting())
	var cut atomic.Bool
	first := start(t, c, func(req *http.Request) int {
		if aboutTheLease(req) && cut.Load() {
			return http.StatusServiceUnavailable
		}
		return 0
	})
	first.await(1, leader)
	var looks atomic.Int64
	second := start(t, c, func(*http.Request) int { looks.Add(1); return 0 })
	rig.Eventually(t, func() error {
		if looks.Load() < 2 {
			return errors.New("the second replica has not seen the Lease")
		}
		return nil
	})

	cut.Store(true) // or the leader would create the Lease again
	rig.Check(t, cluster.Client.CoordinationV1().Leases("kube-system").Delete(t.Context(), "edgeproxy", metav1.DeleteOptions{}))
	second.await(1, leader)
	if first.metric(leader) != 0 {
		t.Error("both replicas lead")
	}
}

func TestLosingTheLeaseEndsTheSweepAndResetsTheCount(t *testing.T) {
	n := newNamespace(t)
	n.labelled("Secret", "garbage")
	end := newGate(t, listing(lastList))
	r := start(t, withShortLease(collecting()), end.intercept)
	end.hold()
	end.step(0) // the sweep now held would delete

	rig.Must(cluster.Client.CoordinationV1().Leases("kube-system").Patch(t.Context(), "edgeproxy", types.MergePatchType,
		[]byte(`{"spec": {"holderIdentity": "another", "leaseDurationSeconds": 1}}`), metav1.PatchOptions{}))(t)
	r.awaitLog("no longer leading")
	end.step(0) // the first sweep of the next term
	n.holds("garbage")
	end.step(0)
	n.holds("garbage")
	end.answer(0)
	r.await(1, deleted)
}

func TestLosingTheLeaseStopsTheDeletes(t *testing.T) {
	n := newNamespace(t)
	garbage := []string{"a", "b", "c", "d", "e", "f", "g", "h"}
	n.labelled("Secret", garbage...)
	var cut atomic.Bool
	deletes := newGate(t, func(req *http.Request) bool { return req.Method == http.MethodDelete })
	r := start(t, withShortLease(collecting()), func(req *http.Request) int {
		if aboutTheLease(req) && cut.Load() {
			return http.StatusServiceUnavailable
		}
		return deletes.intercept(req)
	})
	deletes.hold()
	cut.Store(true)
	r.awaitLog("not renewed in time")
	deletes.answer(0)
	r.await(0, leader)
	n.holds(garbage...)
	cut.Store(false) // so that the Lease can be released
}

func TestWithNothingEnabledOnlyNodeGroupsAreAskedFor(t *testing.T) {
	r := start(t, settings(), func(req *http.Request) int {
		if !listing(groupsPath)(req) {
			t.Errorf("unexpected request for %s", req.URL)
		}
		return http.StatusForbidden
	})
	rig.Eventually(t, func() error {
		for _, name := range []string{leader, sweeps, deleted, syncs, writes, "edgeproxy_identity_queue_depth", groupSyncs, groupWrites, groupsNoCRD} {
			if len(r.metrics().Select(name)) == 0 {
				return fmt.Errorf("%s has no series", name)
			}
		}
		return nil
	})
}
