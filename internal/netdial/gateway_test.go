package netdial

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"

	"golang.org/x/net/http/httpproxy"
)

const (
	credentials = "site:s3cr%2Ft@"
	basic       = "c2l0ZTpzM2NyL3Q="
)

func routeThrough(gateway string) (Route, error) {
	pick := (&httpproxy.Config{HTTPSProxy: gateway}).ProxyFunc()
	return RouteTo(&url.URL{Scheme: "wss", Host: "edge.test"}, func(r *http.Request) (*url.URL, error) { return pick(r.URL) })
}

// openThrough requires the outcome of a tunnel through a gateway that serve plays, and
// that then says "hello" if it is asked. want is a part of the error, or empty for none.
func openThrough(t *testing.T, gateway string, serve func(net.Conn), want string) {
	route, err := routeThrough(gateway)
	if err != nil {
		t.Fatal(err)
	}
	near, far := net.Pipe()
	go func() {
		serve(far)
		if _, err := far.Read(make([]byte, 1)); err == nil {
			_, _ = io.WriteString(far, "hello")
		}
		_ = far.Close()
	}()
	conn, err := route.Open(t.Context(), func(context.Context, string, string) (net.Conn, error) { return near, nil })
	if err != nil {
		requireError(t, err, want)
		return
	}
	defer func() { _ = conn.Close() }()
	_, _ = io.WriteString(conn, "?")
	if got, _ := io.ReadAll(conn); want != "" || string(got) != "hello" {
		t.Errorf("got a tunnel that says %q, want the error %q", got, want)
	}
}

func requireError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || want == "" || !strings.Contains(err.Error(), want) {
		t.Fatalf("got the error %v, want %q", err, want)
	}
	if text := err.Error(); strings.Contains(text, "s3cr") || strings.Contains(text, basic) || len(text) > 200 {
		t.Errorf("the error is long or has the password: %.300s", text)
	}
}

func TestAnswersToConnect(t *testing.T) {
	const notHTTP = "not HTTP"
	for name, c := range map[string]struct {
		answer, want string
		hangUp       bool
	}{
		"200":                 {answer: "HTTP/1.1 200 Connection established\r\n\r\n"},
		"200, no phrase":      {answer: "HTTP/1.0 200\n\n"},
		"200 with a length":   {answer: "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n"},
		"another 2xx":         {answer: "HTTP/1.1 204 \r\n\r\n"},
		"100, then 200":       {answer: "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\n\r\n"},
		"503, no phrase":      {answer: "HTTP/1.1 503\r\n\r\n", want: "503 Service Unavailable"},
		"unknown code":        {answer: "HTTP/1.1 999\r\n\r\n", want: "with 999"},
		"101":                 {answer: "HTTP/1.1 101\r\n\r\n", want: "with 101"},
		"redirect":            {answer: "HTTP/1.1 302 Found\r\nLocation: /portal\r\n\r\n", want: "with 302"},
		"a body never sent":   {answer: "HTTP/1.1 403 No\r\nContent-Length: 9\r\n\r\n", want: "with 403"},
		"echo in the phrase":  {answer: "HTTP/1.1 407 bad password s3cr/t\r\n\r\n", want: "407 Proxy Authentication Required"},
		"echo in a bad line":  {answer: "HTTP/1.1 407 No\r\n" + basic + "\r\n\r\n", want: notHTTP},
		"no code":             {answer: "HTTP/1.1\r\n\r\n", want: notHTTP},
		"another protocol":    {answer: "SSH-2.0-server\r\n", want: notHTTP},
		"a very long header":  {answer: "HTTP/1.1 200 OK\r\nX: " + strings.Repeat("x", 2*maxAnswer) + "\r\n\r\n", want: notHTTP},
		"very many 100s":      {answer: strings.Repeat("HTTP/1.1 100\r\n\r\n", maxAnswer/8), want: notHTTP},
		"cut short":           {answer: "HTTP/1.1 200 OK\r\n", hangUp: true, want: notHTTP},
		"hangs up":            {hangUp: true, want: notHTTP},
		"stops in the middle": {answer: "HTTP/1.1 200 OK\r\n", want: "no answer within"},
		"silent":              {want: "no answer within"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				openThrough(t, "http://"+credentials+"gateway.test", func(conn net.Conn) {
					r, err := http.ReadRequest(bufio.NewReader(conn))
					if err != nil || r.Method != http.MethodConnect || r.Host != "edge.test:443" || r.Header.Get("Proxy-Authorization") != "Basic "+basic {
						t.Errorf("the gateway got %v, %v", r, err)
					}
					_, _ = io.WriteString(conn, c.answer)
					if c.hangUp {
						_ = conn.Close()
					}
				}, c.want)
			})
		})
	}
}

func TestSOCKS(t *testing.T) {
	requests := []string{"\x05\x02\x00\x02", "\x01\x04site\x06s3cr/t", "\x05\x01\x00\x03\x09edge.test\x01\xbb"}
	for name, c := range map[string]struct {
		answers []string
		want    string
	}{
		"granted":        {[]string{"\x05\x02", "\x01\x00", "\x05\x00\x00\x01\x00\x00\x00\x00\x00\x00"}, ""},
		"wrong password": {[]string{"\x05\x02", "\x01\x01"}, "authentication failed"},
		"refused":        {[]string{"\x05\x02", "\x01\x00", "\x05\x05\x00\x01"}, "connection refused"},
		"not SOCKS":      {[]string{"HT"}, "version"},
		"silent":         {[]string{""}, "no answer within"},
	} {
		for _, scheme := range []string{"socks5", "socks5h"} {
			t.Run(scheme+" "+name, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					openThrough(t, scheme+"://"+credentials+"gateway.test", func(conn net.Conn) {
						for i, answer := range c.answers {
							got := make([]byte, len(requests[i]))
							if _, err := io.ReadFull(conn, got); err != nil || !bytes.Equal(got, []byte(requests[i])) {
								t.Errorf("the gateway got %q, %v, want %q", got, err, requests[i])
							}
							_, _ = io.WriteString(conn, answer)
						}
					}, c.want)
				})
			})
		}
	}
}

func TestFirstHop(t *testing.T) {
	for gateway, want := range map[string]string{
		"": "edge.test:443", "gateway.test:3128": "gateway.test:3128", "http://gateway.test/": "gateway.test:80",
		"https://" + credentials + "gateway.test": "gateway.test:443", "socks5h://[::1]": "[::1]:1080",
	} {
		if route, err := routeThrough(gateway); err != nil || net.JoinHostPort(route.Host, route.Port) != want {
			t.Errorf("%q: got %s port %s, %v, want %s", gateway, route.Host, route.Port, err, want)
		}
	}
	for gateway, want := range map[string]string{
		"http://site:s3cr/t@gateway.test": "percent-encode", "http://site:123#s3cr@gateway.test": "percent-encode",
		"http://site:123?s3cr@gateway.test": "percent-encode", "ftp://" + credentials + "gateway.test": `"ftp"`,
	} {
		_, err := routeThrough(gateway)
		requireError(t, err, want)
	}
}
