package view

import (
	"context"

	"edgeproxy.io/edgeproxy/internal/proxy/access"
	"edgeproxy.io/edgeproxy/internal/proxy/metrics"
	"edgeproxy.io/edgeproxy/internal/proxy/selector"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// authorise checks the caller's right to a stream, and ends the stream if that is withdrawn.
func (v *Views) authorise(ctx context.Context, stream *transport.Stream, sel *selector.Selector) error {
	q := stream.Query()
	countDenial := func(err error) error {
		if access.Denied(err) {
			v.Metrics.Refused(metrics.Forbidden)
		}
		return err
	}
	action := access.Action{
		Verb: "watch", Resource: q.Resource, Namespace: q.Namespace, Name: sel.Query.Name,
		LabelSelector: q.LabelSelector, FieldSelector: q.FieldSelector,
	}
	revoke := func(err error) { stream.End(countDenial(err)) }
	return countDenial(v.Access.Monitor(ctx, access.Caller{Node: stream.Session().Node(), Token: stream.Token()}, action, revoke))
}
