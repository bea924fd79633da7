package relay

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"edgeproxy.io/edgeproxy/internal/excerpt"
)

const (
	// idleTimeout frees the pipe of a link that has no streams.
	idleTimeout = 2 * time.Minute
	maxHeaders  = 64 << 10
)

// Client is an http.RoundTripper whose requests Serve gets at the other end of the link.
type Client struct {
	transport *http.Transport
	streams   *semaphore.Weighted

	mu   sync.Mutex
	conn *http.ClientConn // nil before the first request
}

// NewClient returns a Client that opens a pipe whenever it needs one.
func NewClient(openPipe func() (io.ReadWriteCloser, error)) *Client {
	var protocols http.Protocols
	protocols.SetUnencryptedHTTP2(true)
	return &Client{streams: semaphore.NewWeighted(MaxStreams), transport: &http.Transport{
		Protocols: &protocols, HTTP2: flowControl(), IdleConnTimeout: idleTimeout, DisableCompression: true, MaxResponseHeaderBytes: maxHeaders,
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			pipe, err := openPipe()
			if err != nil {
				return nil, err
			}
			return pipeConn{pipe}, nil
		},
	}}
}

func errTooManyStreams() error {
	return apierrors.NewTooManyRequests(fmt.Sprintf("the node's link has reached its limit of %d streams in this direction", MaxStreams), 1)
}

// RoundTrip returns the errors of openPipe as they are, and those of the far end with a Status.
// The body of a 101 can be written to.
func (c *Client) RoundTrip(request *http.Request) (*http.Response, error) {
	if !c.streams.TryAcquire(1) {
		return nil, errTooManyStreams()
	}
	ctx, cancel := context.WithCancel(request.Context())
	context.AfterFunc(ctx, func() { c.streams.Release(1) })
	response, err := c.send(request.Clone(ctx), cancel)
	if err != nil {
		cancel()
	}
	return response, err
}

// send calls end when the response's body has been closed.
func (c *Client) send(request *http.Request, end context.CancelFunc) (*http.Response, error) {
	request.URL.Scheme, request.URL.Host, request.Host = "http", "link", ""
	upgrade := request.Header.Get("Upgrade")
	request.Header.Del("Upgrade")
	request.Header.Del("Connection")
	var input *io.PipeWriter
	if upgrade != "" {
		request.Header.Set(upgradeHeader, upgrade)
		request.Body, input = io.Pipe()
		request.ContentLength = -1
		context.AfterFunc(request.Context(), func() { _ = input.CloseWithError(context.Canceled) })
	}
	conn, err := c.reserve(request.Context())
	if err != nil {
		return nil, err
	}
	response, err := conn.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	output := &body{response.Body, end}
	response.Body = output
	switch agreed := response.Header.Get(upgradeHeader); {
	case response.Header.Get(failedHeader) != "":
		defer func() { _ = output.Close() }()
		return nil, failureOf(response)
	case agreed != "" && upgrade != "":
		response.StatusCode, response.Status, response.ContentLength = http.StatusSwitchingProtocols, "", 0
		response.Proto, response.ProtoMajor, response.ProtoMinor = "HTTP/1.1", 1, 1
		response.Header.Del(upgradeHeader)
		response.Header.Set("Connection", "Upgrade")
		response.Header.Set("Upgrade", agreed)
		response.Body = duplex{output, input}
	}
	return response, nil
}

// reserve returns a connection that stays open for one more request.
func (c *Client) reserve(ctx context.Context) (_ *http.ClientConn, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conn != nil {
		if c.conn.Reserve() == nil {
			return c.conn, nil
		}
		if c.conn.Err() == nil && c.conn.InFlight() > 0 {
			return nil, errTooManyStreams()
		}
	}
	if c.conn, err = c.transport.NewClientConn(ctx, "http", "link:80"); err != nil {
		return nil, err
	}
	return c.conn, c.conn.Reserve()
}

func failureOf(response *http.Response) error {
	failure := &apierrors.StatusError{}
	err := json.NewDecoder(io.LimitReader(response.Body, maxHeaders)).Decode(&failure.ErrStatus)
	if code := failure.ErrStatus.Code; err != nil || code < http.StatusBadRequest || code > 599 {
		return BadGateway("the other end of the link failed, and did not say why")
	}
	failure.ErrStatus.Message = excerpt.Message(failure.ErrStatus.Message)
	return failure
}

// body ends its stream when it is closed.
type body struct {
	io.ReadCloser
	end context.CancelFunc
}

func (b *body) Close() error {
	b.end()
	return b.ReadCloser.Close()
}

type duplex struct {
	io.ReadCloser
	io.Writer
}
