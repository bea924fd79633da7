package proxy

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"log"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"edgeproxy.io/edgeproxy/internal/admin"
	"edgeproxy.io/edgeproxy/internal/certs"
	"edgeproxy.io/edgeproxy/internal/enrol"
	"edgeproxy.io/edgeproxy/internal/metrics"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

type connKey struct{}

// serveNodes takes nodes' connections and enrolments until ctx ends. The
// websockets that it has accepted stay open.
func (p *proxy) serveNodes(ctx context.Context, port net.Listener) error {
	enrolment, err := enrol.NewHandler(enrol.HandlerOptions{Cluster: p.Cluster, Denied: p.isDenied, Log: p.Log})
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.Handle(enrol.Path, enrolment)
	mux.HandleFunc("GET "+transport.Path, p.connect)

	server := &http.Server{
		Handler: mux, ReadHeaderTimeout: handshakeTimeout, MaxHeaderBytes: 16 << 10,
		ErrorLog: log.New(&handshakeLog{proxy: p, limit: rate.NewLimiter(1, 10)}, "", 0),
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, c.(*tls.Conn).NetConn())
		},
	}
	server.SetKeepAlivesEnabled(false)
	gate := newGate(port, func() { p.metrics.Refused(metrics.Overdue) })
	return admin.Run(ctx, server, tls.NewListener(gate, &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		return &tls.Config{
			MinVersion:   tls.VersionTLS13,
			Certificates: []tls.Certificate{*p.keyPair.Current()},
			// A node that enrols has no certificate yet.
			ClientAuth: tls.VerifyClientCertIfGiven, ClientCAs: p.clientCA.Current(),
			// A ticket holds the client's certificate, so it costs what it would save.
			SessionTicketsDisabled: true, DynamicRecordSizingDisabled: true,
		}, nil
	}}))
}

// handshakeLog takes the HTTP server's complaints, which strangers can cause at will.
type handshakeLog struct {
	proxy *proxy
	limit *rate.Limiter
}

func (l *handshakeLog) Write(line []byte) (int, error) {
	message := strings.TrimSpace(string(line))
	if strings.Contains(message, "certificate") {
		l.proxy.metrics.Refused(metrics.BadCertificate)
	}
	// A load balancer's health check connects and leaves.
	if !strings.HasSuffix(message, "EOF") && l.limit.Allow() {
		l.proxy.Log.Warn(message)
	}
	return len(line), nil
}

func (p *proxy) connect(w http.ResponseWriter, r *http.Request) {
	refuse := func(reason metrics.Refusal, code int, err error) {
		p.metrics.Refused(reason)
		p.Log.Debug("refused a connection", "from", r.RemoteAddr, "reason", err)
		http.Error(w, err.Error(), code)
	}
	if len(r.TLS.VerifiedChains) == 0 {
		refuse(metrics.BadCertificate, http.StatusUnauthorized, errors.New("a node's client certificate, signed by the cluster's CA, is required"))
		return
	}
	chain := r.TLS.VerifiedChains[0]
	node, err := certs.NodeName(chain[0])
	if err != nil {
		refuse(metrics.BadCertificate, http.StatusForbidden, err)
		return
	}
	if p.isDenied(node) {
		refuse(metrics.DeniedNode, http.StatusForbidden, errDenied)
		return
	}
	if err := p.ready(); err != nil {
		refuse(metrics.NotReady, http.StatusServiceUnavailable, err)
		return
	}

	account := p.ledger.Account(node)
	r.Context().Value(connKey{}).(*meteredConn).admit(account)
	session, err := p.server.Accept(w, r, node)
	if err != nil {
		p.Log.Debug("refused a connection", "node", node, "reason", err)
		return
	}
	account.Connected(session)
	p.Log.Debug("a node connected", "node", node, "from", r.RemoteAddr)
	if p.isDenied(node) { // a reload came between the check and now
		session.Refuse(errDenied)
	}
	first := slices.MinFunc(chain, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
	expiry := time.AfterFunc(time.Until(first.NotAfter), func() { session.Refuse(errors.New("the certificate of this connection has expired")) })
	context.AfterFunc(session.Context(), func() {
		expiry.Stop()
		account.Disconnected(session)
		p.Log.Debug("a node disconnected", "node", node, "cause", session.Err())
	})
}
