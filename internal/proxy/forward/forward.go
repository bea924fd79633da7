// Package forward sends nodes' requests to the API server as their callers. It
// filters the responses, and lets package guard decide on writes.
package forward

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"edgeproxy.io/edgeproxy/internal/kube/apirequest"
	"edgeproxy.io/edgeproxy/internal/proxy/access"
	"edgeproxy.io/edgeproxy/internal/proxy/metrics"
	"edgeproxy.io/edgeproxy/internal/wire/bookkeeping"
	"edgeproxy.io/edgeproxy/internal/wire/responsehash"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// timeout is a little over the API server's own, so that its error comes first.
const timeout = 70 * time.Second

// heavyBodies is how many bodies that are costly to decode a replica works on at once.
const heavyBodies = 4

// Filters is the running chain; see view.Views.
type Filters interface {
	Chain() *filter.Chain
	Filter(node string, req filter.Request) filter.Outcome
	InputRefusal(schema.GroupResource) error
}

// Forwarder answers forwarded requests.
type Forwarder struct {
	// DecidesGroup is that of guard.Request. It may be set before the first request.
	DecidesGroup func(label string) bool

	server     string
	transports access.Transports
	filters    Filters
	access     *access.Checker
	metrics    *metrics.Metrics
	recent     *lru.Cache[string, written] // by path, in the order of writing
	purges     atomic.Uint64
	edgeLabel  bool
	bodies     *apirequest.Gate
}

// New returns a Forwarder to a cluster. With edgeLabel, the Nodes that are
// written through it get and keep the edge label.
func New(cluster *rest.Config, filters Filters, checker *access.Checker, m *metrics.Metrics, edgeLabel bool) (*Forwarder, error) {
	server, _, urlErr := rest.DefaultServerUrlFor(cluster)
	transports, transportErr := access.NewTransports(cluster)
	recent, cacheErr := lru.New[string, written](recentObjects)
	if err := cmp.Or(urlErr, transportErr, cacheErr); err != nil {
		return nil, err
	}
	return &Forwarder{
		server: strings.TrimSuffix(server.String(), "/"), transports: transports, filters: filters, access: checker,
		metrics: m, recent: recent, edgeLabel: edgeLabel, bodies: apirequest.NewGate(heavyBodies),
	}, nil
}

// exchange is one request on its way.
type exchange struct {
	*Forwarder
	caller  access.Caller
	request transport.Request
	info    *apirequest.Info
	chain   *filter.Chain
	// bookkeeping is filled while the response is filtered.
	bookkeeping bookkeeping.Set
}

// Forward implements half of transport.Handler.
func (f *Forwarder) Forward(ctx context.Context, node string, request transport.Request) transport.Response {
	began := time.Now()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	verb := "invalid"
	var response transport.Response
	info, err := apirequest.Parse(request.Method, request.URI)
	if err == nil {
		verb = info.Verb
		x := &exchange{f, access.Caller{Node: node, Token: request.Token}, request, info, f.filters.Chain(), bookkeeping.Set{}}
		response, err = x.run(ctx)
		if err == nil && x.nodeHas(response) {
			response = transport.Response{Code: http.StatusNotModified}
		}
	}
	if err != nil {
		response = transport.ErrorResponse(err)
	}
	f.metrics.Forwarded(verb, response.Code, time.Since(began))
	return response
}

func (x *exchange) run(ctx context.Context) (response transport.Response, err error) {
	if err := x.admit(); err != nil {
		x.metrics.Refused(metrics.Unsupported)
		return response, err
	}
	if rest, ok := strings.CutPrefix(x.info.Path, apirequest.ColumnsPath); ok {
		return x.columns(ctx, rest)
	}
	leaveGate, err := x.bodies.Enter(ctx, x.sender(), x.request.Header, x.request.Body)
	if err != nil {
		return response, err
	}
	defer leaveGate()
	if err := x.info.CheckBody(x.request.Header, x.request.Body); err != nil {
		return response, err
	}
	if !x.info.Objects() {
		leaveGate()
		return x.send(ctx, x.request)
	}
	// Filters read JSON. The agent gives its client the form that it asked for.
	x.request.Header.Set("Accept", runtime.ContentTypeJSON)
	var warning string
	x.request.Body, warning = x.guardRequest().WithoutKubeletsResets()
	guarded := x.guardRequest().Guarded()
	if !guarded { // only the guard keeps a body decoded
		leaveGate()
	}
	switch {
	case guarded:
		response, err = x.sendGuarded(ctx)
	case x.info.Verb == "deletecollection" && x.chain.Shields(x.info.GR()):
		response, err = x.deleteCollection(ctx)
	case x.info.Verb == "list" && x.chain.Shields(x.info.GR()) && !apirequest.IsMetrics(x.info.APIGroup):
		response, err = x.listUnselected(ctx)
	default:
		response, err = x.send(ctx, x.request)
	}
	if err == nil {
		warn(response, warning)
	}
	switch {
	case err != nil || !x.chain.AppliesTo(x.info.GR()):
		return response, err
	case response.Code >= http.StatusMultipleChoices:
		return x.filterRefusal(ctx, response), nil
	default:
		return x.filterResponse(response)
	}
}

