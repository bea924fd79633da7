// Package tunnel lets the API server reach kubelets behind NAT.
//
// The replica that holds a node's link opens a port for that node, and names it in
// the Node's status (router.go). On that port it stands in for kubelet: it
// authenticates and authorises callers (auth.go), and relays their requests over the
// link (kubelet.go). Pods' own streams go the other way (apiserver.go).
//
// With the tunnel off, the package only gives Nodes their real addresses back.
package tunnel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"

	"edgeproxy.io/edgeproxy/internal/proxy/access"
	"edgeproxy.io/edgeproxy/internal/proxy/config"
	"edgeproxy.io/edgeproxy/internal/wire/relay"
	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// Options are what a Tunnel needs. Every field is required.
type Options struct {
	Config  config.Tunnel
	Cluster *rest.Config
	// Streams is Cluster, but with connections that no other client shares.
	Streams *rest.Config
	Cache   *cache.Cache
	Access  *access.Checker
	Metrics prometheus.Registerer
	Log     *slog.Logger
}

// Tunnel is one replica's part.
type Tunnel struct {
	Options
	router  *router
	metrics *tunnelMetrics

	// These are nil while the tunnel is off.
	certificate *servingCertificate
	callers     *callers
	apiServer   *apiServer
	refusalLog  *rate.Limiter
}

// link is a node's connection to this replica.
type link struct {
	session *transport.Session
	kubelet *relay.Client
}

// New returns a Tunnel, which must be run.
func New(opts Options) (*Tunnel, error) {
	t := &Tunnel{Options: opts}
	selector, selectorErr := labels.Parse(opts.Config.NodeSelector)
	transports, transportsErr := access.NewTransports(opts.Cluster)
	err := cmp.Or(selectorErr, transportsErr)
	if err != nil {
		return nil, err
	}
	ports := &ports{held: map[string]*port{}, claims: map[int32]int{}, claimed: map[string]int32{}}
	if opts.Config.Enabled {
		if err := t.enable(ports); err != nil {
			return nil, fmt.Errorf("tunnel: %w", err)
		}
	}
	t.router = newRouter(opts, selector, transports, ports)
	t.metrics = newMetrics(opts.Metrics, t)
	t.router.patches = t.metrics.patches
	return t, nil
}

func (t *Tunnel) enable(ports *ports) error {
	address, err := t.Config.ReplicaAddress()
	if err != nil {
		return err
	}
	var certificateErr, callersErr, apiServerErr error
	t.certificate, certificateErr = newServingCertificate(t.Options, address)
	t.callers, callersErr = newCallers(t.Options)
	t.apiServer, apiServerErr = newAPIServer(t.Streams)
	t.refusalLog = rate.NewLimiter(1, 20)
	first, last, portsErr := t.Config.PortRange()
	ports.open(address, first, last, t.kubeletServer)
	return errors.Join(certificateErr, callersErr, apiServerErr, portsErr)
}

// Run routes nodes until ctx ends.
func (t *Tunnel) Run(ctx context.Context) {
	var running sync.WaitGroup
	if t.Config.Enabled {
		t.Log.Info("the tunnel is on", "address", t.router.ports.address, "ports", t.Config.Ports, "scrapes", t.Config.Scrapes)
		running.Go(func() { t.certificate.run(ctx) })
	}
	t.router.run(ctx)
	running.Wait()
}

// Connected takes note of a node's new link.
func (t *Tunnel) Connected(session *transport.Session) {
	l := &link{session: session}
	if t.Config.Enabled {
		l.kubelet = relay.NewClient(session.OpenPipe)
	}
	t.router.connected(l)
}

// Withdraw gives the Nodes that lead to this replica their real addresses back, as far
// as it can in a few seconds. It is for a replica that is stopping, and must come before Run ends.
func (t *Tunnel) Withdraw(ctx context.Context) { t.router.withdraw(ctx) }
