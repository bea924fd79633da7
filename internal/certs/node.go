package certs

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// How Kubernetes names a node as a user.
const (
	NodeUserPrefix = "system:node:"
	NodeGroup      = "system:nodes"
)

// NodeName returns the node that cert names. It does not verify cert.
func NodeName(cert *x509.Certificate) (string, error) {
	if cert == nil {
		return "", errors.New("no client certificate: a node needs one with CN=system:node:NAME and O=system:nodes")
	}
	name, ok := strings.CutPrefix(cert.Subject.CommonName, NodeUserPrefix)
	if !ok || !slices.Contains(cert.Subject.Organization, NodeGroup) {
		return "", fmt.Errorf("certificate %q is not a node's: it needs CN=system:node:NAME and O=system:nodes", cert.Subject)
	}
	if err := CheckNodeName(name); err != nil {
		return "", fmt.Errorf("certificate %q: %w", cert.Subject, err)
	}
	return name, nil
}

// CheckNodeName says why the API server would refuse name for a Node.
func CheckNodeName(name string) error {
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return fmt.Errorf("%q is not a valid node name: use at most 253 lower-case letters, digits, '-' and '.', with a letter or digit at each end", name)
	}
	return nil
}

// NodeSubject is the subject of the named node's certificate.
func NodeSubject(name string) pkix.Name {
	return pkix.Name{CommonName: NodeUserPrefix + name, Organization: []string{NodeGroup}}
}
