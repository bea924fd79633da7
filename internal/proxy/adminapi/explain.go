package adminapi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"edgeproxy.io/edgeproxy/internal/proxy/stepdiff"
	"edgeproxy.io/edgeproxy/internal/proxy/view"
	wire "edgeproxy.io/edgeproxy/internal/wire/adminapi"
	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

const (
	clusterTimeout = 10 * time.Second
	// confirmTimeout is how long a node may take to catch up and say so.
	confirmTimeout = 5 * time.Second
	explainTimeout = 2*clusterTimeout + confirmTimeout
	pollInterval   = 50 * time.Millisecond
)

// Explainer answers questions from one replica's filters and connections.
type Explainer struct {
	Cluster *rest.Config
	Views   *view.Views
	Server  *transport.Server
}

// Explain takes a question that has passed Check. It writes nothing, starts no
// informer, and sends the node no more than a ping.
func (x *Explainer) Explain(ctx context.Context, q wire.Question) (*wire.Explanation, error) {
	if x.Views.Chain() == nil {
		return nil, errors.New("this replica has not synced what its filters read; try again when it is ready")
	}
	resource, object, err := fetch(ctx, x.Cluster, q)
	if err != nil {
		return nil, err
	}
	objects := []*unstructured.Unstructured{object}
	if isSecrets(resource) {
		objects = append(objects, blank(object))
	}
	traces := x.Views.Trace(q.Node, resource, objects...)
	outcome := traces.Outcomes[0]
	e := &wire.Explanation{
		Node: q.Node, Registered: traces.Registered, Resource: resource.GroupResource().String(),
		Namespace: object.GetNamespace(), Name: object.GetName(), ResourceVersion: object.GetResourceVersion(), Result: resultOf(outcome),
	}
	switch {
	case slices.ContainsFunc(traces.Chain.ReadsFor(resource.GroupResource()), isSecrets):
		e.Filters = verdictsOnly(outcome)
	case isSecrets(resource):
		e.Filters = secretSteps(outcome, traces.Outcomes[1])
	default:
		e.Filters = stepsOf(outcome)
	}
	// Any filter may advise on any object, and quote it or what the filter reads.
	if !isSecrets(resource) && !slices.ContainsFunc(traces.Chain.Reads(), isSecrets) {
		for _, advice := range traces.Advice {
			e.Notes = append(e.Notes, advice.Filter+": "+advice.Message)
		}
	}
	e.Delivery, err = x.delivery(ctx, q.Node, resource.GroupResource(), object, outcome)
	return e, err
}

func resultOf(outcome filter.Outcome) wire.Result {
	switch {
	case outcome.Held:
		return wire.ResultHeld
	case outcome.Object == nil:
		return wire.ResultHidden
	case outcome.Unchanged:
		return wire.ResultUnchanged
	default:
		return wire.ResultChanged
	}
}

func stepsOf(outcome filter.Outcome) []wire.Step {
	steps := make([]wire.Step, len(outcome.Trace))
	for i, t := range outcome.Trace {
		steps[i] = wire.Step{
			Name: t.Name, Verdict: t.Verdict, WatchOnly: t.WatchOnly, Reads: slices.Clone(t.Reads), Diff: stepdiff.Of(t), Summary: stepdiff.Summary(t),
		}
		if t.Err != nil {
			steps[i].Error = t.Err.Error()
		}
		for _, w := range outcome.Warnings {
			if w.Filter == t.Name {
				steps[i].Warnings = append(steps[i].Warnings, w.Reason+": "+w.Message)
			}
		}
	}
	return steps
}

