package rig

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
)

// ConnectProxy is an HTTP CONNECT proxy that takes every tunnel to one target,
// whatever host was asked for. See ProxyHost.
type ConnectProxy struct {
	URL string // for HTTPS_PROXY

	listener net.Listener
	cancel   context.CancelFunc
	workers  sync.WaitGroup

	mu    sync.Mutex
	hosts []string
}

// StartConnectProxy starts a CONNECT proxy to a HOST:PORT.
func StartConnectProxy(target string) (*ConnectProxy, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	p := &ConnectProxy{URL: "http://" + listener.Addr().String(), listener: listener, cancel: cancel}
	p.workers.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			p.workers.Go(func() { p.tunnel(ctx, conn, target) })
		}
	})
	return p, nil
}

// Hosts returns the HOST:PORT of each CONNECT so far.
func (p *ConnectProxy) Hosts() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.hosts)
}

// Close ends the proxy and its tunnels.
func (p *ConnectProxy) Close() {
	p.cancel()
	_ = p.listener.Close()
	p.workers.Wait()
}

// tunnel reports no errors: the client sees each as a status or a close.
func (p *ConnectProxy) tunnel(ctx context.Context, near net.Conn, target string) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = near.Close() })

	reader := bufio.NewReader(near)
	request, err := http.ReadRequest(reader)
	if err != nil || request.Method != http.MethodConnect {
		_, _ = io.WriteString(near, "HTTP/1.1 405 Method Not Allowed\r\n\r\n")
		return
	}
	p.mu.Lock()
	p.hosts = append(p.hosts, request.Host)
	p.mu.Unlock()

	far, err := new(net.Dialer).DialContext(ctx, "tcp", target)
	if err != nil {
		_, _ = io.WriteString(near, "HTTP/1.1 502 Bad Gateway\r\n\r\n")
		return
	}
	context.AfterFunc(ctx, func() { _ = far.Close() })
	_, _ = io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n")
	p.workers.Go(func() {
		defer cancel()
		_, _ = io.Copy(far, reader)
	})
	_, _ = io.Copy(near, far)
}
