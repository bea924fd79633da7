// Package nodeport is the port that nodes dial: TLS, the limits on unauthenticated
// connections, enrolment, and the upgrade to a link.
package nodeport

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"log"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/client-go/rest"

	"edgeproxy.io/edgeproxy/internal/certs"
	"edgeproxy.io/edgeproxy/internal/httpserver"
	"edgeproxy.io/edgeproxy/internal/proxy/enrol"
	"edgeproxy.io/edgeproxy/internal/proxy/failover"
	"edgeproxy.io/edgeproxy/internal/proxy/metrics"
	"edgeproxy.io/edgeproxy/internal/proxy/traffic"
	"edgeproxy.io/edgeproxy/internal/wire/enrolment"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// ErrDenied is why a node in deniedNodes is refused.
var ErrDenied = errors.New("this node is in the proxy's deniedNodes")

// Port is what the node port needs of its replica. Every field is required.
type Port struct {
	Cluster  *rest.Config
	KeyPair  *certs.KeyPair
	ClientCA *certs.Pool
	Server   *transport.Server
	Ledger   *traffic.Ledger
	Metrics  *metrics.Metrics
	Failover *failover.Coordinator
	Denied   func(node string) bool
	// Ready says why the replica takes no nodes.
	Ready func() error
	// Connected is told of each new link, and must not block.
	Connected func(*transport.Session)
	Log       *slog.Logger
}

type connKey struct{}

// Serve takes nodes' connections and enrolments until ctx ends. The
// websockets that it has accepted stay open.
func (p *Port) Serve(ctx context.Context, listener net.Listener) error {
	enrolments, err := enrol.NewHandler(enrol.HandlerOptions{
		Cluster: p.Cluster, CertFile: p.KeyPair.File(), ClientCAFile: p.ClientCA.File(), Denied: p.Denied, Log: p.Log,
	})
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.Handle(enrolment.Path, enrolments)
	mux.HandleFunc("GET "+transport.Path, p.connect)

	server := &http.Server{
		Handler: mux, ReadHeaderTimeout: handshakeTimeout, MaxHeaderBytes: 16 << 10,
		ErrorLog: log.New(&handshakeLog{port: p, limit: rate.NewLimiter(1, 10)}, "", 0),
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, c.(*tls.Conn).NetConn())
		},
	}
	server.SetKeepAlivesEnabled(false)
	gate := newGate(listener, p.Ledger, func() { p.Metrics.Refused(metrics.Overdue) })
	return httpserver.Run(ctx, server, tls.NewListener(gate, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		return &tls.Config{
			MinVersion:   tls.VersionTLS13,
			Certificates: []tls.Certificate{*p.KeyPair.Current()},
			// A node that enrols has no certificate yet.
			ClientAuth: tls.VerifyClientCertIfGiven, ClientCAs: p.ClientCA.Current(),
			VerifyConnection: func(state tls.ConnectionState) error {
				if len(state.VerifiedChains) > 0 {
					if node, err := certs.NodeName(state.VerifiedChains[0][0]); err == nil {
						hello.Conn.(*meteredConn).node.Store(&node)
					}
				}
				return nil
			},
			// A ticket holds the client's certificate, so it costs what it would save.
			SessionTicketsDisabled: true, DynamicRecordSizingDisabled: true,
		}, nil
	}}))
}

// handshakeLog takes the HTTP server's complaints, which anyone can cause at will.
type handshakeLog struct {
	port  *Port
	limit *rate.Limiter
}

func (l *handshakeLog) Write(line []byte) (int, error) {
	message := strings.TrimSpace(string(line))
	if strings.Contains(message, "certificate") {
		l.port.Metrics.Refused(metrics.BadCertificate)
	}
	// A load balancer's health check connects and leaves.
	if !strings.HasSuffix(message, "EOF") && l.limit.Allow() {
		l.port.Log.Warn(message)
	}
	return len(line), nil
}

func (p *Port) connect(w http.ResponseWriter, r *http.Request) {
	refuse := func(reason metrics.Refusal, code int, err error) {
		p.Metrics.Refused(reason)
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
	if p.Denied(node) {
		refuse(metrics.DeniedNode, http.StatusForbidden, ErrDenied)
		return
	}
	if err := p.Ready(); err != nil {
		refuse(metrics.NotReady, http.StatusServiceUnavailable, err)
		return
	}
	intent := transport.IntentOf(r)
	if err := p.Failover.Admit(r.Context(), intent); err != nil {
		refuse(metrics.CutOff, http.StatusServiceUnavailable, err)
		return
	}

	account := p.Ledger.Account(node)
	r.Context().Value(connKey{}).(*meteredConn).admit(account)
	account.Connecting(chain[0].NotAfter)
	session, err := p.Server.Accept(w, r, node)
	if err != nil {
		p.Log.Debug("refused a connection", "node", node, "reason", err)
		return
	}
	account.Connected(session)
	p.Failover.Add(session, intent)
	p.Connected(session)
	p.Log.Debug("a node connected", "node", node, "from", r.RemoteAddr)
	if p.Denied(node) { // a reload came between the check and now
		session.Refuse(ErrDenied)
	}
	first := slices.MinFunc(chain, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
	expiry := time.AfterFunc(time.Until(first.NotAfter), func() { session.Refuse(errors.New("the certificate of this connection has expired")) })
	context.AfterFunc(session.Context(), func() {
		expiry.Stop()
		account.Disconnected(session)
		p.Log.Debug("a node disconnected", "node", node, "cause", session.Err())
	})
}
