package agent

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"edgeproxy.io/edgeproxy/internal/agent/site"
	"edgeproxy.io/edgeproxy/internal/wire/agentstatus"
)

// siteExchange is the agent's part in its site. With the exchange off, that is at
// most to leave a site that it was in.
type siteExchange struct {
	site *site.Site // nil if the exchange is off
	run  func(context.Context) error
	// connected has a value after each new link.
	connected chan struct{}
}

// openSite needs the store. The result must be closed.
func (a *agent) openSite(ctx context.Context, stored map[string][]byte) (*siteExchange, error) {
	promauto.With(a.metrics).NewGaugeFunc(prometheus.GaugeOpts{
		Name: "edgeproxy_agent_changed_endpoints", Help: "Endpoints that the agent has added, removed or altered from what its node or its site knows.",
	}, func() float64 { return float64(a.store.ChangedEndpoints()) })
	metrics := site.NewMetrics(a.metrics)

	e := &siteExchange{connected: make(chan struct{}, 1)}
	if a.SiteListen == "" {
		wasMember := len(stored) > 0
		e.run = func(ctx context.Context) error {
			if wasMember {
				site.Withdraw(ctx, a.link, e.connected, a.disk)
			}
			return nil
		}
		return e, nil
	}
	var err error
	if e.site, err = site.New(ctx, site.Options{
		Node: a.identity.Node(), Listen: a.SiteListen, Network: site.TCP{}, Link: a.link, Certificate: a.identity.Certificate,
		Local: a.store, Disk: a.disk, Metrics: metrics, Log: a.Log,
	}, stored); err != nil {
		return nil, err
	}
	e.run = e.site.Run
	return e, nil
}

func (e *siteExchange) close() {
	if e.site != nil {
		e.site.Close()
	}
}

func (e *siteExchange) linkChanged(err error) {
	if e.site != nil {
		e.site.LinkChanged(err)
	} else if err == nil && len(e.connected) == 0 { // nothing else sends
		e.connected <- struct{}{}
	}
}

// sync follows the proxy's notice, and its replica's losing or regaining the API server.
func (e *siteExchange) sync() {
	if e.site != nil {
		e.site.Sync()
	}
}

func (e *siteExchange) status() *agentstatus.Site {
	if e.site == nil {
		return nil
	}
	return e.site.Status()
}
