package join

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpproxy"

	"edgeproxy.io/edgeproxy/internal/certs"
	"edgeproxy.io/edgeproxy/internal/netdial"
	"edgeproxy.io/edgeproxy/internal/sleep"
	"edgeproxy.io/edgeproxy/internal/wire/enrolment"
)

// proxy is one server's side of enrolment.
type proxy struct {
	server string
	url    *url.URL
	route  netdial.Route
	// roots holds the pinned CAs. While it is nil, no credential is sent.
	roots *x509.CertPool
	// local is this machine's end of the last connection.
	local netip.Addr
}

// credential is a token, a node's certificate, or neither.
type credential struct {
	token string
	pair  *tls.Certificate
}

// refusal is an answer other than 200.
type refusal struct {
	code    int
	message string
}

func (r *refusal) Error() string { return r.message }

func refusedWith(err error, code int) bool {
	refused, ok := errors.AsType[*refusal](err)
	return ok && refused.code == code
}

func newProxy(server string, environment map[string]string) (*proxy, error) {
	parsed, err := url.Parse(server)
	if err != nil {
		return nil, err
	}
	p := &proxy{server: server, url: &url.URL{Scheme: "https", Host: parsed.Host}}
	pick := (&httpproxy.Config{HTTPSProxy: environment["HTTPS_PROXY"], NoProxy: environment["NO_PROXY"]}).ProxyFunc()
	if p.route, err = netdial.RouteTo(p.url, func(r *http.Request) (*url.URL, error) { return pick(r.URL) }); err != nil {
		return nil, fmt.Errorf("HTTPS_PROXY: %w", err)
	}
	return p, nil
}

// call makes a request, and repeats it for as long as the proxy asks for patience.
func (p *proxy) call(ctx context.Context, as credential, path string, body []byte, result any) error {
	for {
		err := p.callOnce(ctx, as, path, body, result)
		if !refusedWith(err, http.StatusTooManyRequests) || !sleep.For(ctx, time.Second+rand.N(2*time.Second)) {
			return err
		}
	}
}

func (p *proxy) callOnce(ctx context.Context, as credential, path string, body []byte, result any) error {
	conn, err := p.route.Open(ctx, netdial.Direct)
	if err != nil {
		return fmt.Errorf("cannot reach the proxy at %s: %w", p.server, err)
	}
	defer func() { _ = conn.Close() }()
	if local, ok := conn.LocalAddr().(*net.TCPAddr); ok {
		p.local = local.AddrPort().Addr().Unmap()
	}

	ctx, cancel := context.WithTimeout(ctx, enrolment.RequestTimeout+10*time.Second)
	defer cancel()
	method := http.MethodGet
	if body != nil {
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(ctx, method, p.url.String()+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	config := &tls.Config{MinVersion: tls.VersionTLS13, RootCAs: p.roots}
	switch {
	case p.roots == nil:
		config.InsecureSkipVerify = true // Only to fetch the CA, which the pin then verifies.
	case as.pair != nil:
		config.Certificates = []tls.Certificate{*as.pair}
	case as.token != "":
		request.Header.Set("Authorization", "Bearer "+as.token)
	}
	// A bare transport follows no redirect, so the token goes nowhere else.
	once := &http.Transport{
		TLSClientConfig: config, DisableKeepAlives: true,
		DialContext: func(context.Context, string, string) (net.Conn, error) { return conn, nil },
	}
	response, err := once.RoundTrip(request)
	if _, unverified := errors.AsType[*tls.CertificateVerificationError](err); unverified {
		return fmt.Errorf("the certificate of %s does not pass with the CA of --ca-cert-hash: %w. If it lacks that name, add it to the chart's tls.hosts", p.server, err)
	} else if err != nil {
		return fmt.Errorf("cannot reach the proxy at %s: %w", p.server, err)
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		reason, _ := io.ReadAll(io.LimitReader(response.Body, 512))
		return &refusal{response.StatusCode, fmt.Sprintf("%s answered %d: %s", p.server, response.StatusCode, strings.Join(strings.Fields(string(reason)), " "))}
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, enrolment.MaxAnswerBytes)).Decode(result); err != nil {
		return fmt.Errorf("what answers at %s is not a proxy: %w", p.server, err)
	}
	return nil
}

// fetchTrust asks for the CAs. Before pin has been called, nothing vouches for the answer.
func (p *proxy) fetchTrust(ctx context.Context) (trust enrolment.Trust, err error) {
	err = p.call(ctx, credential{}, enrolment.TrustPath, nil, &trust)
	switch {
	case refusedWith(err, http.StatusNotFound) && strings.Contains(err.Error(), enrolment.Path+" is served"):
		err = fmt.Errorf("the proxy at %s is too old for join; upgrade it, or set the node up by hand (docs/joining.md)", p.server)
	case errors.As(err, new(*refusal)):
		err = fmt.Errorf("what answers is not a proxy, or is behind a load balancer that ends TLS: %w", err)
	}
	return trust, err
}

// pin makes p trust those of the offered certificates that have one of the hashes, and returns them.
func (p *proxy) pin(pins []string, offered ...string) ([]byte, error) {
	var all []*x509.Certificate
	for _, bundle := range offered {
		found, _ := certs.ParseCertificates([]byte(bundle)) // One that is empty or damaged offers none.
		all = append(all, found...)
	}
	var pinned []byte
	roots := x509.NewCertPool()
	for _, cert := range all {
		block := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Raw})
		matches := slices.ContainsFunc(pins, func(pin string) bool { return strings.EqualFold(pin, enrolment.Pin(cert)) })
		if matches && !bytes.Contains(pinned, block) {
			roots.AddCert(cert)
			pinned = append(pinned, block...)
		}
	}
	if pinned == nil {
		// The hashes on offer stay out of the message, lest somebody paste one in.
		return nil, fmt.Errorf("wrong hash: no CA of the proxy at %s has the hash in --ca-cert-hash, so the token was not sent. "+
			"Compare the hash and the server with what 'edgeproxy token' prints. If they agree, either something else answers there, "+
			"or the proxy does not have its own CA to offer, which --ca-file makes up for", p.server)
	}
	p.roots = roots
	return pinned, nil
}

func (p *proxy) fetchCluster(ctx context.Context, as credential, node string) (cluster enrolment.Cluster, err error) {
	query := url.Values{enrolment.NodeParameter: {node}}
	err = p.call(ctx, as, enrolment.ClusterPath+"?"+query.Encode(), nil, &cluster)
	return cluster, explainToken(as, err)
}

func explainToken(as credential, err error) error {
	if as.pair == nil && refusedWith(err, http.StatusUnauthorized) {
		return errors.New("the cluster does not accept the token: it has expired, was deleted or is mistyped, " +
			"or the API server lacks --enable-bootstrap-token-auth. Make a new one with 'edgeproxy token'")
	}
	return err
}

// disjoint reports whether two bundles can both be read, and have no CA in common.
func disjoint(a, b []byte) bool {
	first, errA := certs.ParseCertificates(a)
	second, errB := certs.ParseCertificates(b)
	return cmp.Or(errA, errB) == nil && !slices.ContainsFunc(first, func(x *x509.Certificate) bool {
		return slices.ContainsFunc(second, func(y *x509.Certificate) bool { return enrolment.Pin(x) == enrolment.Pin(y) })
	})
}
