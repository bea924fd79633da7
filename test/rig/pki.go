package rig

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"
)

// Certificate is a certificate with its key, in memory and in two files.
type Certificate struct {
	CertFile, KeyFile string
	CertPEM, KeyPEM   []byte
	TLS               tls.Certificate // with Leaf set
}

// CopyTo writes the certificate and key over other files, as a rotation does.
func (c *Certificate) CopyTo(certFile, keyFile string) error {
	return errors.Join(WriteFile(keyFile, c.KeyPEM), WriteFile(certFile, c.CertPEM))
}

// CertificateSpec describes a certificate. One with Hosts is for a server, one
// without for a client.
type CertificateSpec struct {
	CommonName string
	Groups     []string      // the subject's organisations
	Hosts      []string      // names and IP addresses
	Lifetime   time.Duration // from now; a week if zero, already over if negative
}

// NodeSpec describes the client certificate of a node.
func NodeSpec(node string) CertificateSpec {
	return CertificateSpec{CommonName: "system:node:" + node, Groups: []string{"system:nodes"}}
}

// ServerSpec describes a certificate for a server on loopback and on hosts.
func ServerSpec(hosts ...string) CertificateSpec {
	return CertificateSpec{CommonName: "server", Hosts: append([]string{"127.0.0.1", "localhost"}, hosts...)}
}

// CA is a certificate authority.
type CA struct {
	*Certificate
	dir string
}

// NewCA makes a CA that keeps its files below dir. A second one serves as the
// wrong CA.
func NewCA(dir string) (*CA, error) {
	cert, err := sign(dir, nil, &x509.Certificate{
		Subject:               pkix.Name{CommonName: "rig-ca"},
		NotBefore:             time.Now().Add(-24 * time.Hour),
		NotAfter:              time.Now().AddDate(10, 0, 0),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
		IsCA:                  true,
		BasicConstraintsValid: true,
	})
	if err != nil {
		return nil, fmt.Errorf("make a CA: %w", err)
	}
	return &CA{Certificate: cert, dir: dir}, nil
}

// Pool returns a pool that trusts only this CA.
func (ca *CA) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(ca.TLS.Leaf)
	return pool
}

// Issue signs a new certificate.
func (ca *CA) Issue(spec CertificateSpec) (*Certificate, error) {
	now := time.Now()
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: spec.CommonName, Organization: spec.Groups},
		// Barely backdated, since renewal is timed by the share of the life that has passed.
		NotBefore:   now.Add(min(spec.Lifetime, 0) - time.Second),
		NotAfter:    now.Add(cmp.Or(spec.Lifetime, 7*24*time.Hour)),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	for _, host := range spec.Hosts {
		template.ExtKeyUsage[0] = x509.ExtKeyUsageServerAuth
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	cert, err := sign(ca.dir, ca.Certificate, template)
	if err != nil {
		return nil, fmt.Errorf("issue a certificate for %q: %w", spec.CommonName, err)
	}
	return cert, nil
}

// sign makes a key and a certificate, self-signed if issuer is nil.
func sign(parentDir string, issuer *Certificate, template *x509.Certificate) (*Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	signer := tls.Certificate{Leaf: template, PrivateKey: key}
	if issuer != nil {
		signer = issuer.TLS
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey)
	if err != nil {
		return nil, err
	}
	keyDER, err := x509.MarshalECPrivateKey(key)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(parentDir, "cert-")
	if err != nil {
		return nil, err
	}
	c := &Certificate{
		CertFile: filepath.Join(dir, "tls.crt"),
		KeyFile:  filepath.Join(dir, "tls.key"),
		CertPEM:  pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}),
		KeyPEM:   pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: keyDER}),
	}
	if c.TLS, err = tls.X509KeyPair(c.CertPEM, c.KeyPEM); err != nil {
		return nil, err
	}
	return c, c.CopyTo(c.CertFile, c.KeyFile)
}
