// Package enrol tests enrolment and renewal against a real API server and
// controller manager.
package enrol

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"log/slog"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"sync"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/internal/agent/identity"
	"edgeproxy.io/edgeproxy/internal/proxy/enrol"
	"edgeproxy.io/edgeproxy/test/rig"
)

// fixture is a cluster with the proxy's enrolment handler in front of it.
type fixture struct {
	*rig.Cluster
	token string // whose requests are approved automatically
	// proxy may impersonate nodes and nothing else.
	proxy *rig.Clients
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{Cluster: rig.NewCluster(t, rig.ClusterOptions{
		ControllerManager:      true,
		ControllerManagerFlags: []string{"--controllers=csrapproving,csrsigning", "--cluster-signing-duration=20s"},
	})}
	f.token = rig.Must(f.BootstrapToken(t.Context()))(t)
	rig.Check(t, f.Grant(t.Context(), "proxy", rig.User("proxy"),
		rbacv1.PolicyRule{APIGroups: []string{""}, Verbs: []string{"impersonate"}, Resources: []string{"users"}},
		rbacv1.PolicyRule{APIGroups: []string{""}, Verbs: []string{"impersonate"}, Resources: []string{"groups"}, ResourceNames: []string{"system:nodes"}}))
	f.proxy = rig.Must(f.WithCertificate(rig.Must(f.CA.Issue(rig.CertificateSpec{CommonName: "proxy"}))(t)))(t)
	return f
}

// serve starts a handler that reaches the cluster through access, and returns its URL.
func (f *fixture) serve(t *testing.T, access *rig.Clients) string {
	server := httptest.NewUnstartedServer(rig.Must(enrol.NewHandler(enrol.HandlerOptions{
		Cluster: access.Config,
		Denied:  func(node string) bool { return node == "stolen" },
		Log:     slog.New(slog.NewTextHandler(t.Output(), nil)),
	}))(t))
	server.TLS = &tls.Config{
		Certificates: []tls.Certificate{rig.Must(f.CA.Issue(rig.ServerSpec(rig.ProxyHost)))(t).TLS},
		ClientCAs:    f.CA.Pool(),
		ClientAuth:   tls.VerifyClientCertIfGiven,
	}
	server.StartTLS()
	t.Cleanup(server.Close)
	return "wss://" + server.Listener.Addr().String()
}

// node is the agent's side. Change its options before start.
type node struct {
	identity.Options
	identity *identity.Identity
	logFile  string
	stop     func()
}

func (f *fixture) newNode(t *testing.T, name, token string) *node {
	dir := t.TempDir()
	n := &node{logFile: filepath.Join(dir, "log"), Options: identity.Options{
		Servers:   []string{f.serve(t, f.proxy)},
		Roots:     f.CA.Pool,
		CertFile:  filepath.Join(dir, "pki", "node.crt"),
		KeyFile:   filepath.Join(dir, "pki", "node.key"),
		TokenFile: filepath.Join(dir, "token"),
		NodeName:  name,
	}}
	if token != "" {
		n.setToken(t, token)
	}
	return n
}

func (n *node) setToken(t *testing.T, token string) {
	rig.Check(t, rig.WriteFile(n.TokenFile, []byte(token+"\n")))
}

// install gives the node a certificate that is a year old, and so due for
// renewal, with left to run.
func (n *node) install(t *testing.T, ca *rig.CA, left time.Duration) *tls.Certificate {
	cert := rig.Must(ca.Issue(rig.NodeSpec(n.NodeName)))(t)
	template := *cert.TLS.Leaf
	template.NotBefore, template.NotAfter = time.Now().AddDate(-1, 0, 0), time.Now().Add(left)
	der := rig.Must(x509.CreateCertificate(rand.Reader, &template, ca.TLS.Leaf, template.PublicKey, ca.TLS.PrivateKey))(t)
	cert.CertPEM = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	rig.Check(t, os.MkdirAll(filepath.Dir(n.CertFile), 0o700))
	rig.Check(t, cert.CopyTo(n.CertFile, n.KeyFile))
	return new(rig.Must(tls.X509KeyPair(cert.CertPEM, cert.KeyPEM))(t))
}

func (n *node) start(t *testing.T) {
	log := rig.Must(os.Create(n.logFile))(t)
	n.Log = slog.New(slog.NewTextHandler(log, nil))
	n.identity = rig.Must(identity.New(n.Options))(t)
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() { done <- n.identity.Run(ctx) }()
	n.stop = sync.OnceFunc(func() {
		cancel()
		rig.Check(t, <-done)
		rig.Check(t, log.Close())
	})
	t.Cleanup(n.stop)
}

// awaitLog returns the first text in the node's log that matches pattern.
func (n *node) awaitLog(t *testing.T, pattern string) (match string) {
	t.Helper()
	rig.Eventually(t, func() error {
		log := rig.Must(os.ReadFile(n.logFile))(t)
		if match = string(regexp.MustCompile(pattern).Find(log)); match == "" {
			return fmt.Errorf("no %q in the log:\n%s", pattern, log)
		}
		return nil
	})
	return match
}

// awaitCertificate waits for a valid certificate other than old, which may be nil.
func (n *node) awaitCertificate(t *testing.T, old *tls.Certificate) (pair *tls.Certificate) {
	t.Helper()
	rig.Eventually(t, func() (err error) {
		if pair, err = n.identity.Certificate(); err != nil || (old != nil && pair.Leaf.Equal(old.Leaf)) {
			return errors.Join(err, fmt.Errorf("no new certificate; log:\n%s", rig.Must(os.ReadFile(n.logFile))(t)))
		}
		return nil
	})
	return pair
}

// expectAccepted checks that the API server takes the node's files for the node.
func (f *fixture) expectAccepted(t *testing.T, n *node) {
	t.Helper()
	rig.Eventually(t, func() error {
		// The key gets its name a moment after the certificate.
		certPEM, certErr := os.ReadFile(n.CertFile)
		keyPEM, keyErr := os.ReadFile(n.KeyFile)
		if err := errors.Join(certErr, keyErr); err != nil {
			return err
		}
		clients, err := f.WithCertificate(&rig.Certificate{CertFile: n.CertFile, CertPEM: certPEM, KeyFile: n.KeyFile, KeyPEM: keyPEM})
		if err != nil {
			return err
		}
		review, err := clients.Client.AuthenticationV1().SelfSubjectReviews().Create(t.Context(), &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
		if err == nil && review.Status.UserInfo.Username != "system:node:"+n.NodeName {
			t.Fatalf("authenticated as %v", review.Status.UserInfo)
		}
		return err
	})
}
