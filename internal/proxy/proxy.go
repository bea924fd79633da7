// Package proxy is `edgeproxy serve`: it puts the cache, the views, forwarding
// and the controllers together, and owns the two ports.
package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"edgeproxy.io/edgeproxy/internal/certs"
	"edgeproxy.io/edgeproxy/internal/httpserver"
	"edgeproxy.io/edgeproxy/internal/proxy/access"
	"edgeproxy.io/edgeproxy/internal/proxy/adminapi"
	"edgeproxy.io/edgeproxy/internal/proxy/apiprobe"
	"edgeproxy.io/edgeproxy/internal/proxy/catchup"
	"edgeproxy.io/edgeproxy/internal/proxy/cluster"
	"edgeproxy.io/edgeproxy/internal/proxy/config"
	"edgeproxy.io/edgeproxy/internal/proxy/controller"
	"edgeproxy.io/edgeproxy/internal/proxy/controller/nodegroups"
	"edgeproxy.io/edgeproxy/internal/proxy/events"
	"edgeproxy.io/edgeproxy/internal/proxy/failover"
	"edgeproxy.io/edgeproxy/internal/proxy/forward"
	"edgeproxy.io/edgeproxy/internal/proxy/labeller"
	"edgeproxy.io/edgeproxy/internal/proxy/metrics"
	"edgeproxy.io/edgeproxy/internal/proxy/nodeport"
	"edgeproxy.io/edgeproxy/internal/proxy/peers"
	"edgeproxy.io/edgeproxy/internal/proxy/sites"
	"edgeproxy.io/edgeproxy/internal/proxy/traffic"
	"edgeproxy.io/edgeproxy/internal/proxy/tunnel"
	"edgeproxy.io/edgeproxy/internal/proxy/view"
	"edgeproxy.io/edgeproxy/internal/version"
	wire "edgeproxy.io/edgeproxy/internal/wire/adminapi"
	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// Options are what a proxy needs.
type Options struct {
	Config  *config.Config
	Cluster *rest.Config
	// Reload makes the proxy read its config at once. It may be nil.
	Reload <-chan os.Signal
	Log    *slog.Logger
}

type proxy struct {
	Options
	replica  string
	keyPair  *certs.KeyPair
	clientCA *certs.Pool

	registry  *prometheus.Registry
	metrics   *metrics.Metrics
	cache     *cache.Cache
	access    *access.Checker
	events    *events.Recorder
	ledger    *traffic.Ledger
	views     *view.Views
	forwarder *forward.Forwarder
	catchUp   *catchup.Handler
	server    *transport.Server
	probe     *apiprobe.Probe
	peers     *peers.Group
	failover  *failover.Coordinator
	sites     *sites.Directory
	tunnel    *tunnel.Tunnel
	labeller  *labeller.Labeller // nil if edgeLabel is off

	denied   atomic.Pointer[sets.Set[string]]
	draining atomic.Bool
}

// Run takes a config that has passed CheckServe. It serves until ctx ends, and then moves its nodes away and returns.
func Run(ctx context.Context, opts Options) error {
	p, err := newProxy(opts)
	if err != nil {
		return err
	}
	defer p.cache.Close()
	defer p.views.Close()
	defer p.server.Close()

	var listen net.ListenConfig
	adminPort, err := listen.Listen(ctx, "tcp", p.Config.Admin)
	if err != nil {
		return fmt.Errorf("admin: %w", err)
	}
	defer func() { _ = adminPort.Close() }()
	// The link has its own pings; TCP's would only add to the nodes' bills.
	listen.KeepAlive = -1
	nodePort, err := listen.Listen(ctx, "tcp", p.Config.Listen)
	if err != nil {
		return fmt.Errorf("listen: %w", err)
	}
	p.Log.Info("starting", "version", version.String(), "listen", nodePort.Addr().String(), "admin", adminPort.Addr().String(), "cluster", p.Cluster.Host)

	// Nodes are still served while they are moved away, so most of the proxy
	// outlives ctx.
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()
	group, life := errgroup.WithContext(life)
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	context.AfterFunc(life, stop)

	group.Go(func() error { return p.serveAdmin(life, adminPort) })
	group.Go(func() error { return p.events.Run(life) })
	group.Go(func() error { p.access.Run(life); return nil })
	group.Go(func() error { p.probe.Run(life); return nil })
	group.Go(func() error { p.failover.Run(life); return nil })
	group.Go(func() error { p.sites.Run(life); return nil })
	group.Go(func() error { p.tunnel.Run(life); return nil })
	if p.labeller != nil {
		group.Go(func() error { p.labeller.Run(life); return nil })
	}
	garbagePeriod := max(min(p.Config.GracePeriod.Duration, p.Config.ForgetNodesAfter.Duration), time.Second)
	group.Go(func() error { wait.Until(p.collectGarbage, garbagePeriod, life.Done()); return nil })
	group.Go(func() error { wait.Until(p.views.EndUnservable, time.Second, life.Done()); return nil })
	group.Go(func() error { p.followConfig(ctx); return nil })
	group.Go(func() error {
		return controller.Run(ctx, controller.Options{
			Config: p.Config.Controllers, Cluster: p.Cluster, Cache: p.cache, Events: p.events, Metrics: p.registry,
			GroupLabels: p.groupLabels, Replica: p.replica, Log: p.Log,
		})
	})
	group.Go(func() error {
		defer end()
		context.AfterFunc(ctx, func() { p.draining.Store(true) })
		port := &nodeport.Port{
			Cluster: p.Cluster, KeyPair: p.keyPair, ClientCA: p.clientCA, Server: p.server, Ledger: p.ledger, Metrics: p.metrics,
			Failover: p.failover, Denied: p.isDenied, Ready: p.serving, Connected: p.connected, Log: p.Log,
		}
		if err := port.Serve(ctx, nodePort); err != nil {
			return err
		}
		p.drain(life)
		p.tunnel.Withdraw(life)
		return nil
	})
	return group.Wait()
}

