// Package agent is `edgeproxy agent`: it puts the link, the store and the local
// API together on a node.
package agent

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	"edgeproxy.io/edgeproxy/internal/agent/disk"
	"edgeproxy.io/edgeproxy/internal/agent/events"
	"edgeproxy.io/edgeproxy/internal/agent/identity"
	"edgeproxy.io/edgeproxy/internal/agent/limits"
	"edgeproxy.io/edgeproxy/internal/agent/local"
	"edgeproxy.io/edgeproxy/internal/agent/localca"
	"edgeproxy.io/edgeproxy/internal/agent/site"
	"edgeproxy.io/edgeproxy/internal/agent/store"
	"edgeproxy.io/edgeproxy/internal/agent/tunnel"
	"edgeproxy.io/edgeproxy/internal/certs"
	"edgeproxy.io/edgeproxy/internal/httpserver"
	"edgeproxy.io/edgeproxy/internal/version"
	"edgeproxy.io/edgeproxy/internal/wire/settings"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// storeFile is in the data folder.
const storeFile = "store.db"

// Options are the agent's flags.
type Options struct {
	Servers []string
	CAFile  string
	// CertFile and KeyFile default to files in DataDir if there is a TokenFile.
	CertFile, KeyFile   string
	TokenFile, NodeName string
	DataDir             string
	Listen              []string
	Admin               string // empty for none
	SiteListen          string // empty for no exchange with the site
	ClusterDomain       string
	Kubelet             string // a URL
	Linger              time.Duration
	CallerBytes         int // see store.Options
	Log                 *slog.Logger
}

type agent struct {
	Options
	identity    *identity.Identity
	roots       *certs.Pool
	ca          *localca.CA
	disk        *disk.Store
	storeSize   *fileSize
	store       *store.Store
	events      *events.Queue
	link        *link
	tunnel      *tunnel.Tunnel
	linkHistory *linkHistory
	site        *siteExchange
	limits      *limits.Reporter
	metrics     *prometheus.Registry
}

// Run serves until ctx ends. It needs no link to start.
func Run(ctx context.Context, opts Options) (err error) {
	a := &agent{Options: opts, linkHistory: newLinkHistory(), metrics: httpserver.NewRegistry()}
	a.limits = limits.NewReporter(a.metrics, a.Log)
	if a.tunnel, err = tunnel.New(a.Kubelet, a.Log); err != nil {
		return fmt.Errorf("--kubelet: %w", err)
	}
	defer a.tunnel.Close()
	if err := a.prepare(); err != nil {
		return err
	}
	var contents disk.Contents
	if a.disk, contents, err = disk.Open(filepath.Join(a.DataDir, storeFile), a.Log); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, a.disk.Close()) }()
	a.storeSize = newFileSize(filepath.Join(a.DataDir, storeFile))
	if err := a.openCA(); err != nil {
		return err
	}
	a.store = store.New(store.Options{
		Node: store.Caller{Owner: certs.NodeUserPrefix + a.identity.Node()}, Link: a.link, Disk: a.disk, Linger: a.Linger,
		CallerBytes: a.CallerBytes, Limits: a.limits, Boot: local.BootID(), Log: a.Log,
	}, contents)
	a.events = events.New(events.Options{Link: a.link, Disk: a.disk, Metrics: a.metrics, Log: a.Log}, contents[events.Bucket])
	if a.site, err = a.openSite(ctx, contents[site.Bucket]); err != nil {
		return err
	}
	defer a.site.close()

	ports, err := a.listen(ctx)
	defer ports.close()
	if err != nil {
		return err
	}
	if err := a.ca.WriteKubeconfig(filepath.Join(a.DataDir, "kubeconfig"), ports.url, a.identity.Node()); err != nil {
		return err
	}
	a.Log.Info("listening", "version", version.String(), "node", a.identity.Node(), "address", a.Listen, "kubeconfig", filepath.Join(a.DataDir, "kubeconfig"))
	return a.serve(ctx, ports)
}

// prepare checks everything that can be checked before the store is opened.
func (a *agent) prepare() (err error) {
	if a.TokenFile != "" && a.CertFile == "" && a.KeyFile == "" {
		a.CertFile, a.KeyFile = filepath.Join(a.DataDir, "node.crt"), filepath.Join(a.DataDir, "node.key")
	}
	if a.roots, err = certs.LoadPool(a.CAFile, a.Log); err != nil {
		return fmt.Errorf("--ca-file: %w", err)
	}
	a.link = newLink()
	if a.link.Client, err = transport.NewClient(transport.ClientOptions{
		Servers: a.Servers, TLS: a.clientTLS, Proxy: http.ProxyFromEnvironment, Dial: a.dial, Settings: a.takeSettings, Log: a.Log,
		LinkChanged: func(err error) {
			a.linkHistory.changed(err)
			a.link.changed(err)
			a.store.LinkChanged(err)
			a.events.LinkChanged(err)
			a.site.linkChanged(err)
		},
		CutOff: func(state transport.CutOff) {
			a.link.setCutOff(state)
			a.site.sync()
		},
		Pipe:   a.tunnel.Accept,
		Intern: func(object []byte) []byte { return a.store.Intern(object) },
	}); err != nil {
		return fmt.Errorf("--server: %w", err)
	}
	if err := os.MkdirAll(a.DataDir, 0o700); err != nil {
		return fmt.Errorf("--data-dir: %w", err)
	}
	a.identity, err = identity.New(identity.Options{
		Servers: a.Servers, Roots: a.roots.Current, CertFile: a.CertFile, KeyFile: a.KeyFile, TokenFile: a.TokenFile, NodeName: a.NodeName,
		Proxy: http.ProxyFromEnvironment, Log: a.Log,
	})
	return err
}

func (a *agent) takeSettings(encoded []byte) {
	var next settings.Settings
	if err := json.Unmarshal(encoded, &next); err != nil {
		a.Log.Warn("ignoring the proxy's settings", "error", err)
		return
	}
	if next.SiteNotice != 0 {
		a.site.sync()
		return
	}
	a.store.SetSettings(next)
}

func (a *agent) clientTLS() (*tls.Config, error) {
	certificate, err := a.identity.Certificate()
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		MinVersion: tls.VersionTLS13, RootCAs: a.roots.Current(),
		// Sent even if the proxy names other CAs, so that its refusal says what is wrong.
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return certificate, nil },
	}, nil
}

func (a *agent) serve(ctx context.Context, ports *ports) error {
	a.registerMetrics(a.metrics)
	handler := a.newAPI()
	journaled := afterJournal(handler, a.disk, a.metrics)
	serverTLS := a.serverTLS()

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return a.disk.Run(ctx) })
	group.Go(func() error { return a.identity.Run(ctx) })
	group.Go(func() error { a.findRoutes(ctx); return nil })
	group.Go(func() error { a.link.Run(ctx); return nil })
	group.Go(func() error { a.store.Run(ctx); return nil })
	group.Go(func() error { keepHeapSmall(ctx); return nil })
	group.Go(func() error { a.keepReporting(ctx); return nil })
	group.Go(func() error { a.events.Run(ctx); return nil })
	group.Go(func() error { return a.site.run(ctx) })
	for _, port := range ports.api {
		group.Go(func() error { return httpserver.Run(ctx, handler.Server(journaled), tls.NewListener(port, serverTLS)) })
	}
	if ports.admin != nil {
		admin := httpserver.New(httpserver.NewMux(a.metrics, a.link.ready))
		group.Go(func() error { return httpserver.Run(ctx, admin, ports.admin) })
	}
	return group.Wait()
}
