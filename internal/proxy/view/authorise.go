package view

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"edgeproxy.io/edgeproxy/internal/proxy/access"
	"edgeproxy.io/edgeproxy/internal/proxy/metrics"
	"edgeproxy.io/edgeproxy/internal/proxy/selector"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// reviewRetry lies between attempts to have a stream's newer token reviewed.
const reviewRetry = 5 * time.Second

// authorisation is a stream's right to its view, by the newest token that could be reviewed.
type authorisation struct {
	views  *Views
	stream *transport.Stream
	action access.Action
	token  string
	stop   context.CancelFunc // ends the monitoring of token
}

// authorise checks the caller's right to a stream, and ends the stream if that is withdrawn.
func (v *Views) authorise(ctx context.Context, stream *transport.Stream, sel *selector.Selector) error {
	q := stream.Query()
	a := &authorisation{views: v, stream: stream, action: access.Action{
		Verb: "watch", Resource: q.Resource, Namespace: q.Namespace, Name: sel.Query.Name,
		LabelSelector: q.LabelSelector, FieldSelector: q.FieldSelector,
	}}
	if stream.Token() == "" {
		return a.monitor(ctx, "")
	}
	if err := a.take(ctx, stream.Token()); err != nil {
		return err
	}
	stream.OnToken(func() { a.renew(ctx) })
	return nil
}

func (a *authorisation) monitor(ctx context.Context, token string) error {
	countDenial := func(err error) error {
		if access.Denied(err) {
			a.views.Metrics.Refused(metrics.Forbidden)
		}
		return err
	}
	revoke := func(err error) { a.stream.End(countDenial(err)) }
	return countDenial(a.views.Access.Monitor(ctx, access.Caller{Node: a.stream.Session().Node(), Token: token}, a.action, revoke))
}

// take puts a token in place of the present one, if it has the right.
func (a *authorisation) take(ctx context.Context, token string) error {
	ctx, stop := context.WithCancel(ctx)
	if err := a.monitor(ctx, token); err != nil {
		stop()
		return err
	}
	if a.stop != nil {
		a.stop()
	}
	a.token, a.stop = token, stop
	return nil
}

// renew moves to the stream's newest token. Until that gets a verdict, the last one's stands.
func (a *authorisation) renew(ctx context.Context) {
	_ = wait.PollUntilContextCancel(ctx, reviewRetry, true, func(ctx context.Context) (bool, error) { // it fails only once the stream has ended
		newest := a.stream.Token()
		if newest == a.token {
			return true, nil
		}
		err := a.take(ctx, newest)
		if access.Denied(err) {
			a.stream.End(err)
		}
		return err == nil, nil
	})
}
