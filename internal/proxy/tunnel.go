package proxy

import (
	"k8s.io/client-go/rest"

	"edgeproxy.io/edgeproxy/internal/proxy/tunnel"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// addTunnel makes the tunnel and, if it is on, gives the links their pipes. direct is
// the cluster's config without the connections that the probe watches.
func (p *proxy) addTunnel(direct *rest.Config, links *transport.ServerOptions) (err error) {
	p.tunnel, err = tunnel.New(tunnel.Options{
		Config: p.Config.Tunnel, Cluster: p.Cluster, Streams: direct, Cache: p.cache, Access: p.access, Metrics: p.registry, Log: p.Log,
	})
	if err != nil || !p.Config.Tunnel.Enabled {
		return err
	}
	links.Pipe = p.tunnel.ServePipe
	return nil
}
