package store

import (
	"net/http"

	"edgeproxy.io/edgeproxy/internal/agent/responses"
	"edgeproxy.io/edgeproxy/internal/agent/tokens"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// reader says which pod the caller is. Its token's claims are true if they name
// the owner that the API server gave.
func (c Caller) reader() responses.Reader {
	if claims := tokens.ClaimsOf(c.Token); claims.Owner == c.Owner {
		return responses.Reader{Token: c.Token, PodUID: claims.PodUID}
	}
	return responses.Reader{Token: c.Token}
}

// Read is a client's GET that is under way.
type Read struct {
	store  *Store
	reader responses.Reader
	ticket responses.Ticket
}

// BeginRead must come before the request is sent, so that news which arrives ahead
// of the response is not undone by it. It needs an End.
func (s *Store) BeginRead(caller Caller, get responses.Get) Read {
	reader := caller.reader()
	s.mu.Lock()
	defer s.mu.Unlock()
	return Read{s, reader, s.responses.Begin(responses.Key{Owner: caller.Owner, Get: get})}
}

// End ends the read.
func (r Read) End() {
	r.store.mu.Lock()
	defer r.store.mu.Unlock()
	r.store.responses.End(r.ticket)
}

// Answered records that the client got an answer that is not to be cached: one
// from the store, or a page of a list.
func (r Read) Answered() {
	r.store.mu.Lock()
	defer r.store.mu.Unlock()
	if r.store.ownPodsWith(r.ticket.Key) == nil {
		r.store.responses.Answered(r.ticket, r.reader)
	}
}

// Cache records the cluster's response. A 200 or a 404 is cached, and a refusal
// removes what was.
func (r Read) Cache(response transport.Response) {
	s, key := r.store, r.ticket.Key
	s.mu.Lock()
	defer s.mu.Unlock()
	switch response.Code {
	case http.StatusOK, http.StatusNotFound:
		if pods := s.ownPodsWith(key); pods != nil && pods.following() && response.Code == http.StatusOK {
			s.responses.Delete(key)
			return
		}
		s.put(r.ticket, response)
		s.responses.Answered(r.ticket, r.reader)
	case http.StatusForbidden:
		s.responses.Delete(key)
	case http.StatusUnauthorized:
		// Tokens expire routinely, and a living pod will get another.
		if !s.responses.Needed(key, s.needs()) {
			s.responses.Delete(key)
		}
	}
}

// ownPodsWith returns the node's pods if a get is the node's for one of them.
// kubelet makes one before each report, and its list stays anyway, so such a get
// is worth no record.
func (s *Store) ownPodsWith(key responses.Key) *Collection {
	if key.Owner != s.Node.Owner || key.Resource.Resource != "pods" || !key.IsObject() {
		return nil
	}
	for _, c := range s.collections {
		if c.isOwnPods() && c.answers(key) {
			return c
		}
	}
	return nil
}

// put caches a 200 or a 404, unless a collection says the same and will stay up to date.
func (s *Store) put(ticket responses.Ticket, response transport.Response) {
	key, exists := ticket.Key, response.Code == http.StatusOK
	for _, c := range s.collections {
		agrees := c.answers(key) && c.items.Contains(key.Object) == exists
		if agrees && c.following() && c.staysSubscribed() && key.IsObject() {
			response = transport.Response{}
			break
		}
	}
	s.responses.Put(ticket, response)
}

// answers reports whether the collection can tell an owner about an object: it
// has the object, or would have it if it existed.
func (c *Collection) answers(key responses.Key) bool {
	matches := c.key.Owner == key.Owner && c.key.Query.Resource == key.Resource
	return matches && c.complete && (c.items.Contains(key.Object) || c.covers(key.Object))
}

// CachedResponse returns the last answer to a get: a 200 or a 404.
func (s *Store) CachedResponse(owner string, get responses.Get) (transport.Response, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.responses.Response(responses.Key{Owner: owner, Get: get})
}

// ForgetResponse removes the answer to a list that a collection now serves.
func (s *Store) ForgetResponse(owner string, get responses.Get) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.responses.Delete(responses.Key{Owner: owner, Get: get})
}