func newProxy(opts Options) (p *proxy, err error) {
	cfg := opts.Config
	// The limits on each node and the API server's fairness bound the load. A
	// client-side limit would make all nodes queue behind each other.
	opts.Cluster = rest.CopyConfig(opts.Cluster)
	opts.Cluster.QPS, opts.Cluster.UserAgent = -1, "edgeproxy/"+version.String()
	opts.Cluster.WarningHandler = rest.NoWarnings{}

	p = &proxy{Options: opts, registry: httpserver.NewRegistry()}
	p.metrics = metrics.New(p.registry)
	p.denied.Store(new(sets.New(cfg.DeniedNodes...)))
	if p.replica, err = os.Hostname(); err != nil {
		return nil, err
	}
	if p.keyPair, err = certs.LoadKeyPair(cfg.TLS.CertFile, cfg.TLS.KeyFile, p.Log); err != nil {
		return nil, fmt.Errorf("tls: %w", err)
	}
	if p.clientCA, err = certs.LoadPool(cfg.TLS.ClientCAFile, p.Log); err != nil {
		return nil, fmt.Errorf("tls.clientCAFile: %w", err)
	}
	// Every client of the API server is made after this, from the probe's config.
	if p.probe, p.Cluster, err = apiprobe.New(p.Cluster, p.Log); err != nil {
		return nil, err
	}
	p.peers = peers.NewGroup(cfg.Peers, p.keyPair.Current)
	p.failover = failover.New(failover.Options{Probe: p.probe, Peers: p.peers, Serving: p.serving, Log: p.Log})
	client, err := cluster.NewClient(p.Cluster)
	if err != nil {
		return nil, err
	}
	if p.access, err = access.New(p.Cluster, cfg.AccessRecheck.Duration, p.Log); err != nil {
		return nil, err
	}
	if p.events, err = events.New(p.Cluster, p.Log); err != nil {
		return nil, err
	}
	metadataClient, err := metadata.NewForConfig(p.Cluster)
	if err != nil {
		return nil, err
	}
	p.cache = cache.New(client, cache.Options{
		Linger: cfg.GracePeriod.Duration, Metadata: metadataClient, Log: p.Log,
		// Nodes use few of a cluster's, and those by name.
		Sparse: &[]schema.GroupResource{{Resource: "secrets"}, {Resource: "configmaps"}},
	})
	p.ledger = traffic.New(p.groupOf)
	if !cfg.AccessRecheckEach {
		p.access.Cache = p.cache
	}
	p.views = view.New(view.Options{
		Cache: p.cache, Cluster: client, Access: p.access, Events: p.events, Ledger: p.ledger, Metrics: p.metrics,
		ConcurrentSyncs: cfg.Limits.ConcurrentSyncs, Linger: cfg.GracePeriod.Duration, Log: p.Log,
	})
	if p.forwarder, err = forward.New(p.Cluster, p.views, p.access, p.metrics, cfg.EdgeLabel); err != nil {
		return nil, err
	}
	if p.catchUp, err = catchup.New(p.Cluster, p.views, p.forwarder); err != nil {
		return nil, err
	}
	if cfg.Controllers.NodeGroups.Enabled {
		p.forwarder.DecidesGroup = nodegroups.NewDeciders(p.cache).Has
	}
	if p.sites, err = p.newSites(); err != nil {
		return nil, err
	}
	links := transport.ServerOptions{
		Handler: linkHandler{p.views, p},
		Limits: transport.Limits{
			Subscriptions: cfg.Limits.SubscriptionsPerNode, ConnectsPerMinute: cfg.Limits.ConnectsPerMinute,
			SubscribesPerSecond: cfg.Limits.SubscribesPerSecond, RequestsPerSecond: cfg.Limits.RequestsPerSecond,
		},
		Remember: cfg.GracePeriod.Duration,
		Refused:  func(_, limit string) { p.metrics.Limited(limit) },
		Counters: func(node string) *transport.Counters { return &p.ledger.Account(node).Link },
		Report:   p.takeReport,
	}
	if err := p.addTunnel(opts.Cluster, &links); err != nil {
		return nil, err
	}
	if p.server, err = transport.NewServer(links); err != nil {
		return nil, err
	}
	if cfg.EdgeLabel {
		p.labeller, err = labeller.New(labeller.Options{
			Cluster: p.Cluster, Cache: p.cache, Metrics: p.registry, Log: p.Log,
			Connected: func(node string) bool { return p.server.Session(node) != nil },
		})
	}

	p.registry.MustRegister(p.fleetMetrics().Collector(), metrics.Cache(p.cache))
	p.metrics.Gauge("edgeproxy_shared_results", "Filter results that are kept for sharing.", func() float64 { return float64(p.views.Results()) })
	p.metrics.Gauge("edgeproxy_api_server_reachable", "Whether this replica reaches the API server.", func() float64 {
		if p.probe.Err() != nil {
			return 0
		}
		return 1
	})
	p.metrics.Gauge("edgeproxy_certificate_expiry_timestamp_seconds", "When the serving certificate expires.", func() float64 {
		return float64(p.keyPair.Current().Leaf.NotAfter.Unix())
	})
	return p, err
}

