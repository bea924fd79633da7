package fault

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/fault/check"
	"edgeproxy.io/edgeproxy/test/rig"
)

const (
	// anchor names the objects that only quiet points write.
	anchor        = "anchor"
	secretsRole   = "read-secrets"
	accessRecheck = time.Second
	// The replica that reaches the API server through the relay.
	laggard = 1
)

// fleet is a cluster with two replicas, and agents that are being observed.
type fleet struct {
	*recorder
	cluster    *rig.Cluster
	relay      *relay
	authoriser *authoriser
	replicas   []*replica
	edges      []*edge
	workload   *workload

	// Faults of one target take turns.
	clusterTurn, lagTurn, cutOffTurn, authoriserTurn sync.Mutex

	factsMu sync.Mutex
	facts   check.World // the config and the rights, as they are meant to be
}

type replica struct {
	*rig.Proxy
	// witness is an agent that knows no other replica, and suffers no fault of
	// its own. Once it has caught up, so has the replica.
	witness *rig.Agent
	// uplink is its way to the API server.
	uplink *rig.Link
	turn   sync.Mutex
}

// edge is an agent with a link to each replica.
type edge struct {
	*rig.Agent
	links                 []*rig.Link
	pods                  map[string]*rig.Clients // by caller
	processTurn, linkTurn sync.Mutex
}

// newFleet returns a fleet at its first quiet point.
func newFleet(t *testing.T, edges int) *fleet {
	t.Helper()
	ctx := t.Context()
	f := &fleet{recorder: newRecorder(), authoriser: newAuthoriser(t), facts: check.World{}}
	f.cluster = rig.NewCluster(t, rig.ClusterOptions{APIServerFlags: f.authoriser.flags})
	f.relay = newRelay(t, f.cluster)
	rig.Check(t, errors.Join(
		f.cluster.CreateNamespace(ctx, namespace),
		clientFor(f.cluster.Clients, check.ConfigMaps).Delete(ctx, "kube-root-ca.crt", metav1.DeleteOptions{}),
		f.cluster.BindNodeProxier(ctx),
		f.cluster.Grant(ctx, secretsRole, rig.User("nobody"), rig.ReadRule("", "secrets")),
		f.setConfig("green")))

	start := func(p *rig.Proxy, node string, servers ...string) *rig.Agent {
		rig.Check(t, errors.Join(f.put(ctx, check.Key{Resource: check.Nodes, Name: node}, check.State{Exists: true, Group: "north"}), f.setAccess(ctx, node, true)))
		// Probes would pile up with the default linger.
		agent := p.NewAgent(t, rig.AgentOptions{Node: node, Servers: servers, Flags: []string{"--linger=30s"}})
		f.recordCalls(t, agent.Clients, node, check.NodeItself)
		return agent
	}
	var agents []*rig.Agent
	for i, apiServer := range []string{f.cluster.Addr, laggard: f.relay.addr} {
		uplink := rig.NewLink(t, apiServer)
		kubeconfig := rig.Must(f.cluster.Through(uplink.Addr))(t).Kubeconfig
		p := f.cluster.NewProxy(t, rig.ProxyOptions{Config: proxyConfig(f.facts[check.Key{Resource: check.Config}]), Kubeconfig: kubeconfig})
		f.replicas = append(f.replicas, &replica{Proxy: p, uplink: uplink, witness: start(p, fmt.Sprintf("witness-%d", i))})
		agents = append(agents, f.replicas[i].witness)
	}
	for i := range edges {
		e := &edge{pods: map[string]*rig.Clients{}, links: []*rig.Link{rig.NewLink(t, f.replicas[0].Addr), rig.NewLink(t, f.replicas[1].Addr)}}
		e.Agent = start(f.replicas[0].Proxy, fmt.Sprintf("edge-%d", i), e.links[i%2].Addr, e.links[1-i%2].Addr)
		rig.Check(t, f.createLease(ctx, e.Node))
		f.edges, agents = append(f.edges, e), append(agents, e.Agent)
	}
	f.givePods(t)
	f.workload = f.newWorkload(t, agents)
	for _, agent := range agents {
		t.Cleanup(f.observe(ctx, agent.Node, agent, false))
	}
	f.verify(t, f.settle(t))
	return f
}

