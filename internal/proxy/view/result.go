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

// result is the chain's outcome for one object, encoded once for all nodes that share it.
type result struct {
	id       transport.ID
	object   *transport.Object // what streams are given; nil if hidden
	filtered *cache.Object     // what selectors apply to; nil if hidden or held
}

// Results with equal hashes are kept once. These are the hashes of those without content of their own.
const (
	hashUnchanged = iota
	hashHidden
	hashHeld
)

// selectedBy returns what a subscription with a selector gets. A held object passes
// any selector: its filtered labels are unknown, and leaving it out would delete it.
func (r *result) selectedBy(sel *selector.Selector) *transport.Object {
	if r.filtered != nil && sel.Narrows() && !sel.Matches(r.filtered) {
		return nil
	}
	return r.object
}

// unfilteredSize is what a plain watch would have carried for an object.
func unfilteredSize(sel *selector.Selector, o *cache.Object) int64 {
	if sel.Narrows() && !sel.Matches(o) {
		return 0
	}
	return int64(len(o.JSON()))
}

// newResult is the chain's filter.Finish. An outcome that cannot be encoded is held.
func (v *Views) newResult(resource schema.GroupVersionResource, source *cache.Object, outcome filter.Outcome) (r *result, hash uint64) {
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
		deleted := cow.String(u.Object, "metadata", "deletionTimestamp")
		r.object = transport.Hold{UID: source.UID(), DeletionTimestamp: deleted, DeletionGracePeriodSeconds: grace}.Object(key)
		return r, hashHeld
	case filtered == nil:
		return r, hashHidden
	}
	bookkeeping := len(filtered.JSON()) - len(filtered.Significant()) // resourceVersion and the like, at the end
	r.filtered, r.object = filtered, transport.NewObject(key, streamed, len(streamed)-bookkeeping, outcome.Unchanged)
	if outcome.Unchanged {
		return r, hashUnchanged
	}
	return r, maphash.Bytes(v.seed, streamed)
}

// encode returns the node's copy for lists and watches, if it gets one, and the JSON
// for its stream. That also carries the copy for gets, where a watch-only filter makes them differ.
func encode(source *cache.Object, outcome filter.Outcome) (forWatch *cache.Object, streamed []byte, err error) {
	forWatch = source
	if !outcome.Unchanged {
		if outcome.Object == nil {
			return nil, nil, nil
		}
		forWatch, err = cache.NewObject(outcome.Object)
	}
	forGet := forWatch
	if err == nil && outcome.Direct != nil {
		forGet, err = cache.NewObject(outcome.Direct)
	}
	if err != nil {
		return nil, nil, err
	}
	streamed, err = watchonly.Join(forWatch.JSON(), forGet.JSON())
	return forWatch, streamed, err
}

// report turns an outcome's errors and warnings into Events and log lines, each once.
func (v *Views) report(resource schema.GroupVersionResource, u *unstructured.Unstructured, outcome filter.Outcome) {
	ref := corev1.ObjectReference{APIVersion: u.GetAPIVersion(), Kind: u.GetKind(), Namespace: u.GetNamespace(), Name: u.GetName(), UID: u.GetUID()}
	about := []any{"resource", resource.GroupResource().String(), "namespace", ref.Namespace, "name", ref.Name}
	for _, w := range outcome.Warnings {
		first := v.Events.Warn(ref, w.Reason, w.Message)
		if first {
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
		first := v.Events.Warn(ref, "FilterFailed", message)
		if first {
			v.Log.Error("a filter failed", append(about, "error", err, "held", outcome.Held)...)
		}
	}
}

// Filter runs the chain for an object that did not come from the cache, such as the response to a write.
func (v *Views) Filter(node string, req filter.Request) filter.Outcome {
	req.Cache = v.Cache
	outcome := v.current.Load().runLive(node, req)
	if len(outcome.Errors) > 0 {
		// Warnings are left to subscriptions: this object may be a dry run.
		v.report(req.Resource, req.Object, filter.Outcome{Held: outcome.Held, Errors: outcome.Errors})
	}
	return outcome
}

// runLive runs the chain on the cache while that goes on. It runs again if the node's labels have
// changed meanwhile, since a filter would have had the old ones from the target and the new from the cache.
func (cs *chainState) runLive(node string, req filter.Request) (outcome filter.Outcome) {
	const maxRuns = 3
	now := cs.target(node)
	for range maxRuns {
		req.Target = now
		outcome = cs.chain.Run(req)
		if now = cs.target(node); !cs.chain.Distinguishes(req.Target, now) {
			break
		}
	}
	return outcome
}

func (cs *chainState) target(node string) *filter.Target {
	return filter.NewTarget(node, cs.stores[filter.Nodes()].Get(cache.Key{Name: node}))
}
