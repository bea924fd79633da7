package fault

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/fault/check"
	"edgeproxy.io/edgeproxy/test/rig"
)

// errMissed means that a fault did not find its moment: a write to interrupt,
// say, or a right to revoke. It is not counted.
var errMissed = errors.New("the fault missed")

// faultKind is one way to do harm.
type faultKind struct {
	name string
	// copies is how often it is in each deck. Those that take long come once.
	copies int
	// inject does the harm, undoes it and names its target.
	inject func(*injection, context.Context) (target string, err error)
}

func faultKinds() []faultKind {
	return []faultKind{
		{"proxy killed", 2, (*injection).killProxy},
		{"proxy killed in a forwarded write", 2, (*injection).killProxyInWrite},
		{"agent killed", 2, (*injection).killAgent},
		{"agent killed in a disk write", 2, (*injection).killAgentInWrite},
		{"API server restarted", 1, (*injection).restartAPIServer},
		{"etcd compacted", 1, (*injection).compact},
		{"etcd restored", 1, (*injection).restore},
		{"replica lagging", 2, (*injection).lag},
		{"link cut", 1, (*injection).cutLink},
		{"link cut beyond the verdict", 1, (*injection).cutLinkBeyondVerdict},
		{"link half-open", 1, (*injection).halfOpenLink},
		{"link stalled", 2, (*injection).stallLink},
		{"link slow", 2, (*injection).slowLink},
		{"two agents with one identity", 2, (*injection).twin},
		{"access revoked", 2, (*injection).revoke},
		{"greedy pods", 1, (*injection).greedyPods},
		{"authoriser failing", 1, (*injection).failAuthoriser},
		{"replica without the API server", 1, (*injection).cutOffReplica},
		{"disk slow", 1, (*injection).slowDisk},
		{"agent killed on a slow disk", 1, (*injection).killAgentOnSlowDisk},
	}
}

// injection is one fault with all that the seed decided about it.
type injection struct {
	*fleet
	faultKind
	delay, hold time.Duration
	edge        *edge
	replica     *replica
	// variant chooses between two ways to do the harm.
	variant bool
	// from is when it began, which is later than planned if it had to wait its turn.
	from time.Duration
}

func (f *fleet) plan(kind faultKind, random *rand.Rand, window time.Duration) *injection {
	return &injection{
		fleet: f, faultKind: kind, edge: pick(random, f.edges...), replica: pick(random, f.replicas...), variant: pick(random, false, true),
		delay: time.Duration(random.Int64N(int64(window))), hold: time.Second + time.Duration(random.Int64N(int64(3*time.Second))),
	}
}

func (in *injection) run(ctx context.Context) error {
	pause(ctx, in.delay)
	in.from = in.now()
	target, err := in.inject(in, ctx)
	if errors.Is(err, errMissed) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("%s %s: %w", in.name, target, err)
	}
	in.with(func(h *check.History) {
		h.Faults = append(h.Faults, check.Fault{Span: check.Span{From: in.from, To: in.now()}, Kind: in.name, Target: target})
	})
	return nil
}

func (in *injection) take(turn *sync.Mutex) (release func()) {
	turn.Lock()
	in.from = in.now()
	return turn.Unlock
}

func (in *injection) killProxy(ctx context.Context) (string, error) {
	defer in.take(&in.replica.turn)()
	return in.crashReplica(ctx)
}

func (in *injection) killProxyInWrite(ctx context.Context) (string, error) {
	defer in.take(&in.replica.turn)()
	if in.replica.witness.Ready(ctx) != nil {
		return "", errMissed
	}
	sent, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		in.appendThrough(ctx, in.replica.witness, sync.OnceFunc(func() { close(sent) }))
	}()
	defer func() { <-done }()
	select {
	case <-sent:
		pause(ctx, in.hold/1000) // some writes reach the API server, and some do not
	case <-done:
	}
	select {
	case <-done:
		return "", errMissed
	default:
		return in.crashReplica(ctx)
	}
}

