package api

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/tidwall/gjson"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"

	"edgeproxy.io/edgeproxy/internal/agent/store"
	"edgeproxy.io/edgeproxy/internal/agent/tokens"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

const (
	// reviewEvery is how long a token is taken on trust while the link is up.
	// What it may do is checked by the cluster regardless.
	reviewEvery = time.Minute
	// reviewTimeout is how long a known token waits for a link that may be dead.
	reviewTimeout = 3 * time.Second
	maxToken      = 16 << 10
)

// authenticate knows the node by a certificate from the agent's CA, and anyone
// else by a token that the API server has accepted.
func (h *Handler) authenticate(ctx context.Context, r *http.Request) (store.Caller, error) {
	if r.TLS != nil && len(r.TLS.VerifiedChains) > 0 && r.TLS.VerifiedChains[0][0].Subject.CommonName == h.Store.Node.Owner {
		return h.Store.Node, nil
	}
	unauthorized := apierrors.NewUnauthorized("Unauthorized")
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if token = strings.TrimSpace(token); !strings.EqualFold(scheme, "Bearer") || token == "" || len(token) > maxToken {
		return store.Caller{}, unauthorized
	}

	owner, reviewed, known := h.Store.Tokens.Identity(token)
	switch {
	case known && time.Since(reviewed) < reviewEvery:
		return store.Caller{Owner: owner, Token: token}, nil
	case known:
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, reviewTimeout)
		defer cancel()
	case !h.unknownTokens.Allow():
		return store.Caller{}, apierrors.NewTooManyRequests("too many unknown tokens were presented to this agent", 1)
	}

	response, err := h.Store.Tokens.Do(ctx, h.Link, transport.Request{
		Method: http.MethodPost, URI: "/apis/authentication.k8s.io/v1/selfsubjectreviews", Token: token,
		Header: http.Header{"Content-Type": {runtime.ContentTypeJSON}},
		Body:   []byte(`{"apiVersion":"authentication.k8s.io/v1","kind":"SelfSubjectReview"}`),
	})
	user := gjson.GetBytes(response.Body, "status.userInfo")
	switch {
	case err == nil && response.Code == http.StatusCreated && user.Get("username").Exists():
		owner = ownerOfReviewed(user)
		h.Store.Tokens.SetIdentity(token, owner)
	case err == nil && (response.Code == http.StatusUnauthorized || response.Code == http.StatusForbidden):
		h.Store.Tokens.ForgetIdentity(token)
		return store.Caller{}, unauthorized
	case !known:
		return store.Caller{}, apierrors.NewServiceUnavailable("this token has not been seen on this node, and the cluster cannot be asked about it now")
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
