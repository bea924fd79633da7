// Package identity keeps a node's client certificate: it loads it, gets the first
// one with a bootstrap token, and renews it through the proxy.
package identity

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"
	"time"

	certutil "k8s.io/client-go/util/cert"

	"edgeproxy.io/edgeproxy/internal/certs"
)

const howToEnrol = "Make a bootstrap token (kubeadm token create) and put it in the agent's token file, or install a node certificate signed by the cluster"

// Options configures the agent's side of enrolment.
type Options struct {
	// Servers are the proxies, as transport.NewClient accepts them: at least one.
	Servers []string
	// Roots returns the CAs that a proxy's certificate must come from.
	Roots func() *x509.CertPool
	// CertFile and KeyFile, which may be one file, are read and also written.
	// TokenFile and NodeName are needed only to enrol.
	CertFile, KeyFile, TokenFile, NodeName string
	// Proxy is as in http.Transport.
	Proxy func(*http.Request) (*url.URL, error)
	Log   *slog.Logger
}

// Identity is a node's client certificate. It is safe for concurrent use.
type Identity struct {
	node      string
	files     files
	tokenFile string
	client    *client
	log       *slog.Logger
	reloader  *certs.Reloader

	// mu is never held while waiting for the disk.
	mu      sync.Mutex
	current *tls.Certificate // nil until there is one
	// onDisk is what the files last held. It trails current while they cannot
	// be written, and only a change to it counts as a rotation.
	onDisk *x509.Certificate
	// noToken says why the token file was unusable when it was last read.
	noToken error
}

// New reads the node's certificate, or makes sure that Run can ask for
// one. It does not use the network.
func New(o Options) (*Identity, error) {
	client, err := newClient(o)
	if err != nil {
		return nil, err
	}
	id := &Identity{files: files{cert: o.CertFile, key: o.KeyFile}, tokenFile: o.TokenFile, client: client, log: o.Log}
	id.reloader = certs.NewReloader(id.reload)
	pair, _, loadErr := id.files.load()
	if loadErr == nil {
		id.current, id.onDisk = pair, pair.Leaf
	} else if _, err := readToken(o.TokenFile); err != nil {
		return nil, fmt.Errorf("the node has no certificate (%w) and no token to ask for one (%w). %s", loadErr, err, howToEnrol)
	} else if !errors.Is(loadErr, fs.ErrNotExist) {
		o.Log.Warn("the node's certificate is unusable; enrolling again, and keeping the old files as *.unusable", "error", loadErr)
	}
	if id.node, err = chooseName(o, id.onDisk); err != nil {
		return nil, err
	}
	return id, nil
}

func chooseName(o Options, leaf *x509.Certificate) (string, error) {
	if leaf == nil {
		// A certificate that has lost its key still says which node this is.
		if chain, err := certutil.CertsFromFile(o.CertFile); err == nil {
			leaf = chain[0]
		}
	}
	if leaf != nil {
		name, err := certs.NodeName(leaf)
		if err != nil {
			return "", fmt.Errorf("%s: %w", o.CertFile, err)
		}
		if o.NodeName != "" && o.NodeName != name {
			return "", fmt.Errorf("the node name is %q, but %s is the certificate of %q; leave the name out, or remove the certificate to enrol under the new name",
				o.NodeName, o.CertFile, name)
		}
		return name, nil
	}
	host, err := os.Hostname()
	if err != nil && o.NodeName == "" {
		return "", fmt.Errorf("give the node a name, since the host's is unknown: %w", err)
	}
	name := cmp.Or(o.NodeName, strings.ToLower(strings.TrimSpace(host)))
	return name, certs.CheckNodeName(name)
}

// Node returns the node's name, which never changes.
func (id *Identity) Node() string { return id.node }

// Certificate returns the current certificate, with Leaf set. It reads the
// files, unless the disk is slow, so call it once per connection.
func (id *Identity) Certificate() (*tls.Certificate, error) {
	id.reloader.Reload()
	id.mu.Lock()
	defer id.mu.Unlock()
	if id.current == nil {
		return nil, fmt.Errorf("node %s has no certificate yet. %s", id.node, id.advice())
	}
	// NotBefore is for the proxy to judge: this clock may well be behind.
	if end := id.current.Leaf.NotAfter; time.Now().After(end) {
		return nil, fmt.Errorf("the certificate of node %s in %s expired at %s. %s", id.node, id.files.cert, end.Format(time.RFC3339), id.advice())
	}
	return id.current, nil
}

// Leaf returns the last certificate, even if it has expired, or nil. It reads no file.
func (id *Identity) Leaf() *x509.Certificate {
	id.mu.Lock()
	defer id.mu.Unlock()
	if id.current == nil {
		return nil
	}
	return id.current.Leaf
}

func (id *Identity) advice() string {
	if id.noToken != nil {
		return fmt.Sprintf("It cannot enrol: %v. %s", id.noToken, howToEnrol)
	}
	return "It is enrolling with the token in " + id.tokenFile + "; the agent's log says how far that has come"
}

// reload takes over files that someone else has rotated.
func (id *Identity) reload() {
	_, noToken := readToken(id.tokenFile)
	pair, _, err := id.files.load()
	id.mu.Lock()
	defer id.mu.Unlock()
	id.noToken = noToken
	if err != nil || pair.Leaf.Equal(id.onDisk) {
		return // Files that are half-written are whole a moment later.
	}
	id.onDisk = pair.Leaf
	if name, err := certs.NodeName(pair.Leaf); err != nil || name != id.node {
		id.log.Warn("ignoring a new certificate that is not this node's; restart the agent to change its name",
			"file", id.files.cert, "node", id.node, "subject", pair.Leaf.Subject.String())
		return
	}
	id.current = pair
}

// adopt starts to use a pair that may not be on disk yet.
func (id *Identity) adopt(pair *tls.Certificate) {
	id.mu.Lock()
	defer id.mu.Unlock()
	id.current = pair
}