func (in *injection) crashReplica(ctx context.Context) (string, error) {
	in.replica.Kill()
	pause(ctx, in.hold)
	return "of " + in.replica.witness.Node, in.replica.Restart(ctx)
}

func (in *injection) killAgent(ctx context.Context) (string, error) {
	defer in.take(&in.edge.processTurn)()
	return in.crashAgentAfterChange(ctx)
}

// crashAgentAfterChange strikes just after a client has been told of a change, and keeps
// the agent offline at first, so that it has to serve whatever its disk holds.
func (in *injection) crashAgentAfterChange(ctx context.Context) (string, error) {
	defer in.take(&in.edge.linkTurn)()
	for fresh := false; !fresh && in.now() < in.from+requestTimeout && pause(ctx, 5*time.Millisecond); {
		in.with(func(h *check.History) {
			last := h.Sightings[len(h.Sightings)-1]
			fresh = last.At > in.from && last.Event == check.Changed && h.Observers[last.Observer].Agent == in.edge.Node
		})
	}
	for _, link := range in.edge.links {
		link.Refuse()
		defer link.Restore()
	}
	defer pause(ctx, 2*time.Second)
	return in.crashAgent(ctx)
}

// killAgentInWrite strikes as soon as a commit has touched the store's file.
func (in *injection) killAgentInWrite(ctx context.Context) (string, error) {
	defer in.take(&in.edge.processTurn)()
	path := filepath.Join(in.edge.DataDir, "store.db")
	before, err := os.Stat(path)
	if err != nil {
		return in.edge.Node, err
	}
	for in.now() < in.from+requestTimeout && pause(ctx, 200*time.Microsecond) {
		if now, err := os.Stat(path); err == nil && !now.ModTime().Equal(before.ModTime()) {
			return in.crashAgent(ctx)
		}
	}
	return "", errMissed
}

func (in *injection) crashAgent(ctx context.Context) (string, error) {
	in.from = in.now()
	in.edge.Kill()
	pause(ctx, in.hold)
	return in.edge.Node, in.edge.Restart(ctx)
}

func (in *injection) restartAPIServer(ctx context.Context) (string, error) {
	defer in.take(&in.clusterTurn)()
	return "", in.cluster.RestartAPIServer(ctx)
}

// compact also restarts the API server, whose watch cache would bridge the gap.
func (in *injection) compact(ctx context.Context) (string, error) {
	defer in.take(&in.clusterTurn)()
	return "", errors.Join(in.cluster.Compact(ctx), in.cluster.RestartAPIServer(ctx))
}

func (in *injection) restore(ctx context.Context) (string, error) {
	defer in.take(&in.clusterTurn)()
	snapshot, err := in.cluster.Snapshot(ctx)
	if err != nil {
		return "", err
	}
	pause(ctx, in.hold)
	err = in.cluster.Restore(ctx, snapshot)
	in.with(func(h *check.History) { h.Restores = append(h.Restores, check.Span{From: in.from, To: in.now()}) })
	return "", errors.Join(err, os.RemoveAll(snapshot))
}

// lag lets a node get ahead on one replica, and then drives it to the other. It
// counts only if the node is seen to be ahead, and then to arrive.
func (in *injection) lag(ctx context.Context) (string, error) {
	defer in.take(&in.lagTurn)()
	defer in.take(&in.edge.linkTurn)()
	behind, ahead := in.edge.links[laggard], in.edge.links[1-laggard]
	in.relay.holding.Store(true)
	defer in.relay.holding.Store(false)
	behind.Cut()
	defer behind.Restore()
	pause(ctx, in.hold)

	ctx, cancel := context.WithTimeout(ctx, 2*requestTimeout)
	defer cancel()
	for !in.isAhead(ctx) {
		if !pause(ctx, 250*time.Millisecond) {
			return "", errMissed
		}
	}
	connections := behind.Connections()
	behind.Restore()
	ahead.Cut()
	defer ahead.Restore()
	for behind.Connections() == connections {
		if !pause(ctx, 50*time.Millisecond) {
			return "", errMissed
		}
	}
	pause(ctx, 3*time.Second)
	return "for " + in.edge.Node, nil
}

