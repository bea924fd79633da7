package proxy

import (
	"context"
	"net"

	"edgeproxy.io/edgeproxy/internal/httpserver"
	"edgeproxy.io/edgeproxy/internal/proxy/adminapi"
	"edgeproxy.io/edgeproxy/internal/proxy/peers"
	wire "edgeproxy.io/edgeproxy/internal/wire/adminapi"
)

func (p *proxy) serveAdmin(ctx context.Context, port net.Listener) error {
	replicas := peers.NewGroup(p.Config.Peers, p.keyPair.Current)
	explainer := &adminapi.Explainer{Cluster: p.Cluster, Views: p.views, Server: p.server}
	mux := httpserver.NewMux(p.registry, p.ready)
	mux.Handle(wire.Prefix, adminapi.NewHandler(adminapi.Options{
		Replica: p.replica, Peers: replicas, Access: p.access, Statements: p.ledger.Statements, Explain: explainer.Explain,
	}))
	return replicas.Serve(ctx, port, mux)
}
