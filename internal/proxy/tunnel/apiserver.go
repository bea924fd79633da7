package tunnel

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"edgeproxy.io/edgeproxy/internal/excerpt"
	"edgeproxy.io/edgeproxy/internal/kube/apirequest"
	"edgeproxy.io/edgeproxy/internal/proxy/access"
	"edgeproxy.io/edgeproxy/internal/wire/relay"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// apiServer is where the streams of a node's own clients go.
type apiServer struct {
	url        *url.URL
	transports access.Transports
}

func newAPIServer(cluster *rest.Config) (*apiServer, error) {
	cluster = rest.CopyConfig(cluster)
	// Only HTTP/1.1 can switch protocols.
	cluster.NextProtos, cluster.DisableCompression = []string{"http/1.1"}, true
	server, _, urlErr := rest.DefaultServerUrlFor(cluster)
	transports, transportsErr := access.NewTransports(cluster)
	return &apiServer{server, transports}, cmp.Or(urlErr, transportsErr)
}

// ServePipe is transport.ServerOptions.Pipe, for a tunnel that is on.
func (t *Tunnel) ServePipe(session *transport.Session, pipe io.ReadWriteCloser) {
	relay.Serve(session.Context(), pipe, relay.RoundTripperFunc(func(request *http.Request) (*http.Response, error) {
		caller := access.Caller{Node: session.Node(), Token: strings.TrimPrefix(request.Header.Get("Authorization"), "Bearer ")}
		if err := session.AllowRequest(caller.Token); err != nil {
			return nil, err
		}
		response, err := t.apiServer.call(caller, request)
		if err == nil {
			t.Log.Info("a stream from a node", "node", caller.Node, "byPod", caller.Token != "",
				"method", request.Method, "path", excerpt.Message(request.URL.Path), "code", response.StatusCode)
		}
		return response, err
	}))
}

// call sends a request as its caller, so the API server decides on it. Anything but a
// stream is refused, since its response would bypass the filters.
func (a *apiServer) call(caller access.Caller, request *http.Request) (*http.Response, error) {
	request.URL.RawPath = "" // the API server is to see the path that was checked
	info, err := apirequest.Parse(request.Method, request.URL.RequestURI())
	if err := cmp.Or(relay.CheckPath(request.URL.Path), err); err != nil {
		return nil, err
	}
	if !info.Streams() {
		return nil, apierrors.NewBadRequest("only exec, attach, port-forward, proxy and followed logs may use a stream")
	}
	request.Header = relay.Headers(request.Header)
	request.URL.Scheme, request.URL.Host, request.URL.Path = a.url.Scheme, a.url.Host, strings.TrimSuffix(a.url.Path, "/")+request.URL.Path
	response, err := a.transports.As(caller).RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("the proxy got no answer from the API server: %w", err)
	}
	return response, nil
}