// isAhead reports whether the node has a newer ConfigMap than any that the
// lagging replica has, while both that replica and the API server are serving.
func (in *injection) isAhead(ctx context.Context) bool {
	newest := func(clients *rig.Clients) (counter uint64) {
		if list, err := clientFor(clients, check.ConfigMaps).List(ctx, metav1.ListOptions{}); err == nil {
			for i := range list.Items {
				if state := stateOf(&list.Items[i]); state.Class == "" && state.Group == "" { // all nodes see these
					counter = max(counter, state.Counter)
				}
			}
		}
		return counter
	}
	witness := in.replicas[laggard].witness
	onNode, onReplica := newest(in.edge.Clients), newest(witness.Clients)
	return onReplica > 0 && onNode > onReplica && witness.Ready(ctx) == nil && newest(in.cluster.Clients) > 0
}

// onLinks harms both links of a node for a while.
func (in *injection) onLinks(ctx context.Context, harm, mend func(*rig.Link)) (string, error) {
	defer in.take(&in.edge.linkTurn)()
	for _, link := range in.edge.links {
		harm(link)
		defer mend(link)
	}
	pause(ctx, in.hold)
	return in.edge.Node, nil
}

func (in *injection) cutLink(ctx context.Context) (string, error) {
	return in.onLinks(ctx, (*rig.Link).Cut, (*rig.Link).Restore)
}

// cutLinkBeyondVerdict counts its time from when the cluster has overruled the node's kubelet.
func (in *injection) cutLinkBeyondVerdict(ctx context.Context) (string, error) {
	defer in.take(&in.edge.linkTurn)()
	for _, link := range in.edge.links {
		link.Cut()
		defer link.Restore()
	}
	for !in.workload.hasVerdict(in.edge.Node) {
		if !pause(ctx, 100*time.Millisecond) || in.now() > in.from+requestTimeout {
			return "", errMissed
		}
	}
	pause(ctx, in.hold)
	return in.edge.Node, nil
}

func (in *injection) stallLink(ctx context.Context) (string, error) {
	return in.onLinks(ctx, (*rig.Link).Stall, (*rig.Link).Restore)
}

// halfOpenLink leaves it to the agent to notice.
func (in *injection) halfOpenLink(ctx context.Context) (string, error) {
	return in.onLinks(ctx, (*rig.Link).HalfOpen, func(*rig.Link) {})
}

func slowShape() rig.Shape { return rig.Shape{BitsPerSecond: 64_000, Delay: 300 * time.Millisecond} }

func (in *injection) slowLink(ctx context.Context) (string, error) {
	in.hold *= 2
	return in.onLinks(ctx, func(l *rig.Link) { l.SetShape(slowShape()) }, func(l *rig.Link) { l.SetShape(rig.Shape{}) })
}

// twin starts a second agent with a node's certificate, and keeps the first on
// the same replica, where the two displace each other.
func (in *injection) twin(ctx context.Context) (string, error) {
	defer in.take(&in.edge.linkTurn)()
	in.edge.links[1].Cut()
	defer in.edge.links[1].Restore()
	twin, err := in.replicas[0].StartAgent(ctx, rig.AgentOptions{Node: in.edge.Node, Cert: in.edge.Cert, NoWait: true})
	if err != nil {
		return in.edge.Node, err
	}
	defer twin.Kill()
	if err := twin.AwaitListening(ctx); err != nil {
		return in.edge.Node, err
	}
	defer in.observe(ctx, fmt.Sprintf("twin-%d-of-%s", in.from.Milliseconds(), in.edge.Node), twin, true)()
	pause(ctx, 2*in.hold)
	return in.edge.Node, nil
}

// revoke lasts beyond the next quiet point, where the node must have been told,
// and through the round after it, in which no Secret may reach the node.
func (in *injection) revoke(ctx context.Context) (string, error) {
	defer in.take(&in.edge.processTurn)()
	if !in.currentFacts()[check.Key{Resource: check.Access, Name: in.edge.Node}].Exists {
		return "", errMissed
	}
	return in.edge.Node, in.setAccess(ctx, in.edge.Node, false)
}
