package agent

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/netip"
	"net/url"
	"slices"

	"edgeproxy.io/edgeproxy/internal/agent/local"
)

// dial opens a connection of the link, and keeps kube-proxy off each address that
// it tries. If kube-proxy has captured one already, the next attempt gets through.
func (a *agent) dial(ctx context.Context, network, address string) (net.Conn, error) {
	trace := &httptrace.ClientTrace{ConnectStart: func(_, address string) { a.addRoute(address) }}
	return a.link.dial(httptrace.WithClientTrace(ctx, trace), network, address)
}

// findRoutes spares the addresses of every server before the link has to try them.
func (a *agent) findRoutes(ctx context.Context) {
	for _, server := range a.Servers {
		hop, err := firstHop(server)
		if err != nil {
			continue // the link reports it
		}
		// A name that does not resolve now is left to dial.
		ips, _ := net.DefaultResolver.LookupHost(ctx, hop.Hostname())
		defaultPort := map[string]string{"http": "80", "https": "443", "socks5": "1080"}[hop.Scheme]
		for _, ip := range ips {
			a.addRoute(net.JoinHostPort(ip, cmp.Or(hop.Port(), defaultPort)))
		}
	}
}

// firstHop returns the HTTP gateway that leads to a server, or else the server.
func firstHop(server string) (*url.URL, error) {
	target, err := url.Parse(server)
	if err != nil {
		return nil, err
	}
	target.Scheme = "https"
	gateway, err := http.ProxyFromEnvironment(&http.Request{URL: target})
	return cmp.Or(gateway, target), err
}

func (a *agent) addRoute(address string) {
	parsed, err := netip.ParseAddrPort(address)
	if err != nil {
		return
	}
	ip := parsed.Addr().Unmap().WithZone("")
	own, _ := net.InterfaceAddrs() // without them, only loopback counts as the machine's own
	onNode := ip.IsLoopback() || slices.ContainsFunc(own, func(a net.Addr) bool {
		prefix, err := netip.ParsePrefix(a.String())
		return err == nil && prefix.Addr() == ip
	})
	a.store.AddRoute(local.Route{Address: netip.AddrPortFrom(ip, parsed.Port()), OnNode: onNode})
}
