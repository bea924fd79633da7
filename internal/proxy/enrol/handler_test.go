package enrol

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/rest"
	certutil "k8s.io/client-go/util/cert"

	"edgeproxy.io/edgeproxy/internal/certs"
	"edgeproxy.io/edgeproxy/internal/wire/enrolment"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newRequest(t testing.TB, subject pkix.Name, dnsNames ...string) []byte {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	request, err := certutil.MakeCSR(key, &subject, dnsNames, nil)
	check(t, err)
	return request
}

func TestWhatReachesTheAPIServer(t *testing.T) {
	created := make(chan string, 1)
	api := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			http.NotFound(w, r)
			return
		}
		created <- fmt.Sprint(r.Header["Authorization"], r.Header["Impersonate-User"], r.Header["Impersonate-Group"])
		body, _ := io.ReadAll(r.Body)
		_, _ = w.Write(body)
	}))
	defer api.Close()
	h, err := NewHandler(HandlerOptions{
		Cluster: &rest.Config{Host: api.URL, BearerToken: "proxy", TLSClientConfig: rest.TLSClientConfig{Insecure: true}},
		Denied:  func(node string) bool { return node == "stolen" },
		Log:     slog.New(slog.DiscardHandler),
	})
	check(t, err)
	verified := func(subject pkix.Name, life time.Duration) *tls.ConnectionState {
		return &tls.ConnectionState{VerifiedChains: [][]*x509.Certificate{{{Subject: subject, NotAfter: time.Now().Add(life)}}}}
	}
	a, stolen := certs.NodeSubject("a"), certs.NodeSubject("stolen")
	masters := pkix.Name{CommonName: a.CommonName, Organization: []string{certs.NodeGroup, "system:masters"}}
	for name, c := range map[string]struct {
		tls   *tls.ConnectionState
		token string
		body  []byte
		code  int
		as    string
	}{
		"token":          {nil, "t", newRequest(t, a), 200, "[Bearer t] [] []"},
		"node":           {verified(a, time.Hour), "", newRequest(t, a), 200, "[Bearer proxy] [system:node:a] [system:nodes]"},
		"nobody":         {nil, "", newRequest(t, a), 401, ""},
		"unverified":     {&tls.ConnectionState{PeerCertificates: []*x509.Certificate{{Subject: a}}}, "", newRequest(t, a), 401, ""},
		"expired":        {verified(a, -time.Hour), "", newRequest(t, a), 401, ""},
		"not a node":     {verified(pkix.Name{CommonName: "admin"}, time.Hour), "", newRequest(t, a), 403, ""},
		"another node":   {verified(a, time.Hour), "", newRequest(t, certs.NodeSubject("b")), 403, ""},
		"denied node":    {verified(stolen, time.Hour), "", newRequest(t, stolen), 403, ""},
		"denied name":    {nil, "t", newRequest(t, stolen), 403, ""},
		"extra group":    {nil, "t", newRequest(t, masters), 400, ""},
		"server's names": {nil, "t", newRequest(t, a, "kubernetes"), 400, ""},
		"not PEM":        {nil, "t", []byte("{}"), 400, ""},
		"too large":      {nil, "t", make([]byte, enrolment.MaxRequestBytes+1), 413, ""},
	} {
		r, w := httptest.NewRequest(http.MethodPost, enrolment.Path, bytes.NewReader(c.body)), httptest.NewRecorder()
		r.TLS = c.tls
		r.Header.Set("Authorization", "Bearer "+c.token)
		r.Header.Set("Impersonate-User", "admin")
		r.Header.Set("Impersonate-Group", "system:masters")
		h.ServeHTTP(w, r)
		as := ""
		if len(created) > 0 {
			as = <-created
		}
		if w.Code != c.code || as != c.as {
			t.Errorf("%s: %d %q, created as %q; want %d, %q", name, w.Code, w.Body, as, c.code, c.as)
		}
	}
	for target, code := range map[string]int{enrolment.Path: 405, enrolment.Path + "api/v1/secrets": 404} {
		w := httptest.NewRecorder()
		h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, target, nil))
		if w.Code != code {
			t.Errorf("GET %s: %d, want %d", target, w.Code, code)
		}
	}
}

func TestUnauthenticatedCallersCannotStarveRenewals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, err := newLimits()
		check(t, err)
		var one, many int
		for i := range 1000 {
			if l.allow("", fmt.Sprint("192.0.2.1:", i)) {
				one++
			}
		}
		for i := range 1000 {
			if l.allow("", fmt.Sprintf("[2001:db8::%x]:1", i)) {
				many++
			}
		}
		if one != callerBurst || one+many != unauthenticatedBurst || !l.allow("a", "192.0.2.1:1") {
			t.Errorf("one address got %d requests and all got %d, or a node was refused", one, one+many)
		}
	})
}

func FuzzReadRequest(f *testing.F) {
	f.Add(newRequest(f, certs.NodeSubject("a")))
	f.Add(newRequest(f, pkix.Name{CommonName: "admin"}))
	f.Add([]byte("-----BEGIN CERTIFICATE REQUEST-----\n-----END CERTIFICATE REQUEST-----\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		request, node, err := readRequest(bytes.NewReader(data))
		if err == nil && (request.Subject.CommonName != "system:node:"+node || strings.Join(request.Subject.Organization, ",") != "system:nodes") {
			t.Errorf("took %q for node %q", request.Subject, node)
		}
	})
}
