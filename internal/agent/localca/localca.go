// Package localca is the agent's own certificate authority. It signs the
// agent's serving certificate and the client certificate in its kubeconfig.
// Nothing outside the node trusts it, so a stolen node cannot pose as the API
// server.
package localca

import (
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"edgeproxy.io/edgeproxy/internal/atomicfile"
	"edgeproxy.io/edgeproxy/internal/certs"
)

// fileName holds both certificate and key, so that no crash can part them.
const fileName = "local-ca.pem"

// CA signs certificates for one agent. It is safe for concurrent use.
type CA struct {
	pair *tls.Certificate
}

// Open loads the CA kept in dir, and makes one if there is none. A damaged CA
// is replaced with a warning, since a node without an agent is worse off than
// one whose clients must restart.
func Open(dir string, log *slog.Logger) (*CA, error) {
	path := filepath.Join(dir, fileName)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return create(path)
	}
	if err != nil {
		return nil, fmt.Errorf("read the agent's CA: %w", err)
	}
	pair, err := certs.ParseKeyPair(data, data)
	if err == nil {
		err = pair.Leaf.CheckSignatureFrom(pair.Leaf)
	}
	if err != nil {
		log.Warn("the agent's CA is damaged and will be replaced; restart kubelet and the pods that use the agent", "file", path, "error", err)
		return create(path)
	}
	return &CA{pair: pair}, keepPrivate(path)
}

func create(path string) (*CA, error) {
	pair, err := issue(&x509.Certificate{
		Subject:               pkix.Name{CommonName: "edgeproxy agent CA"},
		KeyUsage:              x509.KeyUsageCertSign,
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLenZero:        true,
	}, nil)
	if err != nil {
		return nil, err
	}
	certPEM, keyPEM, err := encode(pair)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, fmt.Errorf("make the data folder: %w", err)
	}
	if err := atomicfile.Write(path, slices.Concat(certPEM, keyPEM), 0o600); err != nil {
		return nil, fmt.Errorf("save the agent's CA: %w", err)
	}
	return &CA{pair: pair}, nil
}

// PEM returns the CA's certificate, without its key.
func (c *CA) PEM() []byte { return certificatePEM(c.pair) }

// Pool returns a new pool that holds the CA alone.
func (c *CA) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(c.pair.Leaf)
	return pool
}

// Serving issues a certificate for loopback, ips, and the API server's names inside
// a cluster whose DNS domain is cluster.local or domain.
func (c *CA) Serving(domain string, ips []net.IP) (*tls.Certificate, error) {
	names := []string{"localhost", "kubernetes", "kubernetes.default", apiService, apiService + "." + defaultDomain}
	if domain != defaultDomain {
		names = append(names, apiService+"."+domain)
	}
	addresses := []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback}
	for _, ip := range ips {
		if len(ip) > 0 && !slices.ContainsFunc(addresses, ip.Equal) {
			addresses = append(addresses, ip)
		}
	}
	return issue(&x509.Certificate{
		Subject:     pkix.Name{CommonName: "edgeproxy agent"},
		DNSNames:    names,
		IPAddresses: addresses,
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}, c.pair)
}

// issue signs template, with a new key, by issuer or else by itself.
func issue(template *x509.Certificate, issuer *tls.Certificate) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, fmt.Errorf("make a key for %q: %w", template.Subject, err)
	}
	// A device without a battery boots in 1970, and offline nothing corrects
	// it. rustls refuses any earlier date, except in the CA that it trusts.
	// RFC 5280 reserves the end of 9999 for "never expires".
	template.NotBefore = time.Unix(0, 0)
	template.NotAfter = time.Date(9999, time.December, 31, 23, 59, 59, 0, time.UTC)
	parent, signer := template, crypto.PrivateKey(key)
	if issuer != nil {
		parent, signer = issuer.Leaf, issuer.PrivateKey
	}
	der, signErr := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	leaf, parseErr := x509.ParseCertificate(der)
	if err := cmp.Or(signErr, parseErr); err != nil {
		return nil, fmt.Errorf("sign a certificate for %q: %w", template.Subject, err)
	}
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, nil
}

func certificatePEM(pair *tls.Certificate) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Leaf.Raw})
}

func encode(pair *tls.Certificate) (certPEM, keyPEM []byte, err error) {
	der, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	if err != nil {
		return nil, nil, fmt.Errorf("encode the key of %q: %w", pair.Leaf.Subject, err)
	}
	return certificatePEM(pair), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), nil
}

// keepPrivate mends the mode of a file that was, say, restored from a backup.
func keepPrivate(path string) error {
	info, err := os.Stat(path)
	if err == nil && info.Mode().Perm() != 0o600 {
		err = os.Chmod(path, 0o600)
	}
	if err != nil {
		return fmt.Errorf("make %s private: %w", path, err)
	}
	return nil
}
