package site

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
)

// The protocols of a connection, by ALPN.
const (
	// meshProtocol is the one lasting connection between two members; see connection.go.
	meshProtocol = "edgeproxy-site/1"
	// streamProtocol is one of memberlist's short exchanges of all that it knows.
	streamProtocol = "edgeproxy-site-members/1"
)

// credentials wrap the node's key. Peers read only the key and the client's name:
// the roster is the authority, and no date matters on a machine whose clock says 1970.
type credentials struct{ client, server tls.Certificate }

func newCredentials(node string, key ed25519.PrivateKey) (credentials, error) {
	wrap := func(name string) (tls.Certificate, error) {
		template := &x509.Certificate{Subject: pkix.Name{CommonName: name}}
		der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
		return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, err
	}
	client, clientErr := wrap(node)
	server, serverErr := wrap("edgeproxy") // anyone who connects sees this one
	return credentials{client, server}, errors.Join(clientErr, serverErr)
}

// serverName says which node a client means to reach. Without it, a member that
// announced another's address and key would make third nodes connect to that twice.
func serverName(node string) string {
	sum := sha256.Sum256([]byte(node))
	return fmt.Sprintf("%x.site", sum[:16])
}

func (p *peer) hasKeyOf(state tls.ConnectionState) bool {
	return p.Key.Equal(state.PeerCertificates[0].PublicKey)
}

func (s *Site) clientTLS(p *peer, protocol string) *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13, CurvePreferences: []tls.CurveID{tls.X25519},
		Certificates: []tls.Certificate{s.credentials.client}, ServerName: serverName(p.Node), NextProtos: []string{protocol},
		InsecureSkipVerify: true, // which leaves the check to VerifyConnection
		VerifyConnection: func(state tls.ConnectionState) error {
			if !p.hasKeyOf(state) {
				return errors.New("what listens at its address has another key")
			}
			return nil
		},
	}
}

func (s *Site) serverTLS() *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13, SessionTicketsDisabled: true,
		Certificates: []tls.Certificate{s.credentials.server}, NextProtos: []string{meshProtocol, streamProtocol},
		ClientAuth: tls.RequireAnyClientCert,
		VerifyConnection: func(state tls.ConnectionState) error {
			_, err := s.clientOf(state)
			return err
		},
	}
}

// clientOf returns the peer that has dialled this node.
func (s *Site) clientOf(state tls.ConnectionState) (*peer, error) {
	p := s.peer(state.PeerCertificates[0].Subject.CommonName)
	switch {
	case p == nil || !p.hasKeyOf(state):
		return nil, errors.New("it is not in this node's roster")
	case state.ServerName != serverName(s.Node):
		return nil, errors.New("it means to reach another node")
	case state.NegotiatedProtocol == "":
		return nil, errors.New("it names no protocol")
	}
	return p, nil
}
