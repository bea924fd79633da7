package api

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/tidwall/gjson"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"edgeproxy.io/edgeproxy/internal/agent/store"
	"edgeproxy.io/edgeproxy/internal/agent/tokens"
	"edgeproxy.io/edgeproxy/internal/httpserver"
)

const (
	// reviewEvery is how long a token is taken on trust while the link is up.
	// What it may do is checked by the cluster regardless.
	reviewEvery = time.Minute
	// reviewTimeout is how long a known token waits for a link that may be dead.
	reviewTimeout = 3 * time.Second
	maxToken      = 16 << 10
)

func (h *Handler) fromNode(r *http.Request) bool {
	return r.TLS != nil && len(r.TLS.VerifiedChains) > 0 && r.TLS.VerifiedChains[0][0].Subject.CommonName == h.Store.Node.Owner
}

func bearerToken(r *http.Request) string {
	if token, isBearer := httpserver.BearerToken(r); isBearer {
		return token
	}
	return websocketToken(r)
}

// authenticate knows the node by a certificate from the agent's CA, and anyone
// else by a token that the API server has accepted.
func (h *Handler) authenticate(ctx context.Context, r *http.Request) (store.Caller, error) {
	if h.fromNode(r) {
		return h.Store.Node, nil
	}
	token := bearerToken(r)
	if token == "" || len(token) > maxToken {
		return store.Caller{}, errUnauthorized()
	}

	owner, reviewed, known := h.Store.Tokens.Identity(token)
	if !known {
		owner, err := h.reviewer.review(ctx, token, addressHolder(r.RemoteAddr))
		return store.Caller{Owner: owner, Token: token}, err
	}
	if time.Since(reviewed) >= reviewEvery {
		ctx, cancel := context.WithTimeout(ctx, reviewTimeout)
		defer cancel()
		switch current, err := h.reviewer.review(ctx, token, ""); {
		case err == nil:
			owner = current
		case apierrors.IsUnauthorized(err):
			return store.Caller{}, err
		}
	}
	return store.Caller{Owner: owner, Token: token}, nil
}

// ownerOfReviewed tells apart the tokens of one user whose groups, and so whose
// rights, differ. A service account's groups follow from its name.
func ownerOfReviewed(user gjson.Result) string {
	name := user.Get("username").String()
	owner := tokens.Owner(name, user.Get("uid").String())
	if !strings.HasPrefix(name, "system:serviceaccount:") {
		owner += " " + user.Get("groups.@ugly").Raw
	}
	return owner
}
