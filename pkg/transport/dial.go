package transport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"strings"
	"time"

	"github.com/gorilla/websocket"

	"edgeproxy.io/edgeproxy/internal/netdial"
)

// handshakeTimeout starts once there is a connection to the server. Certificates
// take their time on a slow link.
const handshakeTimeout = 20 * time.Second

// Dial is the default of ClientOptions.Dial. It gives each of a host's addresses
// 5 s, however long the look-up took.
func Dial(ctx context.Context, network, address string) (net.Conn, error) {
	return netdial.Direct(ctx, network, address)
}

// socket is a websocket whose handshake is done.
type socket struct {
	ws     *websocket.Conn
	terms  terms
	server int // an index of Client.servers
}

func (c *Client) dial(ctx context.Context, server int, intent Intent) (*socket, error) {
	config, err := c.opts.TLS()
	if err != nil {
		return nil, err
	}
	config = config.Clone()
	config.DynamicRecordSizingDisabled = true
	conn, err := c.open(ctx, c.servers[server])
	if err != nil {
		return nil, err
	}
	// The dialer does not heed ctx while it waits for a reply.
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	dialer := websocket.Dialer{
		NetDialContext:  func(context.Context, string, string) (net.Conn, error) { return conn, nil },
		TLSClientConfig: config, HandshakeTimeout: handshakeTimeout,
		Subprotocols: []string{Subprotocol}, ReadBufferSize: readBuffer, WriteBufferSize: writeBuffer, WriteBufferPool: &clientWriteBuffers,
	}
	header := offerHeader(c.opts.Pipe != nil)
	header.Set(moveHeader, string(intent))
	ws, response, err := dialer.DialContext(ctx, c.servers[server]+Path, header)
	if response != nil {
		defer func() { _ = response.Body.Close() }()
	}
	switch {
	case errors.Is(err, websocket.ErrBadHandshake) && response != nil:
		reason, _ := io.ReadAll(response.Body)
		return nil, fmt.Errorf("refused with %s: %s", response.Status, strings.TrimSpace(string(reason)))
	case err != nil:
		return nil, err
	case ws.Subprotocol() != Subprotocol:
		_ = ws.Close()
		return nil, fmt.Errorf("the server does not speak %s", Subprotocol)
	}
	return &socket{ws, termsOf(response.Header), server}, nil
}

func (c *Client) open(ctx context.Context, server string) (net.Conn, error) {
	target, err := url.Parse(server)
	if err != nil {
		return nil, err
	}
	route, err := netdial.RouteTo(target, c.opts.Proxy)
	if err != nil {
		return nil, err
	}
	return route.Open(ctx, c.opts.Dial)
}
