package tunnel

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"edgeproxy.io/edgeproxy/internal/proxy/access"
	"edgeproxy.io/edgeproxy/internal/proxy/tunnel/route"
	"edgeproxy.io/edgeproxy/pkg/cache"
)

const patchTimeout = 30 * time.Second

// reconcile brings one Node, and its port, in line with what this replica knows.
func (r *router) reconcile(ctx context.Context, name string) error {
	node, state := r.nodes.Get(cache.Key{Name: name}), r.state(name)
	if node == nil {
		r.release(name)
		r.forget(name)
		return nil
	}
	if node.Version() == state.patchedAt {
		return nil // the patch has yet to reach the cache
	}
	current := route.Read(node.JSON())
	held := r.leadsHere(current.Record) && r.ports.resume(name, current.Record.Port)
	connected, orphan := state.link != nil, state.orphanedAt == node.Version()
	selected := r.Config.Enabled && !r.stopping.Load() && r.selector.Matches(labelsOf(node))
	switch {
	case !selected && current.Record == nil, !held && !connected && !orphan:
		r.release(name)
		return nil
	case !held && connected && !state.entitled:
		r.release(name)
		r.confirm(state.link)
		return nil
	}

	// An offline node keeps its port, to say that it is offline. But if something has
	// changed the status meanwhile, kubelet reaches the cluster in another way.
	wanted, port := current.Real(), int32(0)
	if selected && (connected || orphan || current.Routed()) {
		port = r.portFor(name, connected)
	}
	if port != 0 {
		wanted = current.Via(r.ports.address, port)
	}
	if !wanted.Equal(current) {
		if written, err := r.write(ctx, node, wanted); !written {
			return err
		}
	}
	if port == 0 && r.ports.release(name) {
		r.wakePortless()
	}
	r.update(name, func(s *nodeState) {
		// A node without a port stays entitled, or each try for one would cost a ping.
		s.entitled = s.entitled && (s.link != state.link || port == 0 && current.Record == nil)
		s.adopted = s.adopted || orphan
	})
	return nil
}

// portFor returns a node's port, or 0 if there is none left. Half of the range is kept for connected nodes.
func (r *router) portFor(node string, connected bool) int32 {
	if !connected {
		return r.ports.allocate(node, r.ports.size()/2)
	}
	port := r.ports.allocate(node, 0)
	r.mu.Lock()
	defer r.mu.Unlock()
	if port != 0 {
		r.portless.Delete(node)
	} else if !r.portless.Has(node) {
		r.portless.Insert(node)
		r.Log.Warn("no tunnel port is left for a node, which works without a tunnel; widen tunnel.ports, or add a replica", "node", node, "ports", r.Config.Ports)
	}
	return port
}

// release closes a node's port, if it has one, and stops waiting for one.
func (r *router) release(node string) {
	r.mu.Lock()
	r.portless.Delete(node)
	r.mu.Unlock()
	if r.ports.release(node) {
		r.wakePortless()
	}
}

func (r *router) wakePortless() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for node := range r.portless {
		r.queue.Add(node)
	}
}

// forget drops the state of a node that has neither a Node nor a link.
func (r *router) forget(node string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if s := r.states[node]; s != nil && s.link == nil {
		delete(r.states, node)
	}
}

// write patches a Node as that node, so the proxy needs no right to write Nodes.
// If it neither writes nor fails, the node is reconciled again later.
func (r *router) write(ctx context.Context, node *cache.Object, wanted route.Endpoint) (written bool, err error) {
	name := node.Key().Name
	var allowed bool
	r.update(name, func(s *nodeState) { allowed = s.writes.Allow() })
	if !allowed && !r.stopping.Load() {
		r.queue.AddAfter(name, time.Second)
		return false, nil
	}
	client, err := corev1client.NewForConfigAndClient(r.Cluster, &http.Client{Transport: r.transports.As(access.Caller{Node: name})})
	if err != nil {
		return false, err
	}
	switch err := patch(ctx, client, name, strconv.FormatUint(node.Version(), 10), wanted); {
	case apierrors.IsConflict(err), apierrors.IsNotFound(err):
		return false, nil // the cache is about to report the change
	case err != nil:
		r.patches.WithLabelValues(failure).Inc()
		return false, err
	}
	r.patches.WithLabelValues(success).Inc()
	r.update(name, func(s *nodeState) { s.patchedAt = node.Version() })
	r.Log.Debug("wrote a node's address", "node", name, "port", wanted.Port, "tunnel", wanted.Record != nil)
	return true, nil
}

func patch(ctx context.Context, client corev1client.NodesGetter, node, version string, wanted route.Endpoint) error {
	ctx, cancel := context.WithTimeout(ctx, patchTimeout)
	defer cancel()
	patched, err := client.Nodes().Patch(ctx, node, types.MergePatchType, wanted.Patch(version), metav1.PatchOptions{FieldManager: "edgeproxy"}, "status")
	if err == nil && patched.ResourceVersion == version {
		return errors.New("the API server took the patch and changed nothing; look for a mutating webhook or policy")
	}
	return err
}
