package fault

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"edgeproxy.io/edgeproxy/test/fault/check"
	"edgeproxy.io/edgeproxy/test/rig"
)

const (
	// podNamespace has the pods' accounts and what they read. The model does not know it.
	podNamespace = "pods"
	// A node's limits are low, so that a pod reaches them within seconds, also on a loaded machine.
	requestLimit      = 50 // a second
	subscriptionLimit = 120
	greedySelectors   = subscriptionLimit * 4 / 3
)

// givePods gives each edge the clients of its pods.
func (f *fleet) givePods(t *testing.T) {
	t.Helper()
	ctx := t.Context()
	rig.Check(t, f.cluster.CreateNamespace(ctx, podNamespace))
	for name, size := range map[string]int{"small": 100, "large": 100_000} {
		rig.Must(f.cluster.Client.CoreV1().ConfigMaps(podNamespace).Create(ctx, incompressible(name, size), metav1.CreateOptions{}))(t)
	}
	for i, caller := range []string{check.ModestPod, check.HammeringPod, check.PollingPod, check.SelectingPod} {
		account, ownAddress := fmt.Sprint("pod-", i), &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, byte(2+i))}}
		token := rig.Must(f.cluster.ServiceAccountToken(ctx, podNamespace, account))(t)
		if caller != check.HammeringPod {
			rig.Check(t, f.cluster.Grant(ctx, "read-configmaps", rig.User("system:serviceaccount:"+podNamespace+":"+account), rig.ReadRule("", "configmaps")))
		}
		for _, e := range f.edges {
			e.pods[caller] = rig.Must(e.WithToken(token))(t)
			e.pods[caller].Config.Dial = ownAddress.DialContext
			f.recordCalls(t, e.pods[caller], e.Node, caller)
			// An agent rations its reviews of tokens that it has never seen.
			rig.Must(e.pods[caller].Client.Discovery().ServerVersion())(t)
		}
	}
}

func configMapsIn(namespace string, clients *rig.Clients) *rest.Request {
	return clients.Client.CoreV1().RESTClient().Get().Namespace(namespace).Resource("configmaps")
}

// greedyPods sets three pods on a node that each want more than the node may have.
// The node and a modest pod make their demands once that has gone on for a while.
func (in *injection) greedyPods(ctx context.Context) (string, error) {
	// Beside these pods, an API server can take minutes to start on a loaded machine.
	defer in.take(&in.clusterTurn)()
	ctx, cancel := context.WithCancel(ctx)
	var workers sync.WaitGroup
	defer workers.Wait()
	defer cancel()

	e := in.edge
	var owed []check.Request
	start := func(caller, kind string, loops int, period time.Duration, request func(*rig.Clients) *rest.Request) {
		clients := e.Clients
		if caller != check.NodeItself {
			clients = e.pods[caller]
		}
		owed = append(owed, check.Request{Node: e.Node, Caller: caller, Kind: kind})
		for range loops {
			repeat(ctx, &workers, period, func() { call(ctx, kind, request(clients)) })
		}
	}
	get := func(name string) func(*rig.Clients) *rest.Request {
		return func(clients *rig.Clients) *rest.Request { return configMapsIn(podNamespace, clients).Name(name) }
	}
	list := func(namespace string, clients *rig.Clients, id int64) *rest.Request {
		return configMapsIn(namespace, clients).Param("labelSelector", fmt.Sprintf("id=%d-%d", in.from, id))
	}
	var selectors atomic.Int64
	start(check.HammeringPod, check.LiveRead, 32, 100*time.Millisecond, get("small"))
	start(check.PollingPod, check.LiveRead, 4, 100*time.Millisecond, get("large"))
	start(check.SelectingPod, check.Subscription, 16, 200*time.Millisecond, func(clients *rig.Clients) *rest.Request {
		return list(podNamespace, clients, selectors.Add(1)%greedySelectors)
	})
	pause(ctx, in.hold)
	if !in.awaitLists(ctx, check.Request{Node: e.Node, Caller: check.SelectingPod, Kind: check.Subscription}) {
		return "", errMissed
	}

	start(check.ModestPod, check.LiveRead, 1, 300*time.Millisecond, get("small"))
	start(check.ModestPod, check.Subscription, 1, 2*time.Second, func(clients *rig.Clients) *rest.Request {
		return list(podNamespace, clients, int64(in.now()))
	})
	start(check.NodeItself, check.Subscription, 1, 2*time.Second, func(clients *rig.Clients) *rest.Request {
		return list(namespace, clients, int64(in.now()))
	})
	pause(ctx, in.hold)
	in.demand(ctx, append(owed, e.request(check.Renewal))...)
	return e.Node, nil
}

// awaitLists reports whether a pod has come to ask for more lists than the node may have
// subscriptions. Those that met an outage do not count.
func (in *injection) awaitLists(ctx context.Context, r check.Request) bool {
	return rig.Poll(ctx, func() error {
		answered := 0
		in.with(func(h *check.History) {
			for _, c := range h.Calls {
				if c.Request == r && c.From > in.from && (c.Code == http.StatusOK || c.Code == http.StatusTooManyRequests) {
					answered++
				}
			}
		})
		if answered <= subscriptionLimit {
			return errors.New("the pod has yet to reach the limit")
		}
		return nil
	}) == nil
}
