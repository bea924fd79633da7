package localca

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, dir string) *CA {
	t.Helper()
	ca, err := Open(dir, slog.New(slog.DiscardHandler))
	check(t, err)
	return ca
}

func TestServingIsValidWhateverTheClockSays(t *testing.T) {
	ca := open(t, filepath.Join(t.TempDir(), "new"))
	pair, err := ca.Serving("corp.example", []net.IP{net.ParseIP("192.0.2.1"), nil})
	check(t, err)
	for _, now := range []time.Time{time.Unix(0, 0), time.Now(), time.Now().AddDate(200, 0, 0)} {
		for _, name := range []string{"localhost", "127.0.0.1", "::1", "192.0.2.1", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local", "kubernetes.default.svc.corp.example"} {
			if _, err := pair.Leaf.Verify(x509.VerifyOptions{Roots: ca.Pool(), DNSName: name, CurrentTime: now}); err != nil {
				t.Errorf("%s at %s: %v", name, now, err)
			}
		}
	}
	if bytes.Contains(ca.PEM(), []byte("PRIVATE")) {
		t.Error("PEM gives the key away")
	}
}

func TestKubeconfigOutlivesARestart(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "kubeconfig")
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.TLS.PeerCertificates[0].Subject.String())
	}))
	url := "https://" + server.Listener.Addr().String()
	check(t, open(t, dir).WriteKubeconfig(path, url, "edge-1"))
	before, err := os.Stat(path)
	check(t, err)
	config, err := clientcmd.BuildConfigFromFlags("", path)
	check(t, err)

	ca := open(t, dir)
	check(t, os.Chmod(path, 0o644))
	check(t, ca.WriteKubeconfig(path, url, "edge-1"))
	after, err := os.Stat(path)
	check(t, err)
	if !os.SameFile(before, after) || before.Mode() != 0o600 || after.Mode() != 0o600 {
		t.Errorf("rewritten, or not private: %v, %v", before, after)
	}

	pair, err := ca.Serving(defaultDomain, nil)
	check(t, err)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{*pair}, ClientCAs: ca.Pool(), ClientAuth: tls.RequireAndVerifyClientCert}
	server.StartTLS()
	defer server.Close()
	expect := func(config *rest.Config, node string) {
		t.Helper()
		client, err := rest.HTTPClientFor(config)
		check(t, err)
		response, err := client.Get(config.Host)
		check(t, err)
		defer func() { _ = response.Body.Close() }()
		if got, _ := io.ReadAll(response.Body); string(got) != "CN=system:node:"+node+",O=system:nodes" {
			t.Errorf("authenticated as %q, want node %s", got, node)
		}
	}
	expect(config, "edge-1")
	check(t, ca.WriteKubeconfig(path, url, "edge-2"))
	config, err = clientcmd.BuildConfigFromFlags("", path)
	check(t, err)
	expect(config, "edge-2")
}

func TestDamagedCAIsReplaced(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "kubeconfig")
	check(t, open(t, dir).WriteKubeconfig(path, "https://127.0.0.1:1", "edge-1"))
	check(t, os.Truncate(filepath.Join(dir, fileName), 100))
	var logged bytes.Buffer
	ca, err := Open(dir, slog.New(slog.NewTextHandler(&logged, nil)))
	check(t, err)
	if !strings.Contains(logged.String(), "damaged") {
		t.Errorf("no warning in %q", &logged)
	}
	old, err := os.ReadFile(path)
	check(t, err)
	if ca.clientIn(old, "edge-1") != nil {
		t.Error("the old CA's client certificate would be kept")
	}
	if !bytes.Equal(ca.PEM(), open(t, dir).PEM()) {
		t.Error("the new CA was not saved")
	}
}

func TestParseDomain(t *testing.T) {
	for text, want := range map[string]string{
		"cluster.local": "cluster.local", "Corp.Example.": "corp.example", "k8s": "k8s",
		"": "", ".": "", ".local": "", "a b": "", "*.example": "", "a..b": "", strings.Repeat("a", 64): "", strings.Repeat("a.", 120) + "b": "",
	} {
		if got, err := ParseDomain(text); got != want || (err == nil) != (want != "") {
			t.Errorf("%q: got %q and %v, want %q", text, got, err, want)
		}
	}
}