func (p *proxy) serveAdmin(ctx context.Context, port net.Listener) error {
	explainer := &adminapi.Explainer{Cluster: p.Cluster, Views: p.views, Server: p.server}
	mux := httpserver.NewMux(p.registry, p.ready)
	mux.Handle(wire.Prefix, adminapi.NewHandler(adminapi.Options{
		Replica: p.replica, Peers: p.peers, Access: p.access, Statements: p.ledger.Statements, Explain: explainer.Explain,
	}))
	mux.HandleFunc("GET "+failover.PeerPath, p.failover.AnswerPeer)
	return p.peers.Serve(ctx, port, mux)
}

func (p *proxy) connected(session *transport.Session) {
	p.sites.Connected(session.Node())
	p.tunnel.Connected(session)
	if p.labeller != nil {
		p.labeller.Enqueue(session.Node())
	}
}

// ready is the verdict of /readyz.
func (p *proxy) ready() error { return cmp.Or(p.probe.Err(), p.serving()) }

// serving says why the replica takes no nodes at all. One that is merely cut off may.
func (p *proxy) serving() error {
	switch {
	case p.draining.Load():
		return errors.New("this replica is shutting down")
	case p.views.Chain() == nil:
		return errors.New("this replica has not synced what its filters read")
	default:
		return nil
	}
}

// drainPace is the longest pause between two nodes, so that a small fleet does
// not make a replica wait out its whole drain period.
const drainPace = 250 * time.Millisecond

// drain sends the nodes away one by one, so that the other replicas do not get
// them all at once.
func (p *proxy) drain(ctx context.Context) {
	sessions := p.server.Sessions()
	if len(sessions) == 0 {
		return
	}
	pace := min(p.Config.DrainPeriod.Duration/time.Duration(len(sessions)), drainPace)
	p.Log.Info("draining", "nodes", len(sessions), "over", pace*time.Duration(len(sessions)))
	began := time.Now()
	for i, s := range sessions {
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Until(began.Add(time.Duration(i+1) * pace))):
			s.Dismiss(errors.New("this replica is shutting down"))
		}
	}
}

// collectGarbage releases what no node uses any more.
func (p *proxy) collectGarbage() {
	p.views.Collect()
	p.forwarder.Purge()
	p.forgetNodes()
}
