// Package api serves the Kubernetes API on a node: lists and watches from the
// store, and everything else through the link, with the store as the fallback.
package api

import (
	"context"
	"log/slog"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/time/rate"

	"edgeproxy.io/edgeproxy/internal/agent/events"
	"edgeproxy.io/edgeproxy/internal/agent/kubelet"
	"edgeproxy.io/edgeproxy/internal/agent/store"
	"edgeproxy.io/edgeproxy/internal/kube/apirequest"
	"edgeproxy.io/edgeproxy/internal/wire/agentstatus"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// Link carries requests to the API server; see transport.Client.
type Link interface {
	Do(context.Context, transport.Request) (transport.Response, error)
}

// Uplink is a Link that can give up early; see the agent's link.
type Uplink interface {
	DoUnlessSilent(context.Context, transport.Request) (transport.Response, error)
	Silent() bool
}

// Options are what a Handler needs. All are required.
type Options struct {
	Store  *store.Store
	Link   Link
	Uplink Uplink
	Events *events.Queue
	Status func() agentstatus.Report
	// CA is the agent's own, in PEM. Pods are made to trust it.
	CA      []byte
	Metrics prometheus.Registerer
	Log     *slog.Logger
}

// Handler answers local clients. Its TLS server must verify client certificates
// against the agent's CA.
type Handler struct {
	Options
	// unknownTokens bounds the link's bytes that unknown tokens can use up.
	unknownTokens   *rate.Limiter
	answers         *prometheus.CounterVec
	kubelet         *kubelet.Listener
	kubeletWarnings *rate.Limiter
}

// New returns a Handler.
func New(opts Options) *Handler {
	h := &Handler{Options: opts, unknownTokens: rate.NewLimiter(2, 100), kubelet: kubelet.NewListener(opts.Store)}
	h.kubeletWarnings = rate.NewLimiter(rate.Every(kubeletWarningEvery), 1)
	h.answers = promauto.With(opts.Metrics).NewCounterVec(prometheus.CounterOpts{
		Name: "edgeproxy_agent_requests_total", Help: "Requests of local clients, by where the answer came from.",
	}, []string{"source"})
	return h
}

// request is one local request.
type request struct {
	*Handler
	w      http.ResponseWriter
	r      *http.Request
	caller store.Caller
	info   *apirequest.Info
	format format
	// Link stands in for the Handler's, so that one request can have its own.
	Link Link
	// onObject, if set, sees the JSON of an answer that is one object.
	onObject func([]byte)
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-cache, private")
	q := &request{Handler: h, w: w, r: r, Link: h.Link}
	if err := q.serve(r.Context()); err != nil {
		h.answers.WithLabelValues("error").Inc()
		h.Log.Debug("a request failed", "method", r.Method, "path", r.URL.Path, "error", err)
		q.relay(transport.ErrorResponse(err))
	}
}

// serve returns an error only if it has written nothing.
func (q *request) serve(ctx context.Context) (err error) {
	if name, ok := healthCheck(q.r); ok {
		return q.serveHealth(ctx, name)
	}
	if q.caller, err = q.authenticate(ctx, q.r); err != nil {
		return err
	}
	if q.info, err = apirequest.Parse(q.r.Method, q.r.URL.RequestURI()); err != nil {
		return err
	}
	if err := q.info.CheckHeader(q.r.Header); err != nil {
		return err
	}
	if q.info.Path == agentstatus.Path {
		return q.serveStatus()
	}
	if !q.info.Objects() {
		q.warnIfStale()
		return q.serveOpaque(ctx)
	}
	if q.format, err = negotiate(q.r.Header.Get("Accept"), q.info); err != nil {
		return err
	}
	q.listenToKubelet()
	q.queueEvents()
	q.warnIfStale()
	switch q.info.Verb {
	case "list", "watch":
		return q.serveCollection(ctx)
	case "get":
		return q.serveGet(ctx)
	default:
		return q.serveWrite(ctx)
	}
}

// relay writes a response as it is.
func (q *request) relay(response transport.Response) {
	for name, values := range response.Header {
		q.w.Header()[name] = values
	}
	q.w.WriteHeader(response.Code)
	_, _ = q.w.Write(response.Body) // a client that has left needs no answer
}

func (q *request) answeredBy(source string) { q.answers.WithLabelValues(source).Inc() }
