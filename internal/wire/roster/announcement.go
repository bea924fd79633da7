package roster

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"edgeproxy.io/edgeproxy/internal/certs"
)

// Annotation holds a Node's Announcement, as JSON.
const Annotation = "edgeproxy.io/site-member"

// MaxAnnouncement bounds that JSON.
const MaxAnnouncement = 16 << 10

// Announcement is a node's address and public key, signed with its client
// certificate. Others may be able to annotate the Node, as network plugins are,
// but only the node can make one, and any replica can check it.
type Announcement struct {
	Address netip.AddrPort    `json:"address"`
	Key     ed25519.PublicKey `json:"key"`
	// Chain is the certificate and its intermediates, in DER.
	Chain     [][]byte `json:"chain"`
	Signature []byte   `json:"signature"`
}

// signedText cannot be taken for a TLS handshake or a certificate request, which the same key signs.
func signedText(m Member) []byte {
	return fmt.Appendf(nil, "edgeproxy site member 1\n%s\n%s\n%x", m.Node, m.Address, []byte(m.Key))
}

func algorithmOf(key crypto.PublicKey) (x509.SignatureAlgorithm, crypto.Hash) {
	switch key.(type) {
	case *ecdsa.PublicKey:
		return x509.ECDSAWithSHA256, crypto.SHA256
	case *rsa.PublicKey:
		return x509.SHA256WithRSA, crypto.SHA256
	default:
		return x509.PureEd25519, 0
	}
}

// Announce signs m with its node's certificate.
func Announce(m Member, certificate *tls.Certificate) (*Announcement, error) {
	signer, ok := certificate.PrivateKey.(crypto.Signer)
	if !ok {
		return nil, errors.New("the key of the node's certificate cannot sign")
	}
	_, hash := algorithmOf(signer.Public())
	signature, err := crypto.SignMessage(signer, rand.Reader, signedText(m), hash)
	if err != nil {
		return nil, err
	}
	return &Announcement{Address: m.Address, Key: m.Key, Chain: certificate.Certificate, Signature: signature}, nil
}

// Verify returns the member, if the named node made the announcement. Its
// certificate may have expired since: a node without a link cannot renew that.
func (a *Announcement) Verify(node string, roots *x509.CertPool) (Member, error) {
	if err := CheckAddress(a.Address); err != nil {
		return Member{}, err
	}
	if len(a.Key) != ed25519.PublicKeySize || len(a.Chain) == 0 {
		return Member{}, errors.New("it lacks an Ed25519 key or a certificate")
	}
	leaf, err := verifyChain(a.Chain, roots)
	if err != nil {
		return Member{}, err
	}
	if signer, err := certs.NodeName(leaf); err != nil || signer != node {
		return Member{}, fmt.Errorf("its certificate is not that of node %s", node)
	}
	m := Member{Node: node, Address: a.Address, Key: a.Key}
	algorithm, _ := algorithmOf(leaf.PublicKey)
	if err := leaf.CheckSignature(algorithm, signedText(m), a.Signature); err != nil {
		return Member{}, fmt.Errorf("its signature: %w", err)
	}
	return m, nil
}

func verifyChain(chain [][]byte, roots *x509.CertPool) (leaf *x509.Certificate, err error) {
	options := x509.VerifyOptions{
		Roots: roots, Intermediates: x509.NewCertPool(), CurrentTime: time.Now(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	for _, der := range chain {
		certificate, err := x509.ParseCertificate(der)
		if err != nil {
			return nil, err
		}
		if leaf == nil {
			leaf = certificate
		} else {
			options.Intermediates.AddCert(certificate)
		}
	}
	if leaf.NotAfter.Before(options.CurrentTime) {
		options.CurrentTime = leaf.NotAfter
	}
	_, err = leaf.Verify(options)
	return leaf, err
}

// CheckAddress says why other agents could not dial an address.
func CheckAddress(address netip.AddrPort) error {
	ip := address.Addr()
	switch {
	case !ip.IsGlobalUnicast() && !ip.IsLoopback() || ip.Zone() != "":
		return errors.New("the site's other nodes cannot dial a wildcard, link-local or multicast address; name the node's address on the site's network")
	case address.Port() == 0:
		return errors.New("the site's other nodes need a fixed port, not 0")
	}
	return nil
}
