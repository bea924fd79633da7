// Package enrol is the proxy's side of enrolment: it turns a node's certificate
// request into a CertificateSigningRequest, made as the caller.
package enrol

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"time"

	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"edgeproxy.io/edgeproxy/internal/certs"
	"edgeproxy.io/edgeproxy/internal/proxy/access"
	"edgeproxy.io/edgeproxy/internal/wire/enrolment"
)

const csrBlock = "CERTIFICATE REQUEST"

// HandlerOptions configures the proxy's side of enrolment.
type HandlerOptions struct {
	// Cluster is the proxy's own access, used to impersonate nodes and to read what
	// enrolment.Cluster holds.
	Cluster *rest.Config
	// CertFile and ClientCAFile are those of the proxy's TLS.
	CertFile, ClientCAFile string
	// Denied reports whether a node is locked out.
	Denied func(node string) bool
	Log    *slog.Logger
}

type handler struct {
	HandlerOptions
	cluster *cluster
	core    corev1client.CoreV1Interface
	limits  *limits
}

// NewHandler returns the handler for enrolment.Path. A client certificate counts only if
// the TLS server verified it, as under tls.VerifyClientCertIfGiven.
func NewHandler(o HandlerOptions) (http.Handler, error) {
	cluster, err := newCluster(o.Cluster)
	if err != nil {
		return nil, fmt.Errorf("set up enrolment: %w", err)
	}
	core, err := corev1client.NewForConfig(o.Cluster)
	if err != nil {
		return nil, fmt.Errorf("set up enrolment: %w", err)
	}
	limits, err := newLimits()
	return &handler{o, cluster, core, limits}, err
}

// refusal is an error that the caller may see. All others stay in the log,
// since they can tell an unauthenticated caller about the cluster's network.
type refusal struct {
	code    int
	message string
}

func (r *refusal) Error() string { return r.message }

func refuse(code int, format string, args ...any) error {
	return &refusal{code: code, message: fmt.Sprintf(format, args...)}
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// A server that cannot set deadlines still has the context's.
	control := http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Now().Add(enrolment.RequestTimeout))
	_ = control.SetWriteDeadline(time.Now().Add(enrolment.RequestTimeout + 5*time.Second))
	ctx, cancel := context.WithTimeout(r.Context(), enrolment.RequestTimeout)
	defer cancel()
	w.Header().Set("Connection", "close")

	var result any
	var err error
	switch {
	case r.Method == http.MethodGet && r.URL.Path == enrolment.TrustPath:
		if err = h.charge(w, r, ""); err == nil {
			result = h.trust()
		}
	case r.Method == http.MethodGet && r.URL.Path == enrolment.ClusterPath:
		result, err = h.describeCluster(ctx, w, r)
	default:
		result, err = h.serve(ctx, w, r)
	}
	var refused *refusal
	switch {
	case err == nil:
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(result) // A caller that has gone asks again.
	case errors.As(err, &refused):
		h.Log.Debug("refused an enrolment request", "from", r.RemoteAddr, "error", err)
		http.Error(w, refused.message, refused.code)
	default:
		h.Log.Warn("cannot pass an enrolment request to the API server", "from", r.RemoteAddr, "error", err)
		http.Error(w, "the proxy cannot reach the API server; its log says why", http.StatusBadGateway)
	}
}

func (h *handler) serve(ctx context.Context, w http.ResponseWriter, r *http.Request) (enrolment.Answer, error) {
	if r.URL.Path != enrolment.Path {
		return enrolment.Answer{}, refuse(http.StatusNotFound, "only %s is served here", enrolment.Path)
	}
	if r.Method != http.MethodPost {
		w.Header().Set("Allow", http.MethodPost)
		return enrolment.Answer{}, refuse(http.StatusMethodNotAllowed, "POST a PEM certificate request")
	}
	who, err := identify(r)
	if err != nil {
		return enrolment.Answer{}, err
	}
	if err := h.charge(w, r, who.Node); err != nil {
		return enrolment.Answer{}, err
	}
	request, node, err := readRequest(http.MaxBytesReader(w, r.Body, enrolment.MaxRequestBytes))
	if err != nil {
		return enrolment.Answer{}, err
	}
	if err := h.admit(who, node); err != nil {
		return enrolment.Answer{}, err
	}
	result, created, err := h.cluster.submit(ctx, who, request)
	if created {
		h.Log.Info("a node asked for a certificate", "node", node, "csr", result.Name, "renewal", who.Node != "", "from", r.RemoteAddr)
	}
	return result, err
}

// charge counts a request against the limits of a node or, without one, of its address.
func (h *handler) charge(w http.ResponseWriter, r *http.Request, node string) error {
	if h.limits.allow(node, r.RemoteAddr) {
		return nil
	}
	w.Header().Set("Retry-After", "1")
	return refuse(http.StatusTooManyRequests, "too many enrolment requests; try again shortly")
}

// admit says why a caller may not act for a node.
func (h *handler) admit(who access.Caller, node string) error {
	if who.Node != "" && who.Node != node {
		return refuse(http.StatusForbidden, "node %s may renew only its own certificate, not that of %s", who.Node, node)
	}
	if h.Denied(node) {
		return refuse(http.StatusForbidden, "node %s is in the proxy's deniedNodes", node)
	}
	return nil
}

// identify returns a node with a verified certificate, or else the bearer of a token
// that only the API server can judge. It sets exactly one field.
func identify(r *http.Request) (access.Caller, error) {
	if r.TLS != nil && len(r.TLS.VerifiedChains) > 0 {
		leaf := r.TLS.VerifiedChains[0][0]
		node, err := certs.NodeName(leaf)
		if err != nil {
			return access.Caller{}, refuse(http.StatusForbidden, "%v", err)
		}
		// The handshake may have been a while ago.
		if time.Now().After(leaf.NotAfter) {
			return access.Caller{}, refuse(http.StatusUnauthorized, "the certificate of node %s has expired; enrol with a bootstrap token", node)
		}
		return access.Caller{Node: node}, nil
	}
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") || !enrolment.IsToken(token) {
		return access.Caller{}, refuse(http.StatusUnauthorized, "enrolment needs a bootstrap token or a node's certificate")
	}
	return access.Caller{Token: token}, nil
}

// readRequest accepts only what a kubelet would ask for as a client.
func readRequest(body io.Reader) (request *x509.CertificateRequest, node string, err error) {
	data, err := io.ReadAll(body)
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, "", refuse(http.StatusRequestEntityTooLarge, "a certificate request may have at most %d bytes", enrolment.MaxRequestBytes)
	}
	if err == nil {
		request, err = parseRequest(data)
	}
	if err == nil {
		node, err = certs.NodeName(&x509.Certificate{Subject: request.Subject})
	}
	if err != nil {
		return nil, "", refuse(http.StatusBadRequest, "bad certificate request: %v", err)
	}
	if len(request.Subject.Organization) != 1 ||
		len(request.DNSNames)+len(request.IPAddresses)+len(request.EmailAddresses)+len(request.URIs) > 0 {
		return nil, "", refuse(http.StatusBadRequest, "bad certificate request: a node may ask for no other group, and no alternative names")
	}
	return request, node, nil
}

func parseRequest(data []byte) (*x509.CertificateRequest, error) {
	block, _ := pem.Decode(data)
	if block == nil || block.Type != csrBlock {
		return nil, errors.New("expected PEM text with a BEGIN CERTIFICATE REQUEST line")
	}
	return x509.ParseCertificateRequest(block.Bytes)
}