// nodeHas reports whether the node has named this very response as the one that it has cached.
func (x *exchange) nodeHas(response transport.Response) bool {
	hash := x.request.Header.Get(responsehash.Header)
	if hash == "" || x.request.Method != http.MethodGet || response.Code != http.StatusOK {
		return false
	}
	return hash == responsehash.Of(response.Header, response.Body, x.info.Verb == "list")
}

// sender tells a node from its pods, which count as one.
func (x *exchange) sender() string {
	if x.caller.Token == "" {
		return x.caller.Node
	}
	return x.caller.Node + "/pods"
}

func (x *exchange) admit() error {
	if err := x.info.CheckHeader(x.request.Header); err != nil {
		return err
	}
	switch {
	case x.chain == nil:
		return apierrors.NewServiceUnavailable("the proxy has not synced yet")
	case x.info.Verb == "watch":
		return apierrors.NewBadRequest("a watch is a subscription, and is not forwarded")
	case x.info.Streams():
		return apirequest.ErrNoTunnel()
	}
	return nil
}

// send makes a request as the caller. Of the caller's headers only those that
// cannot alter who it is are passed on.
func (x *exchange) send(ctx context.Context, request transport.Request) (transport.Response, error) {
	header := pick(request.Header, "Accept", "Content-Type", "User-Agent", "If-None-Match")
	info, err := apirequest.Parse(request.Method, request.URI)
	if err != nil {
		return transport.Response{}, err
	}
	response, err := x.roundTrip(ctx, x.transports.As(x.caller), request.Method, info.URI(), header, request.Body)
	switch {
	case err != nil || response.Code != http.StatusUnauthorized:
		return response, err
	case x.caller.Token == "":
		return response, apierrors.NewServiceUnavailable("the API server does not accept the proxy's credentials")
	default:
		return response, x.access.AuthenticatorFailure(ctx, x.caller)
	}
}

// sendWith is send with some parameters replaced.
func (x *exchange) sendWith(ctx context.Context, parameters url.Values) (transport.Response, error) {
	request, info := x.request, *x.info
	info.Query = maps.Clone(info.Query)
	maps.Copy(info.Query, parameters)
	request.URI = info.URI()
	return x.send(ctx, request)
}

// read gets something with the proxy's own rights. It is never for the caller's eyes.
func (f *Forwarder) read(ctx context.Context, path string) (transport.Response, error) {
	return f.roundTrip(ctx, f.transports.Own, http.MethodGet, path, http.Header{"Accept": {runtime.ContentTypeJSON}}, nil)
}

func (f *Forwarder) roundTrip(ctx context.Context, via http.RoundTripper, method, uri string, header http.Header, body []byte) (transport.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, f.server+uri, bytes.NewReader(body))
	if err != nil {
		return transport.Response{}, apierrors.NewBadRequest(err.Error())
	}
	request.Header = header
	response, err := via.RoundTrip(request)
	if err == nil {
		defer func() { _ = response.Body.Close() }()
		body, err = io.ReadAll(io.LimitReader(response.Body, transport.MaxResponseBody+1))
	}
	if err != nil {
		return transport.Response{}, fmt.Errorf("the proxy got no answer from the API server: %w", err)
	}
	if len(body) > transport.MaxResponseBody {
		return transport.Response{}, tooLarge()
	}
	return transport.Response{Code: response.StatusCode, Header: pick(response.Header, "Content-Type", "Warning", "Retry-After", "Etag", "Location"), Body: body}, nil
}

// warn adds a warning, unless it is empty.
func warn(response transport.Response, warning string) {
	if warning != "" {
		response.Header.Add("Warning", fmt.Sprintf("299 - %q", warning))
	}
}

func tooLarge() error {
	return apierrors.NewBadRequest("the response is too large for the link; ask for it in pages")
}

func pick(header http.Header, names ...string) http.Header {
	picked := http.Header{}
	for _, name := range names {
		if values := header.Values(name); len(values) > 0 {
			picked[name] = values
		}
	}
	return picked
}
