package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/gorilla/websocket"
	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	firstRetry    = 800 * time.Millisecond
	maxEarlyRetry = 10 * time.Second // in the first minute of an outage
	maxLateRetry  = 30 * time.Second
	// A connection resets the back-off, unless more than maxUnstable in a row have
	// ended within stableAfter: each one costs a handshake.
	stableAfter = 5 * time.Second
	maxUnstable = 5
)

// ClientOptions configure a Client.
type ClientOptions struct {
	// Servers are wss://HOST:PORT addresses, tried in turn.
	Servers []string
	// TLS is called for each attempt, so that it can follow rotated certificates.
	TLS func() (*tls.Config, error)
	// Proxy picks an HTTP, HTTPS or SOCKS5 gateway, as in http.Transport. It may be nil.
	// An HTTPS gateway is checked against the system's roots, and TLS does not apply to it.
	Proxy func(*http.Request) (*url.URL, error)
	// Dial, if set, opens the TCP connections.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	// LinkChanged, if set, is called with nil on each connect, and with the cause
	// after each lost connection and failed attempt.
	LinkChanged func(error)
	// Settings, if set, is called with what the proxy gives Session.SetSettings.
	// The bytes are valid only during the call.
	Settings func([]byte)
	// CutOff, if set, is called with what the proxy gives Session.SetCutOff, and with
	// the zero value when a connection ends. The client moves by itself, and a move
	// is a connect with no loss before it.
	CutOff func(CutOff)
	// Pipe, if set, takes each pipe from Session.OpenPipe, and must not block.
	// Without it the link has no pipes in either direction.
	Pipe func(io.ReadWriteCloser)
	// Intern, if set, is given the JSON of each received item, and returns equal bytes
	// for the client to keep. With it, the clients of one process can share their copies.
	Intern func([]byte) []byte
	Log    *slog.Logger
}

// Client is the node's end of the link. It connects again whenever it must, and
// resumes its subscriptions.
type Client struct {
	opts       ClientOptions
	log        *slog.Logger
	servers    []string
	compressor *compressor

	mu            sync.Mutex  // guards the rest
	conn          *connection // nil while the link is down
	limits        Limits      // of the last proxy
	subscriptions map[*Subscription]bool
	report        []byte
}

// A process needs one compressor, however many clients it has.
var (
	clientCompressor   = sync.OnceValues(func() (*compressor, error) { return newCompressor(maxMessageDown, 1) })
	clientWriteBuffers sync.Pool
)

// NewClient checks the options. Run makes the connections.
func NewClient(opts ClientOptions) (*Client, error) {
	if len(opts.Servers) == 0 || opts.TLS == nil {
		return nil, errors.New("a client needs at least one server and a TLS configuration")
	}
	if opts.Log == nil {
		opts.Log = slog.New(slog.DiscardHandler)
	}
	if opts.LinkChanged == nil {
		opts.LinkChanged = func(error) {}
	}
	if opts.Settings == nil {
		opts.Settings = func([]byte) {}
	}
	if opts.CutOff == nil {
		opts.CutOff = func(CutOff) {}
	}
	if opts.Dial == nil {
		opts.Dial = Dial
	}
	comp, err := clientCompressor()
	if err != nil {
		return nil, err
	}
	c := &Client{opts: opts, log: opts.Log, compressor: comp, subscriptions: map[*Subscription]bool{}}
	for _, server := range opts.Servers {
		u, err := url.Parse(server)
		if err != nil || !isServerAddress(u) {
			return nil, fmt.Errorf("the server %q is not of the form wss://HOST:PORT", server)
		}
		c.servers = append(c.servers, "wss://"+u.Host)
	}
	return c, nil
}

func isServerAddress(u *url.URL) bool {
	hasExtras := u.User != nil || u.RawQuery != "" || strings.Trim(u.Path, "/") != ""
	return u.Scheme == "wss" && u.Hostname() != "" && !hasExtras
}

// Connected reports whether the link is up, as far as the client can tell.
func (c *Client) Connected() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.conn != nil
}

// Ping makes the proxy send something, if the link is up. It does not wait for that.
func (c *Client) Ping() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conn != nil {
		c.conn.link.send(record(recPing, nil))
	}
}

