// Package api serves the Kubernetes API on a node: lists and watches from the
// store, and everything else through the link, with the store as the fallback.
package api

import (
	"container/list"
	"context"
	"crypto/x509"
	"log/slog"
	"net"
	"net/http"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/time/rate"

	"edgeproxy.io/edgeproxy/internal/agent/events"
	"edgeproxy.io/edgeproxy/internal/agent/kubelet"
	"edgeproxy.io/edgeproxy/internal/agent/limits"
	"edgeproxy.io/edgeproxy/internal/agent/store"
	"edgeproxy.io/edgeproxy/internal/agent/trust"
	"edgeproxy.io/edgeproxy/internal/agent/tunnel"
	"edgeproxy.io/edgeproxy/internal/agent/versions"
	"edgeproxy.io/edgeproxy/internal/kube/apirequest"
	"edgeproxy.io/edgeproxy/internal/wire/agentstatus"
	"edgeproxy.io/edgeproxy/internal/wire/bookkeeping"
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
	// Streams reaches the API server for the requests that Link cannot carry.
	Streams http.RoundTripper
	Tunnel  *tunnel.Credentials
	Events  *events.Queue
	Status  func() agentstatus.Report
	// CA is the agent's own, in PEM. Pods are made to trust it.
	CA []byte
	// NodeCertificate returns the node's own, or nil. Its signer is the cluster's CA.
	NodeCertificate func() *x509.Certificate
	// AwaitJournal must precede each write to a connection that the server has given up.
	AwaitJournal func()

	Limits  *limits.Reporter
	Metrics prometheus.Registerer
	Log     *slog.Logger
}

// Handler answers local clients. Its TLS server must verify client certificates
// against the agent's CA.
type Handler struct {
	Options
	reviewer        *reviewer
	admission       *admission
	connections     *connections
	bodies          *apirequest.Gate
	answers         *prometheus.CounterVec
	kubelet         *kubelet.Listener
	kubeletWarnings *rate.Limiter
	ca              *trust.CA
	kubectlGets     *lru.Cache[kubectlGet, record]
	newerKinds      newerKinds
	publicVersion   publicVersion
}

// New returns a Handler.
func New(opts Options) *Handler {
	h := &Handler{Options: opts, kubelet: kubelet.NewListener(opts.Store)}
	h.reviewer = newReviewer(opts)
	h.bodies = apirequest.NewGate(1)
	h.admission = &admission{limits: opts.Limits, callers: map[string]*seats{}}
	h.connections = &connections{limits: opts.Limits, byHolder: map[string]*list.List{}, counted: map[net.Conn]countedAs{}}
	h.kubeletWarnings = rate.NewLimiter(rate.Every(kubeletWarningEvery), 1)
	h.ca = trust.New(opts.CA)
	h.kubectlGets, _ = lru.New[kubectlGet, record](rememberedGets) // only a size below 1 fails
	h.publicVersion.refreshes = rate.NewLimiter(rate.Every(versionRefresh), 1)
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
	seats  *seats // nil for the node
	info   *apirequest.Info
	format format
	// bookkeeping came beside the answer, if answeredLive. See askForBookkeeping.
	bookkeeping  bookkeeping.Set
	answeredLive bool
	// Link stands in for the Handler's, so that one request can have its own.
	Link Link
	// onObject, if set, sees the JSON of an answer that is one object.
	onObject func([]byte)
	// sent is when the request went over the link.
	sent versions.Moment
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-cache, private")
	q := &request{Handler: h, w: w, r: r, Link: h.Link}
	if h.fromNode(r) {
		h.connections.usedByNode(r)
	} else if q.countFor(addressHolder(r.RemoteAddr)) != nil {
		panic(http.ErrAbortHandler) // which, unlike an answer, does not wait for the client to read
	}
	defer func() { h.admission.close(q.seats) }()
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
	if q.asksVersionAnonymously() {
		return q.servePublicVersion(ctx)
	}
	if q.caller, err = q.authenticate(ctx, q.r); err != nil {
		return err
	}
	if q.caller != q.Store.Node {
		q.connections.usedBy(q.r, q.caller.Owner)
		if err := q.countFor(q.caller.Owner); err != nil {
			return err
		}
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
	if q.info.Streams() {
		return q.serveStream()
	}
	if !q.info.Objects() {
		q.warnIfStale()
		return q.seated(ctx, q.serveOpaque)
	}
	if q.format, err = negotiate(q.r.Header.Get("Accept"), q.info); err != nil {
		return err
	}
	q.listenToKubelet()
	q.answerTunnelReviews()
	q.queueEvents()
	q.keepCAOnNode()
	q.askForBookkeeping()
	ctx, finish := q.watchOverWebsocket(ctx)
	defer finish()
	q.warnIfStale()
	if q.mayPrune() {
		return q.seated(ctx, func(ctx context.Context) error { return q.forwardAndAnswer(ctx, nil) })
	}
	switch q.info.Verb {
	case "list", "watch":
		return q.serveCollection(ctx)
	case "get":
		return q.seated(ctx, q.serveGet)
	default:
		return q.seated(ctx, q.serveWrite)
	}
}

// countFor counts the request for a holder from now on: first its address, then its caller.
func (q *request) countFor(holder string) error {
	next, err := q.admission.open(holder)
	if err == nil {
		q.admission.close(q.seats)
		q.seats = next
	}
	return err
}

// seated runs a part of the request that uses the link, once the caller has a seat for it.
func (q *request) seated(ctx context.Context, serve func(context.Context) error) error {
	leave, err := q.seats.toForward(ctx)
	if err != nil {
		return err
	}
	defer leave()
	return serve(ctx)
}

// relay writes a response as it is.
func (q *request) relay(response transport.Response) {
	for name, values := range response.Header {
		q.w.Header()[name] = values
	}
	_ = http.NewResponseController(q.w).SetWriteDeadline(time.Now().Add(writeTimeout)) // every server connection supports it
	q.w.WriteHeader(response.Code)
	_, _ = q.w.Write(response.Body) // a client that has left needs no answer
}

func (q *request) answeredBy(source string) { q.answers.WithLabelValues(source).Inc() }
