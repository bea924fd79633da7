package proxy

import (
	"crypto"
	"net/http"

	"edgeproxy.io/edgeproxy/internal/admin"
	"edgeproxy.io/edgeproxy/internal/fleet"
)

func (p *proxy) adminHandler() http.Handler {
	explainer := &fleet.Explainer{Cluster: p.Cluster, Views: p.views, Server: p.server}
	mux := admin.NewMux(p.registry, p.ready)
	mux.Handle(fleet.Prefix, fleet.NewHandler(fleet.Options{
		Replica: p.replica, Peers: p.Config.Peers, Access: p.access,
		Key:        func() crypto.PrivateKey { return p.keyPair.Current().PrivateKey },
		Statements: p.ledger.Statements, Explain: explainer.Explain,
	}))
	return mux
}
