package peers

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"sync"

	"edgeproxy.io/edgeproxy/internal/httpserver"
)

// tlsConfig serves both ends. Each shows the serving certificate and accepts only
// its own public key, since replicas are dialled at addresses that no certificate
// names, and the certificate's CA may sign for others too.
func (g *Group) tlsConfig() *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13, SessionTicketsDisabled: true,
		GetCertificate:       func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return g.certificate(), nil },
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return g.certificate(), nil },
		// These leave the check to VerifyConnection, which then always has a certificate.
		InsecureSkipVerify: true, ClientAuth: tls.RequireAnyClientCert,
		VerifyConnection: func(state tls.ConnectionState) error {
			if !bytes.Equal(state.PeerCertificates[0].RawSubjectPublicKeyInfo, g.certificate().Leaf.RawSubjectPublicKeyInfo) {
				return errors.New("its certificate has another key; all replicas need the same tls.keyFile")
			}
			return nil
		},
	}
}

// Serve serves the admin port until ctx ends: by TLS to replicas, and by plain
// HTTP to everyone else.
func (g *Group) Serve(ctx context.Context, port net.Listener, handler http.Handler) error {
	server := httpserver.New(handler)
	server.ConnContext = func(ctx context.Context, c net.Conn) context.Context { return context.WithValue(ctx, connKey{}, c) }
	return httpserver.Run(ctx, server, listener{port, g.tlsConfig()})
}

type connKey struct{}

// overTLS reports whether a request was read from a TLS connection of Serve, whose
// handshake only a replica can complete.
func overTLS(r *http.Request) bool {
	c, ok := r.Context().Value(connKey{}).(*optionalTLSConn)
	if ok {
		_, ok = c.stream().(*tls.Conn)
	}
	return ok
}

type listener struct {
	net.Listener
	config *tls.Config
}

func (l listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	// This waits for the first Read, so that an idle client does not block Accept.
	return &optionalTLSConn{Conn: conn, stream: sync.OnceValue(func() net.Conn {
		const handshakeRecord = 22 // starts TLS, and no HTTP method
		plain := bufferedConn{conn, bufio.NewReader(conn)}
		if first, err := plain.reader.Peek(1); err != nil || first[0] != handshakeRecord {
			return plain
		}
		return tls.Server(plain, l.config)
	})}, nil
}

// optionalTLSConn speaks TLS if the client's first byte does.
type optionalTLSConn struct {
	net.Conn
	stream func() net.Conn
}

func (c *optionalTLSConn) Read(p []byte) (int, error)  { return c.stream().Read(p) }
func (c *optionalTLSConn) Write(p []byte) (int, error) { return c.stream().Write(p) }

type bufferedConn struct {
	net.Conn
	reader *bufio.Reader
}

func (c bufferedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }
