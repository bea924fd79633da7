package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"edgeproxy.io/edgeproxy/internal/agent/limits"
	"edgeproxy.io/edgeproxy/internal/kube/apirequest"
	"edgeproxy.io/edgeproxy/internal/wire/relay"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// serveStream relays an exec, an attach, a port-forward, a proxy request or a followed log.
func (q *request) serveStream() error {
	if q.seats != nil {
		if !q.seats.streams.TryAcquire(1) {
			q.Limits.Reached(limits.Streams, q.caller.Owner)
			return apierrors.NewTooManyRequests(fmt.Sprintf("this caller has reached its limit of %d streams on this node", limits.MaxStreams), 1)
		}
		defer q.seats.streams.Release(1)
	}
	switched := false
	defer func() {
		if switched { // the server does not report the end of a connection that it has given up
			q.connections.changed(connectionOf(q.r), http.StateClosed)
		}
	}()
	err := relay.Forward(q.w, q.r, relay.RoundTripperFunc(func(request *http.Request) (*http.Response, error) {
		response, err := q.openStream(request)
		switched = err == nil && response.StatusCode == http.StatusSwitchingProtocols
		return response, err
	}))
	if errors.Is(err, transport.ErrNoPipes) {
		return apirequest.ErrNoTunnel()
	}
	return err
}

// openStream sends a stream's request as its caller. Like do, it bridges a token that expired in an outage.
func (q *request) openStream(request *http.Request) (response *http.Response, err error) {
	// The renewal of a token uses the same Link, and is an ordinary call.
	const streamURI = ""
	hasBody := request.Body != nil
	link := linkFunc(func(ctx context.Context, call transport.Request) (transport.Response, error) {
		if call.URI != streamURI {
			return q.Link.Do(ctx, call)
		}
		if response != nil {
			if hasBody { // it cannot be sent again, but the caller's next request will pass
				return transport.Response{Code: response.StatusCode}, nil
			}
			_ = response.Body.Close()
		}
		if call.Token != "" {
			request.Header.Set("Authorization", "Bearer "+call.Token)
		}
		if response, err = q.Streams.RoundTrip(request); err != nil { //nolint:bodyclose // it is returned, or closed below
			return transport.Response{}, err
		}
		return transport.Response{Code: response.StatusCode}, nil
	})
	if _, err := q.Store.Tokens.Do(request.Context(), link, transport.Request{URI: streamURI, Token: q.caller.Token}); err != nil {
		if response != nil {
			_ = response.Body.Close()
		}
		return nil, err
	}
	q.answeredBy("link")
	return response, nil
}