// setConfig gives every replica a config that hides a class of ConfigMaps.
func (f *fleet) setConfig(class string) error {
	f.factsMu.Lock()
	defer f.factsMu.Unlock()
	key := check.Key{Resource: check.Config}
	return f.write(key, "", func(counter uint64) check.State {
		f.facts[key] = check.State{Counter: counter, Exists: true, Class: class}
		return f.facts[key]
	}, func() (err error) {
		for _, r := range f.replicas {
			err = errors.Join(err, r.WriteConfig(proxyConfig(f.facts[key])))
		}
		return err
	})
}

// setAccess grants or revokes a node's right to read Secrets.
func (f *fleet) setAccess(ctx context.Context, node string, granted bool) error {
	key := check.Key{Resource: check.Access, Name: node}
	var state check.State
	return f.write(key, "", func(counter uint64) check.State {
		state = check.State{Counter: counter, Exists: granted}
		return state
	}, func() error {
		f.factsMu.Lock()
		f.facts[key] = state
		f.factsMu.Unlock()
		return f.bind(ctx, node, granted)
	})
}

func (f *fleet) bind(ctx context.Context, node string, granted bool) error {
	user := rig.User("system:node:" + node)
	return rig.Poll(ctx, func() error {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		if granted {
			return f.cluster.Bind(ctx, secretsRole, user)
		}
		if err := f.cluster.Unbind(ctx, secretsRole, user); !apierrors.IsNotFound(err) {
			return err
		}
		return nil
	})
}

func (f *fleet) currentFacts() check.World {
	f.factsMu.Lock()
	defer f.factsMu.Unlock()
	return maps.Clone(f.facts)
}

// truth reads the world from the API server.
func (f *fleet) truth(ctx context.Context) (check.World, error) {
	world := f.currentFacts()
	for _, resource := range clusterResources() {
		list, err := clientFor(f.cluster.Clients, resource).List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, err
		}
		for i := range list.Items {
			world[check.Key{Resource: resource, Name: list.Items[i].GetName()}] = stateOf(&list.Items[i])
		}
	}
	return world, nil
}

// settle brings the fleet to a quiet point once faults and churn have stopped,
// and returns the history that ends there. If the fleet does not converge, that
// is for the checker to say.
func (f *fleet) settle(t *testing.T) *check.History {
	t.Helper()
	ctx := t.Context()
	for _, e := range f.edges { // a restore may have undone a grant or a revocation
		rig.Check(t, f.bind(ctx, e.Node, f.currentFacts()[check.Key{Resource: check.Access, Name: e.Node}].Exists))
	}
	rig.Eventually(t, func() error { return f.audit(ctx) })

	// A view can be right by chance while its watch is dead. One more write to
	// each resource rules that out, and leaves all other objects alone.
	anchors := check.World{{Resource: check.ConfigMaps, Name: check.StampedPrefix + "-" + anchor}: {Exists: true}}
	for _, resource := range clusterResources() {
		anchors[check.Key{Resource: resource, Name: anchor}] = check.State{Exists: true, Node: anchor}
	}
	for _, node := range f.nodes() {
		anchors[check.Key{Resource: check.Pods, Name: anchor + "-" + node}] = check.State{Exists: true, Node: node}
	}
	for key, state := range anchors {
		rig.Eventually(t, func() error { return f.put(ctx, key, state) })
	}

	var world check.World
	var read time.Time
	_ = rig.Poll(ctx, func() (err error) {
		if time.Since(read) > 5*time.Second { // a write that timed out may land late
			world, read = rig.Must(f.truth(ctx))(t), time.Now()
		}
		f.with(func(h *check.History) {
			if h.End = world; len(check.Convergence(h)) > 0 {
				err = errors.New("not converged")
			}
		})
		return err
	})
	// The views must stay as they are, and each replica forgets the rights that it
	// had last confirmed before this point.
	pause(ctx, 2*accessRecheck)
	return f.cut(rig.Must(f.truth(ctx))(t))
}

// verify runs the checkers, and returns how many violations they found.
func (f *fleet) verify(t *testing.T, h *check.History) int {
	t.Helper()
	violations := check.All(h)
	shown := map[string]int{}
	for _, v := range violations {
		if shown[v.Promise]++; shown[v.Promise] <= 2 {
			t.Errorf("%v\n%s", v, h.Excerpt(v))
		} else if shown[v.Promise] <= 12 {
			t.Error(v)
		}
	}
	return len(violations)
}

func (f *fleet) nodes() (names []string) {
	for _, r := range f.replicas {
		names = append(names, r.witness.Node)
	}
	for _, e := range f.edges {
		names = append(names, e.Node)
	}
	return names
}

// pause sets the length of a fault or the pace of the churn. It reports whether
// ctx is still alive.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
