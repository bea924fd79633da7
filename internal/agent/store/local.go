package store

import (
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"edgeproxy.io/edgeproxy/internal/agent/local"
	"edgeproxy.io/edgeproxy/internal/wire/settings"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// This file and kubelet.go have every way in which the local layer changes, each with
// the served objects that depend on it.

// Report takes kubelet's word on one of the node's pods.
func (s *Store) Report(word local.Report) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.local.Report(word) {
		s.podsChanged(word.Pod)
	}
}

// Presume is that of the local layer.
func (s *Store) Presume(pod types.NamespacedName, status *corev1.PodStatus) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.local.Presume(pod, status)
}

// Presumed is that of the local layer.
func (s *Store) Presumed() []local.Report {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.local.Presumed()
}

// KubeletStarted says that kubelet is about to list the node's pods for the first time.
func (s *Store) KubeletStarted() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.podsChanged(s.local.KubeletStarted()...)
}

// SetSettings takes the proxy's settings for this node.
func (s *Store) SetSettings(next settings.Settings) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.local.SetSettings(next) {
		s.serveAgain(podsResource, everyUnit)
	}
}

// AddRoute keeps kube-proxy off an address that the agent dials.
func (s *Store) AddRoute(route local.Route) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.local.AddRoute(route) {
		s.serveAgain(servicesResource, everyUnit)
	}
}

// Pods returns the best that the node knows of its pods, by namespace and name.
func (s *Store) Pods() []local.PodState {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.local.Pods()
}

// OwnPod returns the cluster's copy of one of the node's pods, or nil.
func (s *Store) OwnPod(key types.NamespacedName) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.local.Pod(key)
}

// feedsLocal reports whether the collection is kubelet's, of all the node's pods.
func (c *Collection) feedsLocal() bool {
	return c.key.Owner == c.store.Node.Owner && c.key.Query == c.store.local.PodQuery()
}

// startLocal follows load. What the disk has may have been served with other local knowledge.
func (s *Store) startLocal() {
	for _, c := range s.collections {
		if c.feedsLocal() {
			c.feedLocal(slices.Collect(c.allUpstream()))
		}
	}
	s.local.Start(s.Boot)
	s.serveAgain(podsResource, everyUnit)
	s.serveAgain(servicesResource, everyUnit)
	s.serveEndpointsAgain(everyUnit)
}

func (c *Collection) feedLocal(pods []transport.Item) {
	for _, pod := range pods {
		c.store.local.SetPod(pod.Key, pod.JSON)
	}
}

// upstreamChanged serves again what depends on objects of this collection.
func (c *Collection) upstreamChanged(keys []types.NamespacedName) {
	if c.feedsLocal() {
		c.store.siteReportChanged() // also with no keys: the collection may have become complete, or gone
	}
	switch {
	case len(keys) == 0:
	case c.feedsLocal():
		c.store.podsChanged(keys...)
	case c.key.Query.Resource == servicesResource:
		// Only a pod on the node or a peer makes a Service matter to its endpoints.
		keys = slices.DeleteFunc(keys, func(key types.NamespacedName) bool { return !c.store.local.HasPods(key.Namespace) })
		if len(keys) > 0 {
			c.store.serveEndpointsAgain(sets.New(keys...).Has)
		}
	}
}

// upstreamGone is upstreamChanged for a collection that has left the store.
func (c *Collection) upstreamGone() {
	keys := c.upstreamKeys()
	if c.feedsLocal() {
		for _, key := range keys {
			c.store.local.SetPod(key, nil)
		}
	}
	c.upstreamChanged(keys)
}

func (s *Store) sweepLocal(elapsed time.Duration) {
	lagging := sync.OnceValue(s.namespacesWithOverlaidEndpoints)
	s.podsChanged(s.local.Sweep(elapsed, func(namespace string) bool { return lagging().Has(namespace) })...)
}

func (s *Store) namespacesWithOverlaidEndpoints() sets.Set[string] {
	namespaces := sets.New[string]()
	for _, c := range s.collections {
		if resource := c.key.Query.Resource; resource != slicesResource && resource != endpointsResource {
			continue
		}
		for key, item := range c.items {
			if item.overlaid {
				namespaces.Insert(key.Namespace)
			}
		}
	}
	return namespaces
}

func (s *Store) podsChanged(pods ...types.NamespacedName) {
	if len(pods) == 0 {
		return
	}
	s.siteReportChanged()
	namespaces := sets.New[string]()
	for _, pod := range pods {
		namespaces.Insert(pod.Namespace)
	}
	s.serveAgain(podsResource, sets.New(pods...).Has)
	s.serveEndpointsAgain(func(service types.NamespacedName) bool { return namespaces.Has(service.Namespace) })
}

func (s *Store) serveEndpointsAgain(affected func(service types.NamespacedName) bool) {
	s.serveAgain(slicesResource, affected)
	s.serveAgain(endpointsResource, affected)
}
