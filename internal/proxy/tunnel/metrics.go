package tunnel

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"edgeproxy.io/edgeproxy/internal/proxy/metrics"
)

// The results of a request to a node's port.
const (
	relayed         = "relayed"
	unauthenticated = "unauthenticated"
	forbidden       = "forbidden"
	scrapeRefused   = "scrape_refused"
	offline         = "offline"
	oldAgent        = "old_agent"
	limited         = "limited"
	failed          = "failed"
)

// The results of a patch.
const success, failure = "success", "failure"

func resultOf(err error) string {
	switch {
	case apierrors.IsUnauthorized(err):
		return unauthenticated
	case apierrors.IsForbidden(err):
		return forbidden
	case apierrors.IsTooManyRequests(err):
		return limited
	default:
		return failed
	}
}

type tunnelMetrics struct {
	requests, patches *prometheus.CounterVec
	streams           prometheus.Gauge
}

func newMetrics(registry prometheus.Registerer, t *Tunnel) *tunnelMetrics {
	gauge := func(name, help string, value func() int) {
		promauto.With(registry).NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(value()) })
	}
	gauge("edgeproxy_tunnel_ports", "Nodes that have a port on this replica.", func() int { return len(t.router.ports.nodes()) })
	gauge("edgeproxy_tunnel_nodes_without_port", "Connected nodes that have no tunnel because no port is left.", t.router.countPortless)
	gauge("edgeproxy_tunnel_self_signed", "Whether the nodes' ports serve a self-signed certificate.", func() int {
		if t.certificate != nil && t.certificate.isSelfSigned() {
			return 1
		}
		return 0
	})
	return &tunnelMetrics{
		requests: metrics.NewCounter(registry, "edgeproxy_tunnel_requests_total", "Requests to the nodes' ports.", "result",
			relayed, unauthenticated, forbidden, scrapeRefused, offline, oldAgent, limited, failed),
		patches: metrics.NewCounter(registry, "edgeproxy_tunnel_address_patches_total",
			"Patches that lead a Node to this replica, or give it its real address back. Failures are retried.", "result", success, failure),
		streams: metrics.NewGauge(registry, "edgeproxy_tunnel_streams", "Open streams to kubelets."),
	}
}