// retryDelay returns the wait after the given number of failures in a row: from a
// quarter to all of a ceiling that starts at firstRetry and doubles up to limit.
func retryDelay(failures int, limit time.Duration) time.Duration {
	backoff := wait.Backoff{Duration: firstRetry / 4, Cap: limit / 4, Factor: 2, Jitter: 3, Steps: failures}
	for backoff.Steps > 1 { // reaching Cap sets Steps to 0
		backoff.Step()
	}
	return backoff.Step()
}

// Run keeps the link up until ctx ends.
func (c *Client) Run(ctx context.Context) {
	var failures, unstable int // both count a run: of failed attempts, and of short-lived connections
	outageBegan := time.Now()
	reported := map[string]string{} // the error last logged for each server
	for index := 0; ; index = (index + 1) % len(c.servers) {
		began := time.Now()
		sock, err := c.dial(ctx, index, CanMove)
		if err == nil {
			c.log.Info("connected", "server", c.servers[index])
			clear(reported)
			began = time.Now()
			index, err = c.serveAndMove(ctx, sock)
			unstable++
			if time.Since(began) > stableAfter {
				unstable = 0
			}
			failures = max(unstable-maxUnstable, 0)
			outageBegan, began = time.Now(), time.Now()
		}
		if ctx.Err() != nil {
			return
		}
		c.opts.LinkChanged(err)
		if server := c.servers[index]; reported[server] != err.Error() {
			reported[server] = err.Error()
			c.log.Warn("no link to the proxy; retrying", "server", server, "error", err)
		}

		// Each server gets its try before the waits grow.
		failures++
		limit := maxEarlyRetry
		if time.Since(outageBegan) > time.Minute {
			limit = maxLateRetry
		}
		delay := retryDelay((failures-1)/len(c.servers)+1, limit)
		if websocket.IsCloseError(err, closeReplaced) {
			// Another agent has this node's certificate, and each connect evicts the other.
			delay = wait.Jitter(maxEarlyRetry/2, 1)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(delay - time.Since(began)):
		}
	}
}

// serveAndMove serves a socket, and each that the node moves to. It returns the
// last one's server, and why that link ended.
func (c *Client) serveAndMove(ctx context.Context, sock *socket) (server int, err error) {
	var closing sync.WaitGroup
	defer closing.Wait()
	for {
		l := newLink(sock.ws, c.compressor, &writerPool{}, agentTimeout)
		next, err := c.serve(ctx, l, sock)
		if next == nil {
			l.drainAndClose()
			return sock.server, err
		}
		_ = sock.ws.NetConn().SetReadDeadline(time.Now().Add(closeGrace)) // it fails if the socket is closed already
		closing.Go(l.drainAndClose)
		c.log.Info("moved", "from", c.servers[sock.server], "server", c.servers[next.server])
		sock = next
	}
}

// serve reads a link until it ends. It returns the socket that takes its place, if any.
func (c *Client) serve(ctx context.Context, l *link, sock *socket) (next *socket, err error) {
	conn := c.attach(l, sock.terms)
	c.opts.LinkChanged(nil)
	m := &mover{client: c, link: l, server: sock.server, news: make(chan CutOff, 1)}
	searchCtx, stopSearch := context.WithCancel(ctx)
	defer stopSearch()
	var workers sync.WaitGroup
	workers.Go(func() { conn.keepAlive(ctx) })
	workers.Go(func() {
		if next = m.search(searchCtx); next != nil {
			l.close(websocket.CloseGoingAway, errMoved)
			// The reader is not to wait for the old replica's reply.
			_ = sock.ws.NetConn().SetReadDeadline(time.Now())
		}
	})
	err = l.read(func(t recordType, body *scanner) error {
		if t == recCutOff {
			return m.handleCutOff(body)
		}
		return conn.handle(t, body)
	})
	c.detach(conn)
	// If the link was replaced, that may be the work of the attempt under way.
	if !websocket.IsCloseError(err, closeReplaced) {
		stopSearch()
	}
	workers.Wait()
	c.opts.CutOff(CutOff{})
	return next, err
}
