package proxy

import (
	"crypto"
	"net/http"

	"edgeproxy.io/edgeproxy/internal/httpserver"
	"edgeproxy.io/edgeproxy/internal/proxy/adminapi"
	wire "edgeproxy.io/edgeproxy/internal/wire/adminapi"
)

func (p *proxy) adminHandler() http.Handler {
	explainer := &adminapi.Explainer{Cluster: p.Cluster, Views: p.views, Server: p.server}
	mux := httpserver.NewMux(p.registry, p.ready)
	mux.Handle(wire.Prefix, adminapi.NewHandler(adminapi.Options{
		Replica: p.replica, Peers: p.Config.Peers, Access: p.access,
		Key:        func() crypto.PrivateKey { return p.keyPair.Current().PrivateKey },
		Statements: p.ledger.Statements, Explain: explainer.Explain,
	}))
	return mux
}
