package identity

import (
	"bytes"
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/util/keyutil"

	"edgeproxy.io/edgeproxy/internal/certs"
)

// The flow itself is tested against a real cluster in test/enrol.

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newKey(t testing.TB) (crypto.Signer, []byte) {
	keyPEM, err := keyutil.MakeEllipticPrivateKeyPEM()
	check(t, err)
	key, err := keyutil.ParsePrivateKeyPEM(keyPEM)
	check(t, err)
	return key.(crypto.Signer), keyPEM
}

func newPair(t *testing.T, subject pkix.Name, life time.Duration) (certPEM, keyPEM []byte) {
	key, keyPEM := newKey(t)
	template := &x509.Certificate{Subject: subject, NotBefore: time.Now().Add(-5 * time.Minute), NotAfter: time.Now().Add(life)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	check(t, err)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), keyPEM
}

func options(t *testing.T) Options {
	dir := t.TempDir()
	return Options{
		Servers: []string{"wss://127.0.0.1:1"}, Roots: x509.NewCertPool, Log: slog.New(slog.DiscardHandler),
		CertFile: filepath.Join(dir, "node.crt"), KeyFile: filepath.Join(dir, "node.key"), TokenFile: filepath.Join(dir, "token"),
	}
}

func install(t *testing.T, o Options, subject pkix.Name, life time.Duration) (certPEM []byte) {
	certPEM, keyPEM := newPair(t, subject, life)
	check(t, files{cert: o.CertFile, key: o.KeyFile}.save(certPEM, keyPEM))
	return certPEM
}

func expectCertificate(t *testing.T, id *Identity, certPEM []byte) {
	t.Helper()
	pair, err := id.Certificate()
	check(t, err)
	if block, _ := pem.Decode(certPEM); !bytes.Equal(pair.Leaf.Raw, block.Bytes) {
		t.Fatal("another certificate is in use")
	}
}

func expectError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want an error with %q", err, words)
	}
}

func TestNodeName(t *testing.T) {
	o := options(t)
	_, err := New(o)
	expectError(t, err, "kubeadm token create")

	check(t, os.WriteFile(o.TokenFile, []byte("a.b\n"), 0o600))
	o.NodeName = "Not_Valid"
	_, err = New(o)
	expectError(t, err, "not a valid node name")
	o.NodeName = "given"
	id, err := New(o)
	check(t, err)
	_, err = id.Certificate()
	expectError(t, err, "node given has no certificate yet")

	install(t, o, pkix.Name{CommonName: "admin"}, time.Hour)
	_, err = New(o)
	expectError(t, err, "not a node's")
	install(t, o, certs.NodeSubject("signed"), -time.Minute)
	_, err = New(o)
	expectError(t, err, `the certificate of "signed"`)

	o.NodeName, o.TokenFile = "", ""
	id, err = New(o)
	check(t, err)
	if id.Node() != "signed" {
		t.Errorf("Node = %q", id.Node())
	}
	_, err = id.Certificate()
	expectError(t, err, "expired at")
	expectError(t, err, "kubeadm token create")
}

func TestFilesRotatedByOthers(t *testing.T) {
	for _, oneFile := range []bool{false, true} {
		o := options(t)
		if oneFile {
			o.KeyFile = o.CertFile
		}
		install(t, o, certs.NodeSubject("a"), time.Hour)
		id, err := New(o)
		check(t, err)
		rotated := install(t, o, certs.NodeSubject("a"), time.Hour)
		expectCertificate(t, id, rotated)
		install(t, o, certs.NodeSubject("b"), time.Hour)
		expectCertificate(t, id, rotated)
		check(t, os.Truncate(o.CertFile, 50))
		expectCertificate(t, id, rotated)
	}
}

func TestCrashWhileSaving(t *testing.T) {
	o := options(t)
	f := files{cert: o.CertFile, key: o.KeyFile}
	restart := func(want []byte) {
		t.Helper()
		id, err := New(o)
		check(t, err)
		expectCertificate(t, id, want)
	}
	old := install(t, o, certs.NodeSubject("a"), time.Hour)
	certPEM, keyPEM := newPair(t, certs.NodeSubject("a"), time.Hour)
	check(t, f.stage(keyPEM))
	restart(old)
	if !bytes.Equal(f.stagedKey(), keyPEM) {
		t.Error("the pending request's key was lost")
	}
	check(t, os.WriteFile(o.CertFile, certPEM, 0o600))
	restart(certPEM)
	_, nextKey := newKey(t)
	check(t, f.stage(nextKey))
	restart(certPEM)
}

func TestUnsavedCertificateIsUsedAndSavedLater(t *testing.T) {
	o := options(t)
	install(t, o, certs.NodeSubject("a"), time.Hour)
	id, err := New(o)
	check(t, err)
	check(t, os.MkdirAll(filepath.Join(id.files.nextKey(), "in the way"), 0o700))
	certPEM, keyPEM := newPair(t, certs.NodeSubject("a"), time.Hour)
	r := &renewer{id: id, share: 0.8, keyPEM: keyPEM}
	check(t, r.accept(t.Context(), certPEM))
	expectCertificate(t, id, certPEM)
	if r.last.saved {
		t.Fatal("the save did not fail")
	}
	check(t, os.RemoveAll(id.files.nextKey()))
	r.step(t.Context())
	id, err = New(o)
	check(t, err)
	expectCertificate(t, id, certPEM)
}

func TestFileNamedByMistakeIsKept(t *testing.T) {
	o := options(t)
	check(t, os.WriteFile(o.KeyFile, []byte("precious"), 0o600))
	for range 2 {
		install(t, o, certs.NodeSubject("a"), time.Hour)
		if kept, err := os.ReadFile(o.KeyFile + ".unusable"); string(kept) != "precious" {
			t.Errorf("kept %q, %v", kept, err)
		}
	}
}

func TestRenewalTime(t *testing.T) {
	leaf := &x509.Certificate{Raw: []byte("a"), NotBefore: time.Unix(0, 0), NotAfter: time.Unix(400, 0)}
	r := &renewer{share: 0.75}
	if got := r.renewalTime(leaf).Unix(); got != 300 {
		t.Errorf("renews at %d, want 300", got)
	}
	r.last = &issued{leaf: leaf, at: time.Unix(300, 0)}
	if got := r.renewalTime(leaf).Unix(); got != 375 {
		t.Errorf("a backdated certificate renews at %d, want 375", got)
	}
}

func TestTokenAsPeopleSaveIt(t *testing.T) {
	path := filepath.Join(t.TempDir(), "token")
	for content, want := range map[string]string{
		"a.b": "a.b", "\ufeffa.b\r\n": "a.b", "\xff\xfea\x00.\x00b\x00\r\x00\n\x00": "a.b", "\n": "", "token: a.b": "",
	} {
		check(t, os.WriteFile(path, []byte(content), 0o600))
		if got, err := readToken(path); got != want || (err == nil) != (want != "") {
			t.Errorf("readToken(%q) = %q, %v", content, got, err)
		}
	}
}
