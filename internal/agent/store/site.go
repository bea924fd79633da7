package store

import (
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"edgeproxy.io/edgeproxy/internal/agent/local"
)

// SiteReport returns what the node has to tell its site.
func (s *Store) SiteReport() local.SiteReport {
	s.mu.Lock()
	defer s.mu.Unlock()
	pods := s.collections[collectionKey{s.Node.Owner, s.local.PodQuery()}]
	if pods == nil || !pods.complete {
		return local.SiteReport{}
	}
	return s.local.SiteReport()
}

// SiteReportChanged has a value when SiteReport may have changed. It is for one reader.
func (s *Store) SiteReportChanged() <-chan struct{} { return s.siteReportDue }

func (s *Store) siteReportChanged() {
	select {
	case s.siteReportDue <- struct{}{}:
	default:
	}
}

// SetPeer takes what the site knows of another node, or nil to leave it to the cluster.
func (s *Store) SetPeer(name string, peer *local.Peer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	affected := s.local.SetPeer(name, peer)
	s.serveEndpointsAgain(func(service types.NamespacedName) bool { return affected(service.Namespace) })
}

// ChangedEndpoints counts the endpoints that the local layer has added, removed or
// altered. Each counts once for its Service, however many objects have it.
func (s *Store) ChangedEndpoints() int {
	type overlaid struct {
		service          types.NamespacedName
		upstream, served []byte
	}
	var objects []overlaid
	s.mu.Lock()
	for _, c := range s.collections {
		resource := c.key.Query.Resource
		if resource != slicesResource && resource != endpointsResource {
			continue
		}
		for key, item := range c.items {
			if item.overlaid {
				upstream, _ := c.upstream(key)
				objects = append(objects, overlaid{unitOf(resource, upstream), upstream.JSON, item.JSON})
			}
		}
	}
	s.mu.Unlock()

	changed := sets.New[string]()
	for _, o := range objects {
		for _, address := range local.ChangedEndpoints(o.upstream, o.served) {
			changed.Insert(o.service.String() + " " + address)
		}
	}
	return changed.Len()
}
