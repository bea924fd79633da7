package apiprobe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"
)

// route is the way to the API server.
type route struct {
	// ask uses the connection of the replica's other requests, and askAnew a new one.
	ask, askAnew func(context.Context) error
	// closeAll closes the connections of all clients.
	closeAll func()
}

// newRoute also returns the config of the clients whose connections the route covers.
func newRoute(cluster *rest.Config) (route, *rest.Config, error) {
	dial := cluster.Dial
	if dial == nil {
		dial = (&net.Dialer{Timeout: 30 * time.Second, KeepAlive: 30 * time.Second}).DialContext
	}
	dialer := connrotation.NewDialer(dial)
	shared := rest.CopyConfig(cluster)
	shared.Dial = dialer.DialContext
	// client-go gives each client of a config with a Dial its own connection pool.
	// A client with other credentials must start from rest.AnonymousClientConfig, which drops this.
	shared.Wrap(alwaysFirst())

	separate := rest.CopyConfig(cluster)
	separate.NextProtos = []string{"http/1.1"}

	server, _, urlErr := rest.DefaultServerUrlFor(cluster)
	usual, usualErr := rest.TransportFor(shared)
	fresh, freshErr := rest.TransportFor(separate)
	if err := cmp.Or(urlErr, usualErr, freshErr); err != nil {
		return route{}, nil, err
	}
	// /livez covers etcd, needs no right and is exempt from priority and fairness.
	// /readyz would also fail on a server that is about to stop, but still serves.
	target := server.JoinPath("livez").String()
	return route{
		ask:      func(ctx context.Context) error { return get(ctx, usual, target, false) },
		askAnew:  func(ctx context.Context) error { return get(ctx, fresh, target, true) },
		closeAll: dialer.CloseAll,
	}, shared, nil
}

// alwaysFirst returns a wrapper that puts the first transport it sees in the place of each.
func alwaysFirst() func(http.RoundTripper) http.RoundTripper {
	var once sync.Once
	var first http.RoundTripper
	return func(next http.RoundTripper) http.RoundTripper {
		once.Do(func() { first = next })
		return first
	}
}

// get returns nil for any answer that shows that nodes' requests would get one too.
func get(ctx context.Context, via http.RoundTripper, target string, closeAfter bool) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target, nil)
	if err != nil {
		return err
	}
	request.Close = closeAfter
	response, err := via.RoundTrip(request)
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	defer func() { _ = response.Body.Close() }()
	_, _ = io.CopyN(io.Discard, response.Body, 16<<10) // so that HTTP/1 keeps the connection
	switch code := response.StatusCode; {
	case code == http.StatusUnauthorized:
		return errors.New("it does not accept the replica's credentials")
	case code >= http.StatusInternalServerError:
		return fmt.Errorf("its /livez answers %d", code)
	default:
		return nil
	}
}
