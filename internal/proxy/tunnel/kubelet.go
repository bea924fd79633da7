package tunnel

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"log/slog"
	"net/http"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"edgeproxy.io/edgeproxy/internal/excerpt"
	"edgeproxy.io/edgeproxy/internal/wire/relay"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

const (
	// If kubelet has not answered after pingAfter, the node is pinged. A link that has
	// died unnoticed then fails the request after pingTimeout more.
	pingAfter, pingTimeout = time.Second, 7 * time.Second
)

// kubeletServer returns the server that stands in for one node's kubelet.
func (t *Tunnel) kubeletServer(node string) *http.Server {
	// HTTP/2 would let one connection of a stranger hold many requests.
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	return &http.Server{
		Handler:   http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { t.serveKubelet(w, r, node) }),
		Protocols: &protocols, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 1 << 20,
		// Other replicas connect and leave, to see whether the port is open.
		ErrorLog: log.New(io.Discard, "", 0),
		TLSConfig: &tls.Config{
			MinVersion: tls.VersionTLS12, ClientAuth: tls.RequestClientCert,
			GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return t.certificate.current(), nil },
		},
	}
}

func (t *Tunnel) serveKubelet(w http.ResponseWriter, r *http.Request, node string) {
	log := t.Log.With("node", node, "from", r.RemoteAddr, "method", excerpt.Message(r.Method), "path", excerpt.Message(r.URL.Path))
	user, result, err := t.admit(r, node)
	if user != "" {
		log = log.With("user", excerpt.Message(user))
	}
	if err == nil {
		result, err = t.relayToKubelet(w, r, node, log)
	}
	if err == nil || r.Context().Err() != nil {
		return
	}
	t.metrics.requests.WithLabelValues(result).Inc()
	// Strangers and scrapers could flood the log.
	if mayFlood := user == "" || isScrape(r.URL.Path); !mayFlood || t.refusalLog.Allow() {
		log.Warn("refused a stream to a node", "result", result, "error", err)
	}
	// A stranger must not hold the connection by a body that never comes.
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(10 * time.Second))
	writeError(w, r, err)
}

// admit returns the caller's name once that is known, and the result under which to count an error.
func (t *Tunnel) admit(r *http.Request, node string) (user, result string, _ error) {
	who, err := t.callers.authenticate(r)
	if err != nil {
		return "", resultOf(err), err
	}
	request, err := kubeletRequestOf(r.Method, r.URL.Path)
	if err != nil {
		return who.Username, failed, err
	}
	if request.scrape && !t.Config.Scrapes {
		return who.Username, scrapeRefused, apierrors.NewForbidden(filter.Nodes().GroupResource(), node, errors.New(
			"edgeproxy's tunnel does not carry kubelet's metrics and stats, which cost the node's link about 100 MB a day; set tunnel.scrapes to allow them"))
	}
	err = t.callers.authorise(r.Context(), who, node, request)
	return who.Username, resultOf(err), err
}

func (t *Tunnel) relayToKubelet(w http.ResponseWriter, r *http.Request, node string, log *slog.Logger) (result string, _ error) {
	l := t.router.state(node).link
	if l == nil {
		return offline, relay.BadGateway("node " + node + " is offline: its agent has no link to edgeproxy")
	}
	ctx, cancel := context.WithCancelCause(r.Context())
	defer cancel(nil)
	// A fleet's scrapes would drown all else in the log.
	level := slog.LevelInfo
	if isScrape(r.URL.Path) {
		level = slog.LevelDebug
	}

	errSilent := relay.BadGateway("node " + node + " is offline: its link to edgeproxy does not answer")
	t.metrics.streams.Inc()
	defer t.metrics.streams.Dec()
	err := relay.Forward(w, r.WithContext(ctx), relay.RoundTripperFunc(func(request *http.Request) (*http.Response, error) {
		defer watchLink(ctx, l.session, func() { cancel(errSilent) })()
		request.URL.RawPath = "" // kubelet is to see the path that was authorised
		response, err := l.kubelet.RoundTrip(request)
		if err == nil {
			t.metrics.requests.WithLabelValues(relayed).Inc()
			log.Log(ctx, level, "a stream to a node", "code", response.StatusCode)
		}
		return response, err
	}))
	switch {
	case err == nil:
		return relayed, nil
	case errors.Is(err, transport.ErrNoPipes):
		return oldAgent, relay.BadGateway("the edgeproxy agent on node " + node + " is too old for the tunnel; upgrade it")
	case errors.Is(context.Cause(ctx), errSilent), l.session.Err() != nil:
		return offline, errSilent
	default:
		return resultOf(err), err
	}
}

// watchLink calls silent if the node does not answer a ping, unless stop is called first.
func watchLink(ctx context.Context, session *transport.Session, silent func()) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	timer := time.AfterFunc(pingAfter, func() {
		patience, cancel := context.WithTimeout(ctx, pingTimeout)
		defer cancel()
		if session.Confirm(patience) != nil && ctx.Err() == nil {
			silent()
		}
	})
	return func() {
		timer.Stop()
		cancel()
	}
}

// writeError answers in the form whose words kubectl shows. The API server quotes the
// body of a failed request for logs, and only for some codes.
func writeError(w http.ResponseWriter, r *http.Request, err error) {
	if !strings.HasPrefix(r.URL.Path, "/containerLogs/") {
		relay.WriteError(w, err)
		return
	}
	code := http.StatusBadGateway
	if result := resultOf(err); result == unauthenticated || result == forbidden {
		code = transport.ErrorResponse(err).Code
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.WriteHeader(code)
	_, _ = io.WriteString(w, err.Error()) // a caller that has left needs no answer
}
