package certs

import (
	"bytes"
	"crypto/x509"
	"crypto/x509/pkix"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	certutil "k8s.io/client-go/util/cert"
)

func newPair(t *testing.T, host string) (cert, key []byte) {
	t.Helper()
	cert, key, err := certutil.GenerateSelfSignedCertKey(host, nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	return cert, key
}

func write(t *testing.T, path string, parts ...[]byte) {
	t.Helper()
	if err := os.WriteFile(path, slices.Concat(parts...), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestKeyPairFollowsRotation(t *testing.T) {
	dir := t.TempDir()
	certFile, keyFile := filepath.Join(dir, "crt"), filepath.Join(dir, "key")
	oldCert, oldKey := newPair(t, "old")
	newCert, newKey := newPair(t, "new")
	write(t, certFile, oldCert)
	write(t, keyFile, oldKey)
	var logged bytes.Buffer
	pair, err := LoadKeyPair(certFile, keyFile, slog.New(slog.NewTextHandler(&logged, nil)))
	if err != nil {
		t.Fatal(err)
	}
	expect := func(step, host string) {
		t.Helper()
		pair.checked.Store(new(time.Time{}))
		if got := pair.Current().Leaf.DNSNames[0]; got != host {
			t.Fatalf("%s: serving %q, want %q", step, got, host)
		}
	}
	write(t, certFile, newCert)
	expect("mismatched", "old")
	expect("still mismatched", "old")
	if n := strings.Count(logged.String(), "WARN"); n != 1 {
		t.Errorf("%d warnings, want 1", n)
	}
	write(t, keyFile, newKey)
	write(t, certFile, newCert[:len(newCert)-100])
	expect("chain cut short", "old")
	write(t, certFile, newCert)
	pair.checked.Store(new(time.Now().Add(time.Hour)))
	if pair.Current().Leaf.DNSNames[0] != "old" {
		t.Error("the files were read before the interval had passed")
	}
	expect("rotated", "new")
	if err := os.Remove(keyFile); err != nil {
		t.Fatal(err)
	}
	expect("key removed", "new")
}

func TestOneFileSavedOnWindows(t *testing.T) {
	path := filepath.Join(t.TempDir(), "both.pem")
	cert, key := newPair(t, "host")
	write(t, path, []byte("\ufeff"), bytes.ReplaceAll(slices.Concat(key, cert), []byte("\n"), []byte("\r\n")))
	if _, err := LoadKeyPair(path, path, slog.New(slog.DiscardHandler)); err != nil {
		t.Fatal(err)
	}
}

func TestBundleAsPeopleSaveIt(t *testing.T) {
	a, _ := newPair(t, "a")
	b, _ := newPair(t, "b")
	utf16 := func(mark unicode.BOMPolicy) []byte {
		encoded, err := unicode.UTF16(unicode.LittleEndian, mark).NewEncoder().Bytes(slices.Concat(a, b))
		if err != nil {
			t.Fatal(err)
		}
		return encoded
	}
	for name, saved := range map[string][]byte{
		"joined with cat": slices.Concat([]byte("\ufeff"), a, []byte("\ufeff"), b),
		"Latin-1 comment": slices.Concat([]byte("friendlyName: Z\xfcrich\n"), a, b),
		"UTF-16":          utf16(unicode.UseBOM),
	} {
		if all, err := ParseCertificates(saved); err != nil || len(all) != 4 { // two chains of two
			t.Errorf("%s: got %d certificates, %v", name, len(all), err)
		}
	}
	if _, err := ParseCertificates(utf16(unicode.IgnoreBOM)); err == nil || !strings.Contains(err.Error(), "UTF-8") {
		t.Errorf("UTF-16 without a mark: got %v", err)
	}
}

func TestPool(t *testing.T) {
	path := filepath.Join(t.TempDir(), "ca.crt")
	a, key := newPair(t, "a")
	b, _ := newPair(t, "b")
	log := slog.New(slog.DiscardHandler)
	for _, bad := range [][]byte{nil, key, a[:100], slices.Concat(a, b[:8])} {
		write(t, path, bad)
		if _, err := LoadPool(path, log); err == nil || !strings.Contains(err.Error(), path) {
			t.Errorf("LoadPool(%q) = %v", bad, err)
		}
	}
	write(t, path, a)
	pool, err := LoadPool(path, log)
	if err != nil {
		t.Fatal(err)
	}
	first := pool.Current()
	write(t, path, b, a[:200])
	pool.checked.Store(new(time.Time{}))
	if pool.Current() != first {
		t.Error("a half-written bundle was taken")
	}
	write(t, path, b, a)
	pool.checked.Store(new(time.Time{}))
	want := x509.NewCertPool()
	want.AppendCertsFromPEM(slices.Concat(a, b))
	if !pool.Current().Equal(want) {
		t.Error("the rotated bundle was not taken")
	}
}

func TestNodeName(t *testing.T) {
	for _, c := range []struct {
		subject pkix.Name
		want    string
	}{
		{NodeSubject("edge-1.site"), "edge-1.site"},
		{NodeSubject(""), ""},
		{NodeSubject("Edge"), ""},
		{NodeSubject("a,metadata.name=b"), ""},
		{pkix.Name{CommonName: "system:node:a"}, ""},
		{pkix.Name{CommonName: "admin", Organization: []string{NodeGroup}}, ""},
	} {
		got, err := NodeName(&x509.Certificate{Subject: c.subject})
		if got != c.want || (err == nil) != (c.want != "") {
			t.Errorf("NodeName(%s) = %q, %v", c.subject, got, err)
		}
	}
	if _, err := NodeName(nil); err == nil {
		t.Error("no certificate named a node")
	}
}
