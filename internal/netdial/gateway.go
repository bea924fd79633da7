package netdial

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/net/proxy"
)

const (
	// tunnelTimeout covers a gateway's handshake, and its own look-up and dial.
	tunnelTimeout = 30 * time.Second
	maxAnswer     = 64 << 10
)

// ProxyFunc picks a gateway, as http.Transport.Proxy does. It may be nil.
type ProxyFunc func(*http.Request) (*url.URL, error)

// Route is the way to a server.
type Route struct {
	server  string
	gateway *url.URL // nil for none
	// Host and Port are what is dialled: the gateway, or else the server.
	Host, Port string
}

// RouteTo returns the route to a server, whose port is 443 by default. Neither its
// errors nor the route's have the gateway's credentials.
func RouteTo(server *url.URL, pick ProxyFunc) (Route, error) {
	r := Route{Host: server.Hostname(), Port: cmp.Or(server.Port(), "443")}
	r.server = net.JoinHostPort(r.Host, r.Port)
	if pick == nil {
		return r, nil
	}
	gateway, err := pick(&http.Request{Method: http.MethodGet, URL: &url.URL{Scheme: "https", Host: server.Host}, Header: http.Header{}})
	if err != nil || gateway == nil {
		return r, err
	}
	// Such a URL was split in the middle of its password, of which its host may be a part.
	if strings.Contains(gateway.Opaque+gateway.Path+gateway.RawQuery+gateway.Fragment, "@") || gateway.Hostname() == "" {
		return Route{}, errors.New("the gateway's URL is not of the form SCHEME://[USER:PASSWORD@]HOST:PORT; percent-encode special characters in the password")
	}
	defaultPort, known := map[string]string{"http": "80", "https": "443", "socks5": "1080", "socks5h": "1080"}[gateway.Scheme]
	if !known {
		return Route{}, fmt.Errorf("the gateway's scheme is %q, and not http, https, socks5 or socks5h", gateway.Scheme)
	}
	r.gateway, r.Host, r.Port = gateway, gateway.Hostname(), cmp.Or(gateway.Port(), defaultPort)
	return r, nil
}

// Open returns a connection on which the server's TLS handshake can begin.
//
// net/http does not hand out its tunnels, and would show a gateway the TLS
// configuration that is meant for the server.
func (r Route) Open(ctx context.Context, dial Func) (net.Conn, error) {
	firstHop := net.JoinHostPort(r.Host, r.Port)
	conn, err := dial(ctx, "tcp", firstHop)
	if r.gateway == nil {
		return conn, err
	}
	if err == nil {
		conn, err = r.tunnel(ctx, conn)
	}
	if err != nil {
		return nil, fmt.Errorf("the gateway %s: %w", firstHop, err)
	}
	return conn, nil
}

// tunnel closes conn if it fails.
func (r Route) tunnel(ctx context.Context, conn net.Conn) (tunnel net.Conn, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, tunnelTimeout, fmt.Errorf("it gave no answer within %s", tunnelTimeout))
	defer cancel()
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	switch r.gateway.Scheme {
	case "http":
		tunnel, err = conn, r.connect(conn)
	case "https":
		// The system's roots and no client certificate: the gateway is not the cluster's.
		secured := tls.Client(conn, &tls.Config{ServerName: r.Host, MinVersion: tls.VersionTLS12})
		if tunnel, err = secured, secured.HandshakeContext(ctx); err == nil {
			err = r.connect(secured)
		}
	default:
		tunnel, err = conn, r.socks(conn)
	}
	if !stop() {
		err = context.Cause(ctx)
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return tunnel, nil
}

// connect repeats none of the gateway's words, in which it may echo the credentials.
func (r Route) connect(conn net.Conn) error {
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: r.server}, Host: r.server, Header: http.Header{}}
	if user := r.gateway.User; user != nil {
		password, _ := user.Password()
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	if err := request.Write(conn); err != nil {
		return err
	}
	// The buffer can hold nothing of the server's, since in TLS the client speaks first.
	answers := bufio.NewReader(io.LimitReader(conn, maxAnswer))
	for {
		response, err := http.ReadResponse(answers, request) //nolint:bodyclose // closing the body would read from the tunnel
		if _, broken := errors.AsType[*net.OpError](err); broken {
			return err
		}
		if err != nil {
			return errors.New("its answer to CONNECT is missing, cut short, too long or not HTTP")
		}
		switch code := response.StatusCode; {
		case code/100 == 2:
			return nil
		case code/100 != 1 || code == http.StatusSwitchingProtocols: // any other 1xx precedes the answer
			return errors.New(strings.TrimSpace(fmt.Sprintf("it answered CONNECT with %d %s", code, http.StatusText(code))))
		}
	}
}

func (r Route) socks(conn net.Conn) error {
	dialer, err := proxy.FromURL(r.gateway, dialled{conn})
	if err == nil {
		_, err = dialer.Dial("tcp", r.server)
	}
	return err
}

// dialled is a proxy.Dialer whose connection is open already.
type dialled struct{ conn net.Conn }

func (d dialled) Dial(string, string) (net.Conn, error) { return d.conn, nil }
