// Package catchup answers an agent that needs a subscription to be as new as a
// version (reach.go), or needs the events from before one began (replay.go).
//
// Whatever it asks the API server, it asks as the caller.
package catchup

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"edgeproxy.io/edgeproxy/internal/kube/apirequest"
	"edgeproxy.io/edgeproxy/internal/proxy/access"
	"edgeproxy.io/edgeproxy/internal/proxy/selector"
	"edgeproxy.io/edgeproxy/internal/proxy/view"
	wire "edgeproxy.io/edgeproxy/internal/wire/catchup"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

const timeout = 15 * time.Second

// Forwarder is half of transport.Handler.
type Forwarder interface {
	Forward(ctx context.Context, node string, request transport.Request) transport.Response
}

// Handler is a Forwarder that passes on every request but its own.
type Handler struct {
	server     string
	transports access.Transports
	views      *view.Views
	next       Forwarder
}

// New returns a Handler for a cluster.
func New(cluster *rest.Config, views *view.Views, next Forwarder) (*Handler, error) {
	server, _, urlErr := rest.DefaultServerUrlFor(cluster)
	transports, transportErr := access.NewTransports(cluster)
	if err := cmp.Or(urlErr, transportErr); err != nil {
		return nil, err
	}
	return &Handler{strings.TrimSuffix(server.String(), "/"), transports, views, next}, nil
}

// Forward implements Forwarder.
func (h *Handler) Forward(ctx context.Context, node string, request transport.Request) transport.Response {
	version, reaches := wire.Get(request.Header, wire.Reach)
	after, replays := wire.Get(request.Header, wire.After)
	if !reaches && !replays {
		return h.forward(ctx, node, request)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var response transport.Response
	c, err := h.newCall(node, request)
	switch {
	case err != nil:
	case reaches:
		response, err = c.reach(ctx, version)
	default:
		until, _ := wire.Get(request.Header, wire.Until)
		response, err = c.replay(ctx, after, until)
	}
	if err != nil {
		return transport.ErrorResponse(err)
	}
	return response
}

// forward passes a request on. After a conflict the node gets the object's version, without
// which a controller that writes from its informer's copy would fail for ever.
func (h *Handler) forward(ctx context.Context, node string, request transport.Request) transport.Response {
	response := h.next.Forward(ctx, node, request)
	if response.Code != http.StatusConflict {
		return response
	}
	if info, err := apirequest.Parse(request.Method, request.URI); err == nil && info.Name != "" {
		h.views.Refresh(node, info.GR(), info.Key())
	}
	return response
}

// call is one request.
type call struct {
	*Handler
	caller   access.Caller
	info     *apirequest.Info
	query    transport.Query
	selector *selector.Selector
	// shielded says that a filter may change what the selectors see.
	shielded bool
}

func (h *Handler) newCall(node string, request transport.Request) (*call, error) {
	info, err := apirequest.Parse(http.MethodGet, request.URI)
	if err != nil {
		return nil, err
	}
	query := transport.Query{
		Resource: info.GVR(), Namespace: info.Namespace,
		LabelSelector: info.Query.Get("labelSelector"), FieldSelector: info.Query.Get("fieldSelector"),
	}
	if info.Verb != "list" || !h.views.Subscribed(node, query) {
		return nil, apierrors.NewConflict(info.GR(), "", errors.New("this node has no subscription to that selection"))
	}
	sel, err := selector.Parse(info.GR(), query.Namespace, query.LabelSelector, query.FieldSelector)
	return &call{h, access.Caller{Node: node, Token: request.Token}, info, query, sel, h.views.Chain().Shields(info.GR())}, err
}

// uri returns that of the query's list, with more parameters.
func (c *call) uri(parameters url.Values) string {
	info := *c.info
	info.Query = url.Values{"labelSelector": {c.query.LabelSelector}, "fieldSelector": {c.query.FieldSelector}}
	maps.Copy(info.Query, parameters)
	return info.URI()
}

// open makes a GET of the query's objects. The API server would select by the stored values,
// so it is not given the selectors that a filter can affect.
func (c *call) open(ctx context.Context, accept string, parameters url.Values) (io.ReadCloser, error) {
	if c.shielded {
		parameters["labelSelector"], parameters["fieldSelector"] = nil, []string{c.selector.QueryFields()}
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.server+c.uri(parameters), nil)
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	request.Header.Set("Accept", accept)
	response, err := c.transports.As(c.caller).RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("the proxy got no answer from the API server: %w", err)
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer func() { _ = response.Body.Close() }()
	refusal := apierrors.NewGenericServerResponse(response.StatusCode, http.MethodGet, c.info.GR(), "", "", 1, false)
	_ = json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&refusal.ErrStatus) // without a Status the code will do
	return nil, refusal
}
