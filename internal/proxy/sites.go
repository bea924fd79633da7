package proxy

import (
	"context"

	"edgeproxy.io/edgeproxy/internal/proxy/sites"
	"edgeproxy.io/edgeproxy/internal/proxy/view"
	"edgeproxy.io/edgeproxy/internal/wire/roster"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

func (p *proxy) newSites() (*sites.Directory, error) {
	annotate, err := sites.NewAnnotator(p.Cluster)
	if err != nil {
		return nil, err
	}
	return sites.New(sites.Options{
		Cache: p.cache, Roots: p.clientCA.Current, Denied: p.isDenied, Annotate: annotate, CutOff: p.probe.Err, Log: p.Log,
		Steps: func() []filter.Step { steps, _ := p.views.Steps(); return steps },
		Session: func(node string) sites.Session {
			if session := p.server.Session(node); session != nil {
				return session
			}
			return nil
		},
	}), nil
}

// linkHandler is the transport.Handler of a replica.
type linkHandler struct {
	*view.Views
	proxy *proxy
}

// Forward sends a request to the API server, unless it is for the proxy itself.
func (h linkHandler) Forward(ctx context.Context, node string, request transport.Request) transport.Response {
	if request.URI == roster.Path {
		return h.proxy.sites.Answer(ctx, node, request)
	}
	return roster.Elide(request, h.proxy.catchUp.Forward(ctx, node, request))
}
