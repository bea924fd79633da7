package view

import (
	"hash/maphash"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/internal/proxy/selector"
	"edgeproxy.io/edgeproxy/internal/wire/watchonly"
	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// result is what the nodes that share it get for one object.
type result struct {
	id transport.ID
	// wire is nil if the object is hidden.
	wire *transport.Object
	// filtered is what selectors apply to. It is nil if the object is hidden or held.
	filtered *cache.Object
}

// The sums of the results that have no content of their own.
const (
	sumUnchanged = iota
	sumHidden
	sumHeld
)

// selectedBy returns what a subscription with a selector gets. A hold stands
// regardless, since nothing is known of the object that it stands for.
func (r *result) selectedBy(sel *selector.Selector) *transport.Object {
	if r.filtered != nil && sel.Narrows() && !sel.Matches(r.filtered) {
		return nil
	}
	return r.wire
}

// unfilteredSize is what a plain watch would have carried for an object.
func unfilteredSize(sel *selector.Selector, o *cache.Object) int64 {
	if sel.Narrows() && !sel.Matches(o) {
		return 0
	}
	return int64(len(o.JSON()))
}

// finish encodes an outcome, once for all nodes that share it.
func (v *Views) finish(resource schema.GroupVersionResource, source *cache.Object, outcome filter.Outcome) (r *result, sum uint64) {
	key := source.Key()
	r = &result{id: transport.IDOf(key)}
	filtered, streamed, err := encode(source, outcome)
	if err != nil {
		outcome.Held, outcome.Errors = true, append(outcome.Errors, err)
	}
	if len(outcome.Errors)+len(outcome.Warnings) > 0 {
		v.report(resource, v.Cache.Decode(source), outcome)
	}

	switch {
	case outcome.Held:
		u := v.Cache.Decode(source)
		grace, _ := cow.Int(u.Object, "metadata", "deletionGracePeriodSeconds")
		r.wire = transport.Hold{
			UID: source.UID(), DeletionTimestamp: cow.String(u.Object, "metadata", "deletionTimestamp"), DeletionGracePeriodSeconds: grace,
		}.Object(key)
		return r, sumHeld
	case filtered == nil:
		return r, sumHidden
	}
	bookkeeping := len(filtered.JSON()) - len(filtered.Significant())
	r.filtered, r.wire = filtered, transport.NewObject(key, streamed, len(streamed)-bookkeeping, outcome.Unchanged)
	if outcome.Unchanged {
		return r, sumUnchanged
	}
	return r, maphash.Bytes(v.seed, streamed)
}

// encode returns the node's copy, if it gets one, and the JSON that it is sent.
func encode(source *cache.Object, outcome filter.Outcome) (listed *cache.Object, streamed []byte, err error) {
	switch {
	case outcome.Unchanged:
		listed = source
	case outcome.Object == nil:
		return nil, nil, nil
	default:
		if listed, err = cache.NewObject(outcome.Object); err != nil {
			return nil, nil, err
		}
	}
	got := listed
	if outcome.Direct != nil {
		if got, err = cache.NewObject(outcome.Direct); err != nil {
			return nil, nil, err
		}
	}
	streamed, err = watchonly.Join(listed.JSON(), got.JSON())
	return listed, streamed, err
}

// report makes an outcome's errors and warnings known, each once.
func (v *Views) report(resource schema.GroupVersionResource, u *unstructured.Unstructured, outcome filter.Outcome) {
	ref := corev1.ObjectReference{APIVersion: u.GetAPIVersion(), Kind: u.GetKind(), Namespace: u.GetNamespace(), Name: u.GetName(), UID: u.GetUID()}
	about := []any{"resource", resource.GroupResource().String(), "namespace", ref.Namespace, "name", ref.Name}
	for _, w := range outcome.Warnings {
		if v.Events.Warn(ref, w.Reason, w.Message) {
			v.Metrics.Warned(w.Filter)
			v.Log.Warn(w.Message, append(about, "filter", w.Filter, "reason", w.Reason)...)
		}
	}
	for _, err := range outcome.Errors {
		// An error may quote the object, and more people read Events than Secrets.
		message := err.Error()
		if resource.Resource == "secrets" {
			message = "a filter failed on this Secret; the proxy's log has the error"
		}
		if v.Events.Warn(ref, "FilterFailed", message) {
			v.Log.Error("a filter failed", append(about, "error", err, "held", outcome.Held)...)
		}
	}
}

// Filter runs the chain for an object that did not come from the cache.
func (v *Views) Filter(node string, req filter.Request) filter.Outcome {
	g := v.current.Load()
	req.Cache, req.Target = v.Cache, g.target(node)
	outcome := g.chain.Run(req)
	if len(outcome.Errors) > 0 {
		// Warnings are left to subscriptions: this object may be a dry run.
		v.report(req.Resource, req.Object, filter.Outcome{Held: outcome.Held, Errors: outcome.Errors})
	}
	return outcome
}

func (g *generation) target(node string) *filter.Target {
	return filter.NewTarget(node, g.stores[filter.Nodes()].Get(cache.Key{Name: node}))
}
