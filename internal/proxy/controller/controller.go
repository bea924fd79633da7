// Package controller runs the enabled controllers in whichever replica leads.
package controller

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	coordinationv1client "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"edgeproxy.io/edgeproxy/internal/proxy/config"
	"edgeproxy.io/edgeproxy/internal/proxy/controller/election"
	"edgeproxy.io/edgeproxy/internal/proxy/controller/gc"
	"edgeproxy.io/edgeproxy/internal/proxy/controller/identitysync"
	"edgeproxy.io/edgeproxy/internal/proxy/events"
	"edgeproxy.io/edgeproxy/internal/proxy/metrics"
	"edgeproxy.io/edgeproxy/pkg/cache"
)

const (
	podNamespaceFile = "/var/run/secrets/kubernetes.io/serviceaccount/namespace"

	requestsPerSecond = 50
	requestTimeout    = 30 * time.Second
)

// Options are what the controllers need. Every field is required.
type Options struct {
	Config  config.Controllers
	Cluster *rest.Config
	Cache   *cache.Cache
	Events  *events.Recorder
	Metrics prometheus.Registerer
	// GroupLabels returns the keys of the labels that name a node's groups, or nil
	// while they are not known.
	GroupLabels func() []string
	Replica     string // shown in the Lease; need not be unique
	Log         *slog.Logger
}

// Run stands for leader and, while it leads, runs the enabled controllers. It
// returns nil when ctx has ended and the Lease is released. With no controller
// enabled it takes no Lease, and only looks for NodeGroups that label nothing.
func Run(ctx context.Context, o Options) error {
	leader := metrics.NewGauge(o.Metrics, "edgeproxy_controller_leader", "1 in the replica that runs the controllers.")
	controllers, err := enabled(o)
	if err != nil {
		return err
	}
	metrics.NewGauge(o.Metrics, "edgeproxy_controllers_enabled", "Controllers that this replica's config turns on.").Set(float64(len(controllers)))
	if !o.Config.NodeGroups.Enabled {
		advisor, err := newNodeGroupsAdvisor(o)
		if err != nil {
			return err
		}
		var advising sync.WaitGroup
		defer advising.Wait()
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		advising.Go(func() { advisor.Run(ctx) })
	}
	if len(controllers) == 0 {
		<-ctx.Done()
		return nil
	}
	candidate, err := newCandidate(o)
	if err != nil {
		return err
	}
	return candidate.Run(ctx, func(term context.Context) {
		leader.Set(1)
		defer leader.Set(0)
		var running sync.WaitGroup
		for _, run := range controllers {
			running.Go(func() { run(term) })
		}
		running.Wait()
	})
}

func enabled(o Options) (controllers []func(context.Context), _ error) {
	gcMetrics, identityMetrics := gc.NewMetrics(o.Metrics), identitysync.NewMetrics(o.Metrics)
	if c := o.Config.GarbageCollector; c.Enabled {
		surveyor, err := gc.NewSurveyor(o.Cluster, c.MinimumAge.Duration, c.Referrers, o.Log.With("controller", "garbageCollector"))
		if err != nil {
			return nil, fmt.Errorf("starting the garbage collector: %w", err)
		}
		collector := &gc.Collector{Surveyor: surveyor, Period: c.Period.Duration, DryRun: c.DryRun, Metrics: gcMetrics}
		controllers = append(controllers, collector.Run)
	}
	if c := o.Config.IdentitySync; c.Enabled {
		client, err := dynamic.NewForConfig(withOwnLimits(o.Cluster))
		if err != nil {
			return nil, fmt.Errorf("starting identity sync: %w", err)
		}
		syncer := &identitysync.Controller{
			Cache: o.Cache, Client: client, Events: o.Events, CrossNamespace: c.CrossNamespace,
			Metrics: identityMetrics, Log: o.Log.With("controller", "identitySync"),
		}
		controllers = append(controllers, syncer.Run)
	}
	// Each registers its metrics, and returns nil if it is not enabled.
	for _, build := range []func(Options) (func(context.Context), error){newNodeGroups, newAutonomy, newRollout} {
		run, err := build(o)
		if err != nil {
			return nil, err
		}
		if run != nil {
			controllers = append(controllers, run)
		}
	}
	return controllers, nil
}

func newCandidate(o Options) (*election.Candidate, error) {
	c := o.Config.LeaderElection
	cluster := withOwnLimits(o.Cluster)
	cluster.Timeout = min(cluster.Timeout, c.LeaseDuration.Duration/4) // see Candidate.Lock
	client, err := coordinationv1client.NewForConfig(cluster)
	if err != nil {
		return nil, fmt.Errorf("making the client for the Lease: %w", err)
	}
	if c.Namespace == "" {
		c.Namespace = metav1.NamespaceSystem
		if own, err := os.ReadFile(podNamespaceFile); err == nil {
			c.Namespace = strings.TrimSpace(string(own))
		}
	}
	lock := &resourcelock.LeaseLock{
		Client: client, LeaseMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: c.Name},
		// Two processes on one host must not take each other's Lease for their own.
		LockConfig: resourcelock.ResourceLockConfig{Identity: o.Replica + "_" + rand.Text()},
	}
	return &election.Candidate{Lock: lock, Duration: c.LeaseDuration.Duration, Log: o.Log.With("lease", lock.Describe())}, nil
}

// withOwnLimits keeps a busy controller from delaying the Lease or nodes' requests.
func withOwnLimits(cluster *rest.Config) *rest.Config {
	cluster = rest.CopyConfig(cluster)
	cluster.QPS, cluster.Burst, cluster.RateLimiter = requestsPerSecond, 2*requestsPerSecond, nil
	cluster.Timeout = requestTimeout
	return cluster
}
