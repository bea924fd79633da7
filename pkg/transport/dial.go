package transport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"time"

	"github.com/gorilla/websocket"
)

const (
	// An address that swallows packets is given up after dialTimeout. Certificates
	// take their time on a slow link, so the handshakes get longer.
	dialTimeout      = 5 * time.Second
	handshakeTimeout = 20 * time.Second
)

// Dial is the default of ClientOptions.Dial.
func Dial(ctx context.Context, network, address string) (net.Conn, error) {
	// The link has its own pings; TCP's would only add to the bill.
	return (&net.Dialer{Timeout: dialTimeout, KeepAlive: -1}).DialContext(ctx, network, address)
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
	// The dialer heeds ctx only while it connects, not while it waits for a reply.
	stop := func() bool { return false }
	defer func() { stop() }()
	dialer := websocket.Dialer{
		NetDialContext: func(dialCtx context.Context, network, address string) (net.Conn, error) {
			conn, err := c.opts.Dial(dialCtx, network, address)
			if err == nil {
				stop = context.AfterFunc(ctx, func() { _ = conn.Close() })
			}
			return conn, err
		},
		Proxy: c.opts.Proxy, TLSClientConfig: config, HandshakeTimeout: handshakeTimeout,
		Subprotocols: []string{Subprotocol}, ReadBufferSize: readBuffer, WriteBufferSize: writeBuffer, WriteBufferPool: &clientWriteBuffers,
	}
	header := offerHeader()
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
