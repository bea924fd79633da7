package api

import (
	"context"
	"crypto/sha256"
	"net/http"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/tidwall/gjson"
	"golang.org/x/sync/semaphore"
	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"

	"edgeproxy.io/edgeproxy/internal/agent/limits"
	"edgeproxy.io/edgeproxy/internal/agent/tokens"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

const (
	// reviewDeadline ends a review that has outlived its requests, as one does on a slow link.
	reviewDeadline = time.Minute
	// A token that was refused has an allowance of its own, so that a pod which retries
	// one does not use up that of its address. Beyond it the refusal stands.
	refusedPerSecond, refusedBurst = 0.5, 20
	// One address may show so many unknown tokens.
	unknownPerSecond, unknownBurst, unknownAtOnce = 2, 100, 2
	rememberedAddresses, rememberedRefusals       = 512, 512
)

// reviewer asks the API server whose a token is, once for all requests that show it.
type reviewer struct {
	link   Link
	tokens *tokens.Cache
	limits *limits.Reporter

	flights  singleflight.Group // by token
	refusals *lru.Cache[[sha256.Size]byte, *rate.Limiter]

	mu        sync.Mutex // makes a look-up in addresses and an addition one step
	addresses *lru.Cache[string, *allowance]
}

// allowance bounds the link's bytes and calls that one address's unknown tokens can use up.
type allowance struct {
	rate     *rate.Limiter
	underWay *semaphore.Weighted
}

func newReviewer(opts Options) *reviewer {
	r := &reviewer{link: opts.Link, tokens: opts.Store.Tokens, limits: opts.Limits}
	r.refusals, _ = lru.New[[sha256.Size]byte, *rate.Limiter](rememberedRefusals) // only a size below 1 fails
	r.addresses, _ = lru.New[string, *allowance](rememberedAddresses)
	return r
}

func errUnauthorized() error { return apierrors.NewUnauthorized("Unauthorized") }

func errNoVerdict() error {
	return apierrors.NewServiceUnavailable("this token has not been seen on this node, and the cluster cannot be asked about it now")
}

// review returns a token's owner. The error is a 401, a 429 or, without a verdict, a 503.
// address is where an unknown token came from, and empty for a known one.
func (r *reviewer) review(ctx context.Context, token, address string) (owner string, err error) {
	done := r.flights.DoChan(token, func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), reviewDeadline)
		defer cancel()
		if address == "" {
			return r.ask(ctx, token)
		}
		return r.askForAddress(ctx, token, address)
	})
	select {
	case <-ctx.Done():
		return "", errNoVerdict()
	case result := <-done:
		owner, _ = result.Val.(string)
		return owner, result.Err
	}
}

func (r *reviewer) askForAddress(ctx context.Context, token, address string) (owner string, err error) {
	r.mu.Lock()
	allowed, ok := r.addresses.Get(address)
	if !ok {
		allowed = &allowance{rate.NewLimiter(unknownPerSecond, unknownBurst), semaphore.NewWeighted(unknownAtOnce)}
		r.addresses.Add(address, allowed)
	}
	r.mu.Unlock()
	again, refused := r.refusals.Get(sha256.Sum256([]byte(token)))
	switch {
	case refused && !again.Allow():
		return "", errUnauthorized()
	case !refused && !allowed.rate.Allow():
		r.limits.Reached(limits.UnknownTokens, address)
		return "", apierrors.NewTooManyRequests("too many unknown tokens were presented to this agent from this address", 1)
	}
	leave, err := sit(ctx, allowed.underWay)
	if err != nil {
		return "", errNoVerdict()
	}
	defer leave()
	return r.ask(ctx, token)
}

func (r *reviewer) ask(ctx context.Context, token string) (owner string, err error) {
	response, err := r.tokens.Do(ctx, r.link, transport.Request{
		Method: http.MethodPost, URI: "/apis/authentication.k8s.io/v1/selfsubjectreviews", Token: token,
		Header: http.Header{"Content-Type": {runtime.ContentTypeJSON}},
		Body:   []byte(`{"apiVersion":"authentication.k8s.io/v1","kind":"SelfSubjectReview"}`),
	})
	user := gjson.GetBytes(response.Body, "status.userInfo")
	switch {
	case err == nil && response.Code == http.StatusCreated && user.Get("username").Exists():
		owner = ownerOfReviewed(user)
		r.tokens.SetIdentity(token, owner)
		return owner, nil
	case err == nil && (response.Code == http.StatusUnauthorized || response.Code == http.StatusForbidden):
		r.tokens.ForgetIdentity(token)
		r.refusals.ContainsOrAdd(sha256.Sum256([]byte(token)), rate.NewLimiter(refusedPerSecond, refusedBurst))
		return "", errUnauthorized()
	default:
		return "", errNoVerdict()
	}
}
