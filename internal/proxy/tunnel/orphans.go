package tunnel

import (
	"context"
	"net"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"edgeproxy.io/edgeproxy/internal/kube/edgelabel"
	"edgeproxy.io/edgeproxy/internal/kube/nodeready"
	"edgeproxy.io/edgeproxy/internal/proxy/tunnel/route"
	"edgeproxy.io/edgeproxy/pkg/cache"
)

// An orphan is a Node for which no replica answers: its Record names a port that is
// closed, or it is offline and has no Record. Any replica takes it over. With the
// tunnel on, kubectl then hears at once that the node is offline, and with the tunnel
// off the Node gets its real address back.
const (
	sweepEvery       = 10 * time.Second
	probeTimeout     = 2 * time.Second
	concurrentProbes = 32
)

func labelsOf(node *cache.Object) labels.Set { return node.Labels() }

// mayBeOrphan leaves out the Nodes that report to the cluster, if the tunnel is on:
// the replicas that hold their links see to them.
func (r *router) mayBeOrphan(node *cache.Object, record *route.Record) bool {
	if !r.Config.Enabled {
		return record != nil
	}
	ready := nodeready.Status(node.JSON())
	if record != nil {
		return ready != corev1.ConditionTrue && ready != corev1.ConditionFalse
	}
	return ready == corev1.ConditionUnknown && labelsOf(node)[edgelabel.Key] == edgelabel.Value && r.selector.Matches(labelsOf(node))
}

// sweep has the orphans reconciled, and the nodes that wait for a port, which another program may have freed.
func (r *router) sweep(ctx context.Context) {
	r.wakePortless()
	r.mu.Lock()
	suspects := r.suspects.UnsortedList()
	r.mu.Unlock()
	var probes errgroup.Group
	probes.SetLimit(concurrentProbes)
	for _, name := range suspects {
		node, state := r.nodes.Get(cache.Key{Name: name}), r.state(name)
		// Replicas that cannot reach each other's ports would take a Node in turns for ever.
		if node == nil || state.link != nil || state.adopted || r.ports.has(name) {
			continue
		}
		probes.Go(func() error {
			if !answers(ctx, route.RecordOf(node.JSON())) && ctx.Err() == nil {
				r.update(name, func(s *nodeState) { s.orphanedAt = node.Version() })
				r.queue.Add(name)
			}
			return nil
		})
	}
	_ = probes.Wait() // none fails
}

// answers reports whether something listens where a Record says. It sends nothing there.
func answers(ctx context.Context, record *route.Record) bool {
	if record == nil || record.Address == "" {
		return false
	}
	dialer := net.Dialer{Timeout: probeTimeout}
	conn, err := dialer.DialContext(ctx, "tcp", net.JoinHostPort(record.Address, strconv.Itoa(int(record.Port))))
	if err != nil {
		return false
	}
	_ = conn.Close()
	return true
}
