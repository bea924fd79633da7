package store

import (
	"context"
	"net/http"
	"time"

	"edgeproxy.io/edgeproxy/internal/agent/responses"
	"edgeproxy.io/edgeproxy/internal/wire/responsehash"
	"edgeproxy.io/edgeproxy/internal/wire/viewhash"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

const recheckTimeout = 30 * time.Second

// recheck makes a cached request again, for a body only if that has changed. A 401
// removes nothing, as it says only that the token has expired.
func (s *Store) recheck(ctx context.Context, key responses.Key, token string) {
	ctx, cancel := context.WithTimeout(ctx, recheckTimeout)
	defer cancel()
	read := s.BeginRead(Caller{Owner: key.Owner}, key.Get)
	defer read.End()
	request := transport.Request{Method: http.MethodGet, URI: key.Path, Token: token, Header: http.Header{}}
	if key.Accept != "" {
		request.Header.Set("Accept", key.Accept)
	}
	cached, _ := s.CachedResponse(key.Owner, key.Get)
	if cached.Code == http.StatusOK {
		request.Header.Set(responsehash.Header, responsehash.Of(cached.Header, cached.Body, key.IsList()))
	}
	response, err := s.Tokens.Do(ctx, s.Link, request)
	if err != nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch response.Code {
	case http.StatusNotModified:
		s.put(read.ticket, cached)
	case http.StatusOK, http.StatusNotFound:
		// The cache takes equal bodies for equal responses, and would keep the old view hash.
		if onlyViewHashDiffers(key, cached, response) {
			s.put(read.ticket, transport.Response{})
		}
		s.put(read.ticket, response)
	case http.StatusForbidden:
		s.responses.Delete(key)
	}
}

func onlyViewHashDiffers(key responses.Key, a, b transport.Response) bool {
	if a.Header.Get(viewhash.Header) == b.Header.Get(viewhash.Header) {
		return false
	}
	return responsehash.Of(nil, a.Body, key.IsList()) == responsehash.Of(nil, b.Body, key.IsList())
}
