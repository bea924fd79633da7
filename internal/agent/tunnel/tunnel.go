// Package tunnel is the node's end of the tunnel: it passes the proxy's streams on
// to kubelet. The proxy has authorised their callers, whose credentials it keeps.
package tunnel

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"edgeproxy.io/edgeproxy/internal/excerpt"
	"edgeproxy.io/edgeproxy/internal/wire/relay"
)

// DefaultKubelet is where a stock kubelet listens.
const DefaultKubelet = "https://127.0.0.1:10250"

const connectTimeout = 5 * time.Second

// Tunnel calls kubelet for the proxy.
type Tunnel struct {
	// Credentials must answer kubelet's reviews.
	Credentials *Credentials

	kubelet   *url.URL
	transport *http.Transport
	log       *slog.Logger

	ctx     context.Context // of the pipes
	stop    context.CancelFunc
	serving sync.WaitGroup
}

// New returns a Tunnel to the kubelet at a URL. It must be closed.
func New(kubelet string, log *slog.Logger) (*Tunnel, error) {
	u, err := url.Parse(kubelet)
	if err != nil || u.Scheme != "https" || u.Hostname() == "" || u.User != nil || u.RawQuery != "" || strings.Trim(u.Path, "/") != "" {
		return nil, fmt.Errorf("%q is not of the form https://HOST:PORT", excerpt.Message(kubelet))
	}
	t := &Tunnel{Credentials: newCredentials(), kubelet: u, log: log, transport: &http.Transport{
		DialContext: (&net.Dialer{Timeout: connectTimeout}).DialContext, TLSHandshakeTimeout: 2 * connectTimeout,
		IdleConnTimeout: time.Minute, DisableCompression: true,
		// kubelet signs its own certificate unless it is told otherwise. So each token is
		// good for a moment only.
		TLSClientConfig: &tls.Config{MinVersion: tls.VersionTLS12, InsecureSkipVerify: true},
	}}
	t.ctx, t.stop = context.WithCancel(context.Background())
	return t, nil
}

// Accept serves a pipe of the proxy in the background.
func (t *Tunnel) Accept(pipe io.ReadWriteCloser) {
	t.serving.Go(func() { relay.Serve(t.ctx, pipe, relay.RoundTripperFunc(t.callKubelet)) })
}

// Close ends all streams. Accept must not be called afterwards.
func (t *Tunnel) Close() {
	t.stop()
	t.serving.Wait()
	t.transport.CloseIdleConnections()
}

func (t *Tunnel) callKubelet(request *http.Request) (*http.Response, error) {
	t.log.Debug("a stream to kubelet", "method", request.Method, "path", excerpt.Message(request.URL.Path))
	token, revoke := t.Credentials.issue()
	defer revoke()
	request.URL.Scheme, request.URL.Host = t.kubelet.Scheme, t.kubelet.Host
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := t.transport.RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("the agent cannot reach kubelet at %s, which its flag --kubelet names: %w", t.kubelet, err)
	}
	if response.StatusCode == http.StatusUnauthorized {
		_ = response.Body.Close()
		return nil, relay.BadGateway("kubelet refuses the agent's token; it needs authentication.webhook.enabled, and the agent's kubeconfig")
	}
	return response, nil
}
