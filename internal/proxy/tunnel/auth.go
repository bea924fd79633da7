package tunnel

import (
	"context"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	expiring "k8s.io/apimachinery/pkg/util/cache"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"edgeproxy.io/edgeproxy/internal/httpserver"
	"edgeproxy.io/edgeproxy/internal/proxy/access"
	"edgeproxy.io/edgeproxy/pkg/filter"
)

const (
	// The ConfigMap in kube-system, and its key, under which the API server publishes its clients' CAs.
	clientCAConfigMap, clientCAKey = "extension-apiserver-authentication", "client-ca-file"
	clientCALife                   = time.Minute

	// A token's owner is remembered for tokenLife, and a right to scrape for scrapeLife.
	// Both are within what kubelet does by default. Other rights are reviewed each time.
	tokenLife, scrapeLife = 10 * time.Second, 2 * time.Minute

	// reviewShare is the name under which all callers of the tunnel share one node's
	// allowance of reviews. No node can have it.
	reviewShare = "(tunnel)"
	maxToken    = 16 << 10
)

// callers authenticates and authorises those who call the nodes' ports, as kubelet would.
type callers struct {
	access     *access.Checker
	configMaps corev1client.ConfigMapInterface
	owners     *expiring.Expiring // by a token's hash
	scrapers   *expiring.Expiring // by scrapeKey

	mu        sync.Mutex
	clientCAs *x509.CertPool
	nextRead  time.Time
	readErr   error
}

// caller is someone who has been authenticated.
type caller struct {
	authenticationv1.UserInfo
	share access.Caller
}

type scrapeKey struct{ user, node, verb, subresource string }

func newCallers(opts Options) (*callers, error) {
	client, err := corev1client.NewForConfig(opts.Cluster)
	if err != nil {
		return nil, err
	}
	return &callers{
		access: opts.Access, configMaps: client.ConfigMaps(metav1.NamespaceSystem),
		owners: expiring.NewExpiring(), scrapers: expiring.NewExpiring(),
	}, nil
}

// authenticate tries the client certificate, and then the bearer token.
func (c *callers) authenticate(r *http.Request) (caller, error) {
	who := caller{share: access.Caller{Node: reviewShare}}
	var err error = apierrors.NewUnauthorized("Unauthorized")
	if len(r.TLS.PeerCertificates) > 0 {
		if who.UserInfo, err = c.verify(r.Context(), r.TLS.PeerCertificates); err == nil {
			return who, nil
		}
	}
	token, _ := httpserver.BearerToken(r)
	if token == "" || len(token) > maxToken {
		return who, err
	}
	who.share.Token = token
	hash := sha256.Sum256([]byte(token))
	if owner, ok := c.owners.Get(hash); ok {
		who.UserInfo = owner.(authenticationv1.UserInfo)
		return who, nil
	}
	if who.UserInfo, err = c.access.Identify(r.Context(), who.share); err == nil {
		c.owners.Set(hash, who.UserInfo, tokenLife)
	}
	return who, err
}

func (c *callers) verify(ctx context.Context, chain []*x509.Certificate) (user authenticationv1.UserInfo, _ error) {
	roots, err := c.roots(ctx)
	if err != nil {
		return user, err
	}
	options := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	for _, intermediate := range chain[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	subject := chain[0].Subject
	if _, err := chain[0].Verify(options); err != nil || subject.CommonName == "" {
		return user, apierrors.NewUnauthorized("Unauthorized")
	}
	return authenticationv1.UserInfo{Username: subject.CommonName, Groups: append(slices.Clone(subject.Organization), "system:authenticated")}, nil
}

// roots returns the CAs of the API server's clients. While they cannot be read, the last ones stand.
func (c *callers) roots(ctx context.Context) (*x509.CertPool, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Now().After(c.nextRead) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
		defer cancel()
		pool, err := c.readRoots(ctx)
		c.nextRead, c.readErr = time.Now().Add(time.Second), err
		if err == nil {
			c.clientCAs = pool
		}
		if c.clientCAs != nil {
			c.nextRead = time.Now().Add(clientCALife)
		}
	}
	if c.clientCAs == nil {
		return nil, fmt.Errorf("edgeproxy cannot check client certificates without the ConfigMap kube-system/%s: %s", clientCAConfigMap, c.readErr.Error())
	}
	return c.clientCAs, nil
}

func (c *callers) readRoots(ctx context.Context) (*x509.CertPool, error) {
	configMap, err := c.configMaps.Get(ctx, clientCAConfigMap, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM([]byte(configMap.Data[clientCAKey])) {
		return nil, errors.New("it has no certificate under " + clientCAKey)
	}
	return pool, nil
}

// authorise returns nil if the caller has one of the rights that allow a request.
func (c *callers) authorise(ctx context.Context, who caller, node string, request kubeletRequest) (err error) {
	for _, subresource := range request.subresources {
		key := scrapeKey{fmt.Sprintf("%q %q %q %q", who.Username, who.UID, who.Groups, who.Extra), node, request.verb, subresource}
		if _, remembered := c.scrapers.Get(key); remembered {
			return nil
		}
		err = c.access.CheckUser(ctx, who.share, who.UserInfo, access.Action{Verb: request.verb, Resource: filter.Nodes(), Subresource: subresource, Name: node})
		if err == nil && request.scrape {
			c.scrapers.Set(key, true, scrapeLife)
		}
		if !access.Denied(err) {
			return err
		}
	}
	return err
}
