package roster

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"net/netip"
	"testing"
	"time"

	"edgeproxy.io/edgeproxy/internal/certs"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newKey() crypto.Signer { return must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) }

// issue returns a certificate that expired an hour ago, with its chain. It is a CA's if node is empty.
func issue(node string, key crypto.Signer, issuer *tls.Certificate) *tls.Certificate {
	template := &x509.Certificate{Subject: certs.NodeSubject(node), NotBefore: time.Now().Add(-2 * time.Hour), NotAfter: time.Now().Add(-time.Hour)}
	if node == "" {
		template.IsCA, template.BasicConstraintsValid, template.NotAfter = true, true, time.Now().Add(time.Hour)
	}
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	der := must(x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key.Public(), issuer.PrivateKey))
	return &tls.Certificate{Certificate: append([][]byte{der}, issuer.Certificate...), Leaf: must(x509.ParseCertificate(der)), PrivateKey: key}
}

func TestOnlyANodeCanAnnounceItself(t *testing.T) {
	root, roots := issue("", newKey(), nil), x509.NewCertPool()
	roots.AddCert(root.Leaf)
	intermediate := issue("", newKey(), root)
	self := Member{Node: "a", Address: netip.MustParseAddrPort("192.0.2.1:7946"), Key: make([]byte, ed25519.PublicKeySize)}

	for _, key := range []crypto.Signer{newKey(), must(rsa.GenerateKey(rand.Reader, 2048)), ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))} {
		if got, err := must(Announce(self, issue("a", key, intermediate))).Verify("a", roots); err != nil || !got.Equal(self) {
			t.Errorf("with a %T: got %v, %v", key, got, err)
		}
	}

	genuine := issue("a", newKey(), root)
	edited := func(edit func(*Announcement)) *Announcement {
		a := must(Announce(self, genuine))
		edit(a)
		return a
	}
	for what, a := range map[string]*Announcement{
		"another node's certificate": must(Announce(self, issue("b", newKey(), root))),
		"another CA's certificate":   must(Announce(self, issue("a", newKey(), issue("", newKey(), nil)))),
		"another key's signature":    must(Announce(self, &tls.Certificate{Certificate: genuine.Certificate, PrivateKey: newKey()})),
		"a wildcard address":         must(Announce(Member{"a", netip.MustParseAddrPort("0.0.0.0:1"), self.Key}, genuine)),
		"a link-local address":       must(Announce(Member{"a", netip.MustParseAddrPort("[fe80::1]:1"), self.Key}, genuine)),
		"a short key":                must(Announce(Member{"a", self.Address, self.Key[1:]}, genuine)),
		"a changed address":          edited(func(a *Announcement) { a.Address = netip.MustParseAddrPort("192.0.2.2:7946") }),
		"a changed key":              edited(func(a *Announcement) { a.Key = append([]byte{1}, a.Key[1:]...) }),
		"no certificate":             edited(func(a *Announcement) { a.Chain = nil }),
		"a malformed certificate":    edited(func(a *Announcement) { a.Chain = [][]byte{{1}} }),
		"nothing":                    {},
	} {
		if _, err := a.Verify("a", roots); err == nil {
			t.Errorf("an announcement with %s was accepted", what)
		}
	}
}
