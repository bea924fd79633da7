package sitemodel

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"log/slog"
	"net/netip"
	"path/filepath"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/internal/agent/disk"
	"edgeproxy.io/edgeproxy/internal/agent/local"
	"edgeproxy.io/edgeproxy/internal/agent/site"
	"edgeproxy.io/edgeproxy/test/fault/check"
	"edgeproxy.io/edgeproxy/test/rig"
)

const namespace = "shop"

// agent is one run of a node's agent. It stands in for the store around the local layer.
type agent struct {
	site *site.Site // nil with the exchange off
	stop func()

	mu      sync.Mutex
	layer   *local.Layer
	changed chan struct{}
}

// noDisk is for a node that never restarts.
type noDisk struct{}

func (noDisk) Write(...disk.Op) {}

func (w *world) startAgent(n *node) *agent {
	t, log := w.t, slog.New(slog.DiscardHandler)
	var writer disk.Writer = noDisk{}
	var contents disk.Contents
	closeDisk := func() error { return nil }
	if n.folder != "" {
		store, stored, err := disk.Open(filepath.Join(n.folder, "store.db"), log)
		rig.Check(t, err)
		writer, contents, closeDisk = store, stored, store.Close
	}
	a := &agent{layer: local.New(n.name, writer), changed: make(chan struct{}, 1)}
	for key, value := range contents[local.Bucket] {
		rig.Check(t, a.layer.Load(key, value))
	}
	a.setPods(n.name, nil, n.upstream)
	a.layer.Start(n.boot)

	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	a.stop = func() {
		cancel()
		running.Wait()
		rig.Check(t, closeDisk())
	}
	if !n.exchange {
		return a
	}
	a.site = rig.Must(site.New(ctx, site.Options{
		Node: n.name, Listen: netip.AddrPortFrom(n.address, 7946).String(), Network: w.network, Link: link{w.cloud, n.name},
		Certificate: func() (*tls.Certificate, error) { return &n.certificate.TLS, nil },
		Local:       a, Disk: writer, Metrics: site.NewMetrics(prometheus.NewRegistry()), Log: log,
	}, contents[site.Bucket]))(t)
	running.Go(func() {
		if err := a.site.Run(ctx); err != nil {
			t.Error(err)
		}
	})
	return a
}

func (a *agent) SiteReport() local.SiteReport {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.layer.SiteReport()
}

func (a *agent) SiteReportChanged() <-chan struct{} { return a.changed }

func (a *agent) SetPeer(name string, peer *local.Peer) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.layer.SetPeer(name, peer)
}

func (a *agent) update(change func(*local.Layer)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	change(a.layer)
	select {
	case a.changed <- struct{}{}:
	default:
	}
}

func (a *agent) linkChanged(err error) {
	if a.site != nil {
		a.site.LinkChanged(err)
	}
}

func (a *agent) notice() { a.site.Sync() }

func keyOf(b check.Backend) types.NamespacedName {
	return types.NamespacedName{Namespace: namespace, Name: b.Pod}
}

func statusOf(b check.Backend) corev1.PodStatus {
	ready := corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionTrue}
	if !b.Ready {
		ready.Status, ready.Reason = corev1.ConditionFalse, "ContainersNotReady"
	}
	return corev1.PodStatus{Phase: corev1.PodRunning, PodIP: b.Address, Conditions: []corev1.PodCondition{ready}}
}

func encode[T any](object T) []byte {
	data, _ := json.Marshal(object) // API types always encode
	return data
}

var selector = map[string]string{"app": "web"}

// setPods takes the node's own pods from one copy of the cluster to the next.
func (a *agent) setPods(node string, before, after []check.Backend) {
	a.update(func(l *local.Layer) {
		stays := map[string]bool{}
		for _, b := range after {
			if stays[b.Pod] = true; b.Node == node {
				l.SetPod(keyOf(b), encode(corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: types.UID(b.Pod), Labels: selector}, Status: statusOf(b)}))
			}
		}
		for _, b := range before {
			if !stays[b.Pod] {
				l.SetPod(keyOf(b), nil)
			}
		}
	})
}

func targetOf(b check.Backend) *corev1.ObjectReference {
	return &corev1.ObjectReference{Kind: "Pod", Namespace: namespace, Name: b.Pod, UID: types.UID(b.Pod)}
}

var service = encode(corev1.Service{Spec: corev1.ServiceSpec{Selector: selector}})

func (a *agent) serveSlice(upstream []check.Backend) (served []check.Backend, err error) {
	slice := rig.EndpointSlice(namespace, "web", "web")
	for _, b := range upstream {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
			Addresses: []string{b.Address}, NodeName: &b.Node, TargetRef: targetOf(b), Conditions: discoveryv1.EndpointConditions{Ready: &b.Ready},
		})
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	var result discoveryv1.EndpointSlice
	err = json.Unmarshal(a.layer.ServeSlices(namespace, service, [][]byte{encode(slice)})[0], &result)
	for _, e := range result.Endpoints {
		served = append(served, check.Backend{Pod: e.TargetRef.Name, Node: *e.NodeName, Address: e.Addresses[0], Ready: *e.Conditions.Ready})
	}
	return served, err
}

//nolint:staticcheck // nodes are still served Endpoints
func (a *agent) serveEndpoints(upstream []check.Backend) (served []check.Backend, err error) {
	var subset corev1.EndpointSubset
	for _, b := range upstream {
		list := &subset.NotReadyAddresses
		if b.Ready {
			list = &subset.Addresses
		}
		*list = append(*list, corev1.EndpointAddress{IP: b.Address, NodeName: &b.Node, TargetRef: targetOf(b)})
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	var result corev1.Endpoints
	err = json.Unmarshal(a.layer.ServeEndpoints(namespace, service, encode(corev1.Endpoints{Subsets: []corev1.EndpointSubset{subset}})), &result)
	for _, s := range result.Subsets {
		for i, e := range append(s.Addresses, s.NotReadyAddresses...) {
			served = append(served, check.Backend{Pod: e.TargetRef.Name, Node: *e.NodeName, Address: e.IP, Ready: i < len(s.Addresses)})
		}
	}
	return served, err
}
