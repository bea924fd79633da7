package fault

import (
	"math/rand/v2"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/fault/check"
	"edgeproxy.io/edgeproxy/test/rig"
)

// TestViewsOutlastTheAPIServer changes nothing while the API server is away, so
// that any deletion or denial is a violation.
func TestViewsOutlastTheAPIServer(t *testing.T) {
	t.Parallel()
	ctx, f := t.Context(), newFleet(t, 3)
	random := rand.New(rand.NewPCG(1, 1))
	for range 100 {
		if key, state := f.randomChange(random); state.Exists {
			rig.Check(t, f.put(ctx, key, state))
		}
	}
	before := f.settle(t)
	f.verify(t, before)

	// The outage spans many access rechecks and failed lists. One node only stays
	// connected, one connects anew and one restarts.
	f.cluster.APIServer.Kill()
	pause(ctx, 10*time.Second)
	for _, link := range f.edges[1].links {
		link.Drop()
	}
	rig.Check(t, f.edges[2].Restart(ctx))
	pause(ctx, 15*time.Second)

	for _, e := range f.edges {
		rig.Check(t, e.AwaitReady(ctx))
		for _, resource := range []check.Resource{check.ConfigMaps, check.EndpointSlices, check.Nodes, check.Secrets, check.Services} {
			want, _ := before.End.Recompute(check.Query{Node: e.Node, Resource: resource})
			list := rig.Must(clientFor(e.Clients, resource).List(ctx, metav1.ListOptions{}))(t)
			if len(list.Items) != len(want) || len(want) < 2 {
				t.Errorf("%s lists %d %s, want %d and at least 2", e.Node, len(list.Items), resource, len(want))
			}
			for _, u := range list.Items {
				if got := seenOf(&u).Copy; got != want[u.GetName()] {
					t.Errorf("%s has %s %s as %+v, want %+v", e.Node, resource, u.GetName(), got, want[u.GetName()])
				}
			}
		}
	}
	if connects := rig.Must(f.edges[0].Metric(ctx, "edgeproxy_agent_connects_total"))(t); connects != 1 {
		t.Errorf("%s connected %v times, want it to stay connected", f.edges[0].Node, connects)
	}
	f.verify(t, f.cut(before.End))

	// An API server that is starting gives wrong answers for a moment.
	rig.Check(t, f.cluster.StartAPIServer(ctx))
	f.verify(t, f.settle(t))
}
