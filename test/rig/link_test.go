package rig_test

import (
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"slices"
	"testing"
	"time"

	"edgeproxy.io/edgeproxy/test/rig"
)

func echoLink(t *testing.T) *rig.Link {
	t.Helper()
	listener := rig.Must(net.Listen("tcp", rig.Must(rig.FreeAddr())(t)))(t)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				_, _ = io.Copy(conn, conn)
				_ = conn.Close()
			}()
		}
	}()
	return rig.NewLink(t, listener.Addr().String())
}

// connect returns a connection that has carried one byte each way.
func connect(t *testing.T, link *rig.Link) net.Conn {
	t.Helper()
	conn := rig.Must(net.Dial("tcp", link.Addr))(t)
	t.Cleanup(func() { _ = conn.Close() })
	rig.Check(t, echo(conn, 1, rig.Patience))
	return conn
}

func echo(conn net.Conn, size int, limit time.Duration) error {
	if _, err := conn.Write(make([]byte, size)); err != nil {
		return err
	}
	return receive(conn, size, limit)
}

func receive(conn net.Conn, size int, limit time.Duration) error {
	if err := conn.SetReadDeadline(time.Now().Add(limit)); err != nil {
		return err
	}
	_, err := io.ReadFull(conn, make([]byte, size))
	return err
}

func wantSilence(t *testing.T, conn net.Conn) {
	t.Helper()
	if err := echo(conn, 1, 100*time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("got %v, want silence", err)
	}
}

func TestLinkCounts(t *testing.T) {
	link := echoLink(t)
	rig.Check(t, echo(connect(t, link), 999, rig.Patience))
	if link.Up() != 1000 || link.Down() != 1000 || link.Connections() != 1 {
		t.Errorf("counted %d up, %d down, %d connections", link.Up(), link.Down(), link.Connections())
	}
}

func TestLinkCut(t *testing.T) {
	link := echoLink(t)
	conn := connect(t, link)
	link.Cut()
	if err := echo(conn, 1, rig.Patience); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("got %v, want a closed connection", err)
	}
	if second, err := net.Dial("tcp", link.Addr); err == nil {
		if echo(second, 1, rig.Patience) == nil {
			t.Error("a cut link took a new connection")
		}
		_ = second.Close()
	}
	link.Restore()
	connect(t, link)
}

func TestLinkStallLosesNothing(t *testing.T) {
	link := echoLink(t)
	conn := connect(t, link)
	link.Stall()
	wantSilence(t, conn)
	link.Restore()
	rig.Check(t, receive(conn, 1, rig.Patience))
}

func TestLinkHalfOpen(t *testing.T) {
	link := echoLink(t)
	conn := connect(t, link)
	link.HalfOpen()
	connect(t, link)
	wantSilence(t, conn)
}

func TestLinkShape(t *testing.T) {
	link := echoLink(t)
	link.SetShape(rig.Shape{BitsPerSecond: 1_600_000, Delay: 50 * time.Millisecond})
	conn := connect(t, link)
	start := time.Now()
	rig.Check(t, echo(conn, 40_000, rig.Patience))
	// Only the lower bound holds on every machine: 200 ms of data and two delays.
	if took := time.Since(start); took < 300*time.Millisecond {
		t.Errorf("the echo took only %v", took)
	}
}

func TestConnectProxy(t *testing.T) {
	server := httptest.NewTLSServer(http.NotFoundHandler())
	defer server.Close()
	proxy := rig.NewConnectProxy(t, server.Listener.Addr().String())
	client := server.Client()
	client.Transport.(*http.Transport).Proxy = http.ProxyURL(rig.Must(url.Parse(proxy.URL))(t))
	response, err := client.Get(server.URL)
	rig.Check(t, err)
	rig.Check(t, response.Body.Close())
	if want := []string{server.Listener.Addr().String()}; !slices.Equal(proxy.Hosts(), want) {
		t.Errorf("tunnels to %v, want %v", proxy.Hosts(), want)
	}
}
