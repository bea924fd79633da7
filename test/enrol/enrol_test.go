package enrol

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/test/rig"
)

func TestEnrolment(t *testing.T) {
	f := newFixture(t)
	for name, test := range map[string]func(*testing.T){
		"enrols and renews":          f.enrolsAndRenews,
		"enrols again after expiry":  f.enrolsAgainAfterExpiry,
		"enrols again under new CA":  f.enrolsAgainUnderNewCA,
		"through a CONNECT proxy":    f.throughConnectProxy,
		"waits for an operator":      f.waitsForAnOperator,
		"borrows no rights":          f.borrowsNoRights,
		"denied node is locked out":  f.deniedNode,
		"join and leave":             f.joins,
		"token goes to no other CAs": f.untrustedProxy,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

// requesters returns who made each certificate request for a node.
func (f *fixture) requesters(t *testing.T, node string) (users []string) {
	for _, csr := range rig.Must(f.Client.CertificatesV1().CertificateSigningRequests().List(t.Context(), metav1.ListOptions{}))(t).Items {
		block, _ := pem.Decode(csr.Spec.Request)
		if rig.Must(x509.ParseCertificateRequest(block.Bytes))(t).Subject.CommonName == "system:node:"+node {
			users = append(users, csr.Spec.Username)
		}
	}
	return users
}

func (f *fixture) expectNoRequest(t *testing.T, node string) {
	t.Helper()
	if users := f.requesters(t, node); len(users) > 0 {
		t.Errorf("%v asked for a certificate for %s", users, node)
	}
}

func (f *fixture) enrolsAndRenews(t *testing.T) {
	n := f.newNode(t, "fresh", f.token)
	n.Servers = append([]string{"wss://" + rig.Must(rig.FreeAddr())(t)}, n.Servers...) // The first is down.
	n.start(t)
	first := n.awaitCertificate(t, nil)
	f.expectAccepted(t, n)
	if info := rig.Must(os.Stat(n.KeyFile))(t); info.Mode() != 0o600 {
		t.Errorf("the key's mode is %v", info.Mode())
	}

	second := n.awaitCertificate(t, first)
	f.expectAccepted(t, n)
	if bytes.Equal(first.Leaf.RawSubjectPublicKeyInfo, second.Leaf.RawSubjectPublicKeyInfo) {
		t.Error("the renewal kept the key")
	}
	if gained := second.Leaf.NotAfter.Sub(first.Leaf.NotAfter); gained < 10*time.Second {
		t.Errorf("renewed only %s into a life of 20s", gained)
	}
	// On a stalled machine a certificate can lapse, and the token steps in.
	rig.Eventually(t, func() error {
		if users := f.requesters(t, "fresh"); !slices.Contains(users, "system:node:fresh") {
			return fmt.Errorf("the node is not among %v", users)
		}
		return nil
	})
	id, _, _ := strings.Cut(f.token, ".")
	if users := f.requesters(t, "fresh"); !slices.Contains(users, "system:bootstrap:"+id) {
		t.Errorf("the token's user is not among %v", users)
	}
}

func (f *fixture) enrolsAgainAfterExpiry(t *testing.T) {
	n := f.newNode(t, "expired", "")
	n.install(t, f.CA, -time.Minute)
	n.start(t)
	n.awaitLog(t, "expired at .*kubeadm token create")
	n.setToken(t, "abcdef.0123456789abcdef")
	n.awaitLog(t, "does not accept the bootstrap token")
	n.setToken(t, f.token)
	n.awaitCertificate(t, nil)
	f.expectAccepted(t, n)
}

func (f *fixture) enrolsAgainUnderNewCA(t *testing.T) {
	n := f.newNode(t, "moved", f.token)
	old := n.install(t, rig.Must(rig.NewCA(t.TempDir()))(t), time.Hour)
	n.start(t)
	n.awaitCertificate(t, old)
	f.expectAccepted(t, n)
}

func (f *fixture) throughConnectProxy(t *testing.T) {
	n := f.newNode(t, "tunnelled", f.token)
	tunnel := rig.NewConnectProxy(t, strings.TrimPrefix(n.Servers[0], "wss://"))
	n.Servers = []string{"wss://" + rig.ProxyHost + ":10443"}
	n.Proxy = http.ProxyURL(rig.Must(url.Parse(tunnel.URL))(t))
	n.KeyFile = n.CertFile
	n.start(t)
	n.awaitCertificate(t, nil)
	f.expectAccepted(t, n)
}

func (f *fixture) waitsForAnOperator(t *testing.T) {
	// This account may ask, but nothing approves its requests.
	token := rig.Must(f.ServiceAccountToken(t.Context(), "default", "installer"))(t)
	rig.Check(t, f.Bind(t.Context(), "system:node-bootstrapper", rig.User("system:serviceaccount:default:installer")))
	n := f.newNode(t, "manual", token)
	n.start(t)
	const approve = `certificate approve [\w-]+`
	advice := n.awaitLog(t, approve)
	n.stop()
	n.start(t)
	if again := n.awaitLog(t, approve); again != advice || len(f.requesters(t, "manual")) != 1 {
		t.Errorf("a restart made another request: %q, then %q", advice, again)
	}

	rig.Must(f.Kubectl(t.Context(), "certificate", "deny", strings.Fields(advice)[2]))(t)
	rig.Must(f.Kubectl(t.Context(), strings.Fields(n.awaitLog(t, `delete csr [\w-]+`))...))(t)
	rig.Eventually(t, func() error {
		_, err := f.Kubectl(t.Context(), strings.Fields(advice)...)
		return err
	})
	n.awaitCertificate(t, nil)
	f.expectAccepted(t, n)
}

func (f *fixture) borrowsNoRights(t *testing.T) {
	n := f.newNode(t, "borrower", rig.Must(f.ServiceAccountToken(t.Context(), "default", "nobody"))(t))
	n.Servers = []string{f.serve(t, f.Clients)} // This proxy is an administrator.
	n.start(t)
	n.awaitLog(t, "403 Forbidden.*system:serviceaccount:default:nobody")
	n.setToken(t, "abcdef.0123456789abcdef")
	n.awaitLog(t, "401 Unauthorized")
	f.expectNoRequest(t, "borrower")
}

func (f *fixture) deniedNode(t *testing.T) {
	withToken, withCertificate := f.newNode(t, "stolen", f.token), f.newNode(t, "stolen", "")
	withCertificate.install(t, f.CA, time.Hour)
	for _, n := range []*node{withToken, withCertificate} {
		n.start(t)
		n.awaitLog(t, "403 Forbidden.*deniedNodes")
	}
	f.expectNoRequest(t, "stolen")
}

func (f *fixture) untrustedProxy(t *testing.T) {
	n := f.newNode(t, "wary", f.token)
	n.Roots = rig.Must(rig.NewCA(t.TempDir()))(t).Pool
	n.start(t)
	n.awaitLog(t, "unknown authority")
	f.expectNoRequest(t, "wary")
}
