package proxy

import (
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"edgeproxy.io/edgeproxy/internal/proxy/config"
	"edgeproxy.io/edgeproxy/internal/proxy/nodeport"
)

// syncPatience is how long a chain may wait for its informers before that is reported.
const syncPatience = 10 * time.Second

// followConfig installs the first chain, and a new one whenever the file changes.
func (p *proxy) followConfig(ctx context.Context) {
	var installer sync.WaitGroup
	abandon := func() {}
	var running *config.Config // whose filters run; only the installer uses it
	install := func(cfg *config.Config) {
		// A chain that still waits for its informers gives way to the newer one.
		abandon()
		installer.Wait()
		var installing context.Context
		installing, abandon = context.WithCancel(ctx)
		installer.Go(func() {
			if p.install(installing, running, cfg) {
				running = cfg
			}
		})
	}
	install(p.Config)
	config.Watch(ctx, p.Config, p.Reload, func(next *config.Config, err error) {
		if err != nil {
			p.metrics.Reloaded(err)
			p.Log.Error("the config was not reloaded; the running one stays", "error", err)
			return
		}
		if keys := config.RestartKeys(p.Config, next); len(keys) > 0 {
			p.Log.Warn("these changed keys take effect only after a restart", "keys", keys)
		}
		p.deny(next.DeniedNodes)
		install(next)
	})
	abandon()
	installer.Wait()
}

// install reports whether the filters of cfg have taken the place of the running ones, which may be nil.
func (p *proxy) install(ctx context.Context, running, cfg *config.Config) bool {
	first := cfg == p.Config
	slow := time.AfterFunc(syncPatience, func() {
		var waiting []string
		for _, store := range p.cache.Stores() {
			if !store.Synced() {
				waiting = append(waiting, store.Resource().GroupResource().String())
			}
		}
		if len(waiting) == 0 {
			return
		}
		p.Log.Warn("the filters cannot start before what they read has synced; still waiting", "resources", waiting)
		if !first {
			p.metrics.Reloaded(errors.New("not synced"))
		}
	})
	var err error
	if running == nil || !config.SameFilters(running, cfg) {
		err = p.views.SetChain(ctx, cfg.Steps)
	}
	slow.Stop()
	switch {
	case ctx.Err() != nil && err != nil:
		return false
	case err != nil:
		p.Log.Error("the config was not reloaded; the running one stays", "error", err)
	case first:
		p.Log.Info("ready", "filters", len(cfg.Steps))
	default:
		p.Log.Info("reloaded the config", "filters", len(cfg.Steps))
	}
	if !first {
		p.metrics.Reloaded(err)
	}
	if err == nil {
		p.sites.Refresh()
		p.metrics.KeepFilters(cfg.Steps)
		p.warnOfUnserved(ctx, cfg.Steps)
	}
	return err == nil
}

func (p *proxy) isDenied(node string) bool { return p.denied.Load().Has(node) }

func (p *proxy) deny(nodes []string) {
	p.denied.Store(new(sets.New(nodes...)))
	p.sites.Refresh()
	for _, node := range nodes {
		if s := p.server.Session(node); s != nil {
			s.Refuse(nodeport.ErrDenied)
		}
	}
}
