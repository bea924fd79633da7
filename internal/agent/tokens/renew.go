package tokens

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/tidwall/gjson"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/internal/agent/disk"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// A pod's token can expire during an outage. When the link returns, kubelet takes
// a minute or more to replace it, and the pod another to read the file again.
// Meanwhile the agent stands in for kubelet: it requests a token for the same
// pod, and sends that substitute in place of the expired one.

const (
	// RenewalWindow is for how long after an interruption, in time with a link, a
	// token may have a substitute.
	RenewalWindow = 5 * time.Minute
	renewTimeout  = 30 * time.Second
)

// ErrNotRenewable means that a token's 401 stands.
var ErrNotRenewable = errors.New("the token cannot be renewed")

// Link carries requests to the API server; see transport.Client.
type Link interface {
	Do(context.Context, transport.Request) (transport.Response, error)
}

// Interrupted records that kubelet may have been unable to replace its pods'
// tokens, and so opens the RenewalWindow of those that were relayed until now.
func (c *Cache) Interrupted() {
	c.mu.Lock()
	defer c.mu.Unlock()
	// An earlier release marked no token as relayed.
	for _, token := range c.issued {
		if id := c.identities[token.fingerprint]; id != nil && len(token.request.Audiences) == 0 {
			id.relayed = true
		}
	}
	for _, id := range c.identities {
		if id.relayed {
			id.window, id.substitute = RenewalWindow, ""
		}
	}
}

// Renewable reports whether a token may have a substitute now.
func (c *Cache) Renewable(token string) bool {
	_, renewable := c.substitute(token)
	return renewable
}

func (c *Cache) substitute(token string) (substitute string, renewable bool) {
	if token == "" {
		return "", false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if id := c.identities[fingerprint(token)]; id != nil && id.window > 0 {
		return id.substitute, true
	}
	return "", false
}

// Do is link.Do, but tries once more with a substitute if the request's token is
// refused and renewable. That is safe for a write too: a 401 means that nothing was done.
func (c *Cache) Do(ctx context.Context, link Link, request transport.Request) (transport.Response, error) {
	token := request.Token
	if substitute, _ := c.substitute(token); substitute != "" {
		request.Token = substitute
	}
	response, err := link.Do(ctx, request)
	if err != nil || response.Code != http.StatusUnauthorized {
		return response, err
	}
	request.Token, err = c.Renew(ctx, link, token, request.Token)
	if errors.Is(err, ErrNotRenewable) {
		return response, nil
	}
	if err != nil {
		return transport.Response{}, err
	}
	return link.Do(ctx, request)
}

// Renew returns the substitute for a token. refused is what got the 401: the
// token itself, or a substitute. Any error but ErrNotRenewable means that the
// cluster gave no verdict.
func (c *Cache) Renew(ctx context.Context, link Link, token, refused string) (string, error) {
	// One request serves all who wait, so it must not end with the first of them.
	done := c.renewals.DoChan(token, func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), renewTimeout)
		defer cancel()
		return c.renew(ctx, link, token)
	})
	select {
	case <-ctx.Done():
		return "", context.Cause(ctx)
	case result := <-done:
		substitute, _ := result.Val.(string)
		if result.Err == nil && substitute == refused {
			return "", ErrNotRenewable
		}
		return substitute, result.Err
	}
}

func (c *Cache) renew(ctx context.Context, link Link, token string) (string, error) {
	substitute, renewable := c.substitute(token)
	if !renewable {
		return "", ErrNotRenewable
	}
	if substitute != "" {
		return substitute, nil
	}
	claims := ClaimsOf(token)
	response, err := link.Do(ctx, tokenRequest(claims))
	if err != nil {
		return "", err
	}
	if response.Code == http.StatusTooManyRequests || response.Code >= http.StatusInternalServerError {
		return "", fmt.Errorf("renew the token of pod %q: the cluster answered with %d", claims.PodName, response.Code)
	}
	substitute = gjson.GetBytes(response.Body, "status.token").String()

	c.mu.Lock()
	defer c.mu.Unlock()
	id := c.identities[fingerprint(token)]
	if id == nil {
		return "", ErrNotRenewable
	}
	// The API server refuses if the pod has gone. The claims differ if its account
	// was deleted and made again.
	if response.Code != http.StatusCreated || ClaimsOf(substitute) != claims {
		id.window = 0
		return "", ErrNotRenewable
	}
	id.substitute = substitute
	return substitute, nil
}

// tokenRequest asks, as the node, for another token with the same claims.
func tokenRequest(claims Claims) transport.Request {
	account, _ := AccountOf(claims.Owner) // a relayed token is always an account's
	body := disk.JSON(authenticationv1.TokenRequest{
		TypeMeta: metav1.TypeMeta{APIVersion: "authentication.k8s.io/v1", Kind: "TokenRequest"},
		Spec: authenticationv1.TokenRequestSpec{BoundObjectRef: &authenticationv1.BoundObjectReference{
			APIVersion: "v1", Kind: "Pod", Name: claims.PodName, UID: types.UID(claims.PodUID),
		}},
	})
	return transport.Request{
		Method: http.MethodPost,
		URI:    "/api/v1/namespaces/" + url.PathEscape(account.Namespace) + "/serviceaccounts/" + url.PathEscape(account.Name) + "/token",
		Header: http.Header{"Content-Type": {runtime.ContentTypeJSON}}, Body: []byte(body),
	}
}
