package store

import (
	"context"
	"net/http"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/internal/agent/responses"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// CacheResponse records the cluster's answer to a get. A success is cached, and
// a refusal removes what was.
func (s *Store) CacheResponse(caller Caller, get responses.Get, response transport.Response) {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := responses.Key{Owner: caller.Owner, Get: get}
	s.cacheResponse(key, response)
	s.responses.SetReader(key, caller.Token)
}

func (s *Store) cacheResponse(key responses.Key, response transport.Response) {
	switch response.Code {
	case http.StatusForbidden, http.StatusNotFound, http.StatusUnauthorized:
		s.responses.Delete(key)
	case http.StatusOK:
		// kubelet gets each pod before it reports on it. Those are on disk already.
		if _, err := s.find(key.Owner, key.Resource, key.Object, true); err == nil {
			s.responses.Delete(key)
		} else {
			s.responses.Put(key, response)
		}
	}
}

// CachedResponse returns the last successful response to a get.
func (s *Store) CachedResponse(owner string, get responses.Get) (transport.Response, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.responses.Read(responses.Key{Owner: owner, Get: get})
}

// Wrote records that an object may have changed, so that no cached response takes
// it back in time. written is the caller's new copy, or nil if that is not known.
func (s *Store) Wrote(caller Caller, resource schema.GroupVersionResource, object types.NamespacedName, written *transport.Response) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key := range s.responses.Keys() {
		switch {
		case key.Object != object || key.Resource.GroupResource() != resource.GroupResource():
		// A lease changes too often for a flash disk, and is of no use without a link.
		case written != nil && key.Owner == caller.Owner && key.Resource == resource && resource.Resource != "leases":
			s.cacheResponse(key, *written)
		default:
			s.responses.Delete(key)
		}
	}
}

// supersedeResponses removes the cached responses that an update is newer than.
// The end of a sync is newer than all those that the collection covers.
func (c *Collection) supersedeResponses(u transport.Update) {
	for key := range c.store.responses.Keys() {
		if key.Owner != c.key.Owner || key.Resource != c.key.Query.Resource {
			continue
		}
		updated := slices.ContainsFunc(u.Items, func(item transport.Item) bool { return item.Key == key.Object })
		if updated || u.Synced && c.covers(key.Object) {
			c.store.responses.Delete(key)
		}
	}
}

func (s *Store) recheck(ctx context.Context, key responses.Key, token string) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	response, err := s.Link.Do(ctx, transport.Request{Method: http.MethodGet, URI: key.Path, Token: token})
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil && s.responses.Has(key) {
		s.cacheResponse(key, response)
	}
}
