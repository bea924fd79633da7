package identity

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"edgeproxy.io/edgeproxy/internal/netdial"
	"edgeproxy.io/edgeproxy/internal/wire/enrolment"
)

// client posts certificate requests to the proxies.
type client struct {
	urls  []*url.URL
	roots func() *x509.CertPool
	proxy func(*http.Request) (*url.URL, error)
	first int // the server that last answered; only Run uses it
}

func newClient(o Options) (*client, error) {
	c := &client{roots: o.Roots, proxy: o.Proxy}
	for _, server := range o.Servers {
		u, err := url.Parse(server)
		if err != nil {
			return nil, err
		}
		c.urls = append(c.urls, &url.URL{Scheme: "https", Host: u.Host, Path: enrolment.Path})
	}
	return c, nil
}

// ask returns the first answer that a server gives. It presents pair or, if that is nil, token.
func (c *client) ask(ctx context.Context, pair *tls.Certificate, token string, requestPEM []byte) (enrolment.Answer, error) {
	var failures []error
	for i := range c.urls {
		n := (c.first + i) % len(c.urls)
		result, err := c.post(ctx, c.urls[n], pair, token, requestPEM)
		if err == nil {
			c.first = n
			return result, nil
		}
		failures = append(failures, err)
	}
	return enrolment.Answer{}, errors.Join(failures...)
}

func (c *client) post(ctx context.Context, target *url.URL, pair *tls.Certificate, token string, requestPEM []byte) (enrolment.Answer, error) {
	route, err := netdial.RouteTo(target, c.proxy)
	if err != nil {
		return enrolment.Answer{}, fmt.Errorf("%s: %w", target, err)
	}
	conn, err := route.Open(ctx, netdial.Direct)
	if err != nil {
		return enrolment.Answer{}, fmt.Errorf("%s: %w", target, err)
	}
	defer func() { _ = conn.Close() }()

	// The margin is for the handshake on a slow link.
	ctx, cancel := context.WithTimeout(ctx, enrolment.RequestTimeout+10*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, target.String(), bytes.NewReader(requestPEM))
	if err != nil {
		return enrolment.Answer{}, err
	}
	request.Header.Set("Content-Type", "application/x-pem-file")
	config := &tls.Config{RootCAs: c.roots(), MinVersion: tls.VersionTLS13}
	if pair != nil {
		config.Certificates = []tls.Certificate{*pair}
	} else {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	// A bare transport follows no redirect, so the token goes nowhere else.
	transport := &http.Transport{
		DialContext:     func(context.Context, string, string) (net.Conn, error) { return conn, nil },
		TLSClientConfig: config, TLSHandshakeTimeout: enrolment.RequestTimeout, DisableKeepAlives: true,
	}
	defer transport.CloseIdleConnections()
	response, err := transport.RoundTrip(request)
	if err != nil {
		return enrolment.Answer{}, fmt.Errorf("%s: %w", target, err)
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		reason, _ := io.ReadAll(io.LimitReader(response.Body, 1024))
		return enrolment.Answer{}, fmt.Errorf("%s: %s: %s", target, response.Status, bytes.TrimSpace(reason))
	}
	var result enrolment.Answer
	if err := json.NewDecoder(io.LimitReader(response.Body, enrolment.MaxAnswerBytes)).Decode(&result); err != nil {
		return enrolment.Answer{}, fmt.Errorf("%s: read the answer: %w", target, err)
	}
	return result, nil
}