// delivery finds out whether the node has what the chain made of the object.
func (x *Explainer) delivery(ctx context.Context, node string, resource schema.GroupResource, object *unstructured.Unstructured, outcome filter.Outcome) (wire.Delivery, error) {
	offline := wire.Delivery{State: wire.StateOffline, Message: "the node is offline"}
	session := x.Server.Session(node)
	if session == nil {
		return offline, nil
	}
	source, err := cache.NewObject(object)
	if err != nil {
		return wire.Delivery{}, err
	}
	var filtered *cache.Object
	if outcome.Object != nil {
		if filtered, err = cache.NewObject(outcome.Object); err != nil {
			return wire.Delivery{}, errors.New("the filtered object cannot be encoded, and so is held; the proxy's log has the error")
		}
	}

	ctx, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	coverage, lag := x.awaitSent(ctx, node, resource, source)
	if len(coverage) > 0 && lag == "" && session.Confirm(ctx) != nil {
		lag = fmt.Sprintf("nothing waits to be sent, but the node did not confirm within %s; its link may be slow or dead", confirmTimeout)
	}
	if session.Err() != nil {
		return offline, nil
	}

	d := wire.Delivery{Subscriptions: subscriptionsOf(coverage, filtered)}
	sent := slices.ContainsFunc(d.Subscriptions, func(s wire.Subscription) bool { return s.Sent })
	switch {
	case len(coverage) == 0:
		d.State, d.Message = wire.StateUnsubscribed, "the node has no subscription for this object: nothing on it lists or watches the object, or it was refused"
	case lag != "":
		d.State, d.Message = wire.StateBehind, lag
	case outcome.Held && sent:
		d.State, d.Message = wire.StateHeld, "a filter failed, so the node keeps an earlier copy"
	case outcome.Held:
		d.State, d.Message = wire.StateHeld, "a filter failed, so the node has no copy"
	case filtered == nil:
		d.State, d.Message = wire.StateHidden, "a filter hides the object, so the node has no copy"
	case !slices.ContainsFunc(d.Subscriptions, func(s wire.Subscription) bool { return s.Selected }):
		d.State, d.Message = wire.StateUnselected, "the selectors of the node's subscriptions leave the object out"
	case !sent:
		d.State, d.Message = wire.StateBehind, "the node has no copy; the object, or something that the filters read, has just changed, so ask again"
	default:
		d.State, d.Message = wire.StateCurrent, "the node has confirmed that it has the latest version"
	}
	return d, nil
}

// awaitSent waits until source has left for the node. If ctx ends first, lag says
// where it is stuck.
func (x *Explainer) awaitSent(ctx context.Context, node string, resource schema.GroupResource, source *cache.Object) (coverage []view.Coverage, lag string) {
	_ = wait.PollUntilContextCancel(ctx, pollInterval, true, func(context.Context) (done bool, _ error) {
		coverage, lag = x.Views.Coverage(node, resource, source.Key()), ""
		switch {
		case slices.ContainsFunc(coverage, func(c view.Coverage) bool { return c.Cached == nil || c.Cached.Version() < source.Version() }):
			lag = "the replica's cache does not have the latest version yet"
		case slices.ContainsFunc(coverage, func(c view.Coverage) bool { return c.Pending }):
			lag = "a change still waits to be sent to the node"
		}
		return lag == "", nil
	})
	return coverage, lag
}

// subscriptionsOf takes a nil filtered for an object that is hidden or held.
func subscriptionsOf(coverage []view.Coverage, filtered *cache.Object) []wire.Subscription {
	var subscriptions []wire.Subscription
	for _, c := range coverage {
		s := wire.Subscription{
			Caller: "node", Version: c.Query.Resource.Version, Namespace: c.Query.Namespace,
			LabelSelector: c.Query.LabelSelector, FieldSelector: c.Query.FieldSelector, Sent: c.Present, Pending: c.Pending,
			Selected: filtered != nil && c.Selector.Query.Matches(filtered) && c.Selector.Matches(filtered),
		}
		if c.ByToken {
			s.Caller = "token"
		}
		subscriptions = append(subscriptions, s)
	}
	slices.SortFunc(subscriptions, func(a, b wire.Subscription) int { return cmp.Compare(a.Scope(), b.Scope()) })
	return subscriptions
}
