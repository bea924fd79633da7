package store

import (
	"context"
	"net/http"
	"time"

	"edgeproxy.io/edgeproxy/internal/agent/responses"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

const recheckTimeout = 30 * time.Second

// recheck makes a cached request again. A 401 removes nothing, as it says only
// that the token has expired.
func (s *Store) recheck(ctx context.Context, key responses.Key, token string) {
	ctx, cancel := context.WithTimeout(ctx, recheckTimeout)
	defer cancel()
	read := s.BeginRead(Caller{Owner: key.Owner}, key.Get)
	defer read.End()
	request := transport.Request{Method: http.MethodGet, URI: key.Path, Token: token}
	if key.Accept != "" {
		request.Header = http.Header{"Accept": {key.Accept}}
	}
	response, err := s.Tokens.Do(ctx, s.Link, request)
	if err != nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch response.Code {
	case http.StatusOK, http.StatusNotFound:
		s.put(read.ticket, response)
	case http.StatusForbidden:
		s.responses.Delete(key)
	}
}
