// Package certs loads certificates from files that may be rotated at any
// moment, and reads a node's name from its certificate.
package certs

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"log/slog"

	"edgeproxy.io/edgeproxy/internal/textfile"
)

// KeyPair is a certificate with Leaf set and its key, kept up to date with their files.
type KeyPair = watched[*tls.Certificate]

// LoadKeyPair reads a PEM certificate chain and its key, which may share a file.
func LoadKeyPair(certFile, keyFile string, log *slog.Logger) (*KeyPair, error) {
	files, err := watch([]string{certFile, keyFile}, log, func(content [][]byte) (*tls.Certificate, error) {
		return ParseKeyPair(content[0], content[1])
	})
	if err != nil {
		return nil, fmt.Errorf("load certificate %s with key %s: %w", certFile, keyFile, err)
	}
	return files, nil
}

// Pool is a bundle of CA certificates, kept up to date with its file.
type Pool = watched[*x509.CertPool]

// LoadPool reads a PEM file of one or more CA certificates.
func LoadPool(file string, log *slog.Logger) (*Pool, error) {
	w, err := watch([]string{file}, log, func(content [][]byte) (*x509.CertPool, error) {
		all, err := ParseCertificates(content[0])
		pool := x509.NewCertPool()
		for _, cert := range all {
			pool.AddCert(cert)
		}
		return pool, err
	})
	if err != nil {
		return nil, fmt.Errorf("load CA certificates from %s: %w", file, err)
	}
	return w, nil
}

// ParseKeyPair is tls.X509KeyPair, but refuses a chain that is cut short and
// always sets Leaf.
func ParseKeyPair(certPEM, keyPEM []byte) (*tls.Certificate, error) {
	chain, err := ParseCertificates(certPEM)
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(textfile.Normalize(certPEM), textfile.Normalize(keyPEM))
	if err != nil {
		return nil, err
	}
	pair.Leaf = chain[0]
	return &pair, nil
}

// ParseCertificates returns the certificates in PEM text, of which there must be one or more.
func ParseCertificates(data []byte) ([]*x509.Certificate, error) {
	// The text around PEM blocks may be in any encoding, so it is not checked.
	data = textfile.Normalize(data)
	// pem.Decode skips a broken block in silence, so count the ones begun.
	begun := bytes.Count(data, []byte("-----BEGIN CERTIFICATE-----"))
	var all []*x509.Certificate
	block, rest := pem.Decode(data)
	for ; block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		cert, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("certificate %d: %w", len(all)+1, err)
		}
		all = append(all, cert)
	}
	switch {
	case begun == 0:
		return nil, errors.New("no certificate found: expected PEM text in UTF-8 with a BEGIN CERTIFICATE line")
	case len(all) < begun || bytes.HasPrefix(bytes.TrimSpace(rest), []byte("-")):
		return nil, errors.New("a PEM block is cut short or damaged")
	}
	return all, nil
}
