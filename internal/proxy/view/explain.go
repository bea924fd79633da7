package view

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/internal/proxy/selector"
	"edgeproxy.io/edgeproxy/internal/proxy/tunnel/route"
	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// Traces are runs of one chain for one node, at one moment, for `edgeproxy explain`.
type Traces struct {
	Chain      *filter.Chain
	Registered bool // the node has a Node object
	Outcomes   []filter.Outcome
	Advice     []filter.Advice // about the first object
}

// Trace runs the chain over each object as for a watch. Unlike Filter, it raises
// no Event, and logs and counts nothing. There must be a chain.
func (v *Views) Trace(node string, resource schema.GroupVersionResource, objects ...*unstructured.Unstructured) Traces {
	var t Traces
	// A trace describes what a filter read after the run, so the cache must not change in between.
	v.Cache.Freeze(func() {
		cs := v.current.Load()
		t.Chain, t.Registered = cs.chain, cs.stores[filter.Nodes()].Get(cache.Key{Name: node}) != nil
		for i, o := range objects {
			request := filter.Request{Cache: v.Cache, Resource: resource, Object: o, Target: cs.target(node), Explain: true, Unrecorded: true}
			outcome := cs.chain.Run(request)
			if i == 0 {
				t.Advice = cs.chain.Advise(request, outcome.Trace)
			}
			// The step that no config names is shown only where it has done something.
			outcome.Trace = slices.DeleteFunc(outcome.Trace, func(step filter.StepTrace) bool {
				return step.Name == route.StepName && step.Verdict == filter.Kept
			})
			t.Outcomes = append(t.Outcomes, outcome)
		}
	})
	return t
}

// Coverage says whether one of a node's subscriptions has been sent one object.
type Coverage struct {
	Query    transport.Query
	Selector *selector.Selector
	ByToken  bool          // a pod, not the node, subscribed
	Cached   *cache.Object // the version to which Delivery refers, or nil
	transport.Delivery
}

// Coverage lists the node's subscriptions, in any version of the resource, whose
// namespace and name selectors admit an object.
func (v *Views) Coverage(name string, resource schema.GroupResource, key cache.Key) []Coverage {
	// During a reload, a stream may not yet know what the new chain wants of it.
	v.fullScan.Lock()
	defer v.fullScan.Unlock()
	admits := func(s *subscription) bool {
		q := s.selector.Query
		connected := s.stream.Session().Err() == nil
		admitsKey := (q.Namespace == "" || q.Namespace == key.Namespace) && (q.Name == "" || q.Name == key.Name)
		return connected && admitsKey && s.store.Resource().GroupResource() == resource
	}
	var found []Coverage
	for _, s := range v.subscriptionsOf(name, admits) {
		s.worker.do(func() {
			found = append(found, Coverage{
				Query: s.stream.Query(), Selector: s.selector, ByToken: s.stream.Token() != "",
				Cached: s.worker.snapshot.Get(s.store.Resource(), key), Delivery: s.stream.Delivery(transport.IDOf(key)),
			})
		})
	}
	return found
}
