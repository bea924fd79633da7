package proxy

import (
	"net/http"

	"edgeproxy.io/edgeproxy/internal/admin"
)

func (p *proxy) adminHandler() http.Handler {
	return admin.NewMux(p.registry, p.ready)
}
