package agent

import (
	"context"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/netip"
	"net/url"
	"slices"
	"sync"

	"edgeproxy.io/edgeproxy/internal/agent/local"
	"edgeproxy.io/edgeproxy/internal/netdial"
)

// dial opens a connection of the link, and keeps kube-proxy off each address that
// it tries. If kube-proxy has captured one already, the next attempt gets through.
func (a *agent) dial(ctx context.Context, network, address string) (net.Conn, error) {
	trace := &httptrace.ClientTrace{ConnectStart: func(_, address string) { a.addRoute(address) }}
	return a.link.dial(httptrace.WithClientTrace(ctx, trace), network, address)
}

// findRoutes spares the addresses of every server before the link has to try them.
func (a *agent) findRoutes(ctx context.Context) {
	var lookups sync.WaitGroup
	defer lookups.Wait()
	for _, server := range a.Servers {
		lookups.Go(func() {
			// What fails now is left to dial, and the link reports it.
			addresses, _ := firstHop(ctx, server)
			for _, address := range addresses {
				a.addRoute(address)
			}
		})
	}
}

// firstHop returns the addresses of the gateway that leads to a server, or else the server's.
func firstHop(ctx context.Context, server string) ([]string, error) {
	target, err := url.Parse(server)
	if err != nil {
		return nil, err
	}
	route, err := netdial.RouteTo(target, http.ProxyFromEnvironment)
	if err != nil {
		return nil, err
	}
	return netdial.Lookup(ctx, route.Host, route.Port)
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
