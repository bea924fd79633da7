package tunnel

import (
	"crypto/rand"
	"crypto/subtle"
	"strings"
	"sync"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
)

const (
	// user is who kubelet takes the tunnel's requests to be from.
	user        = "edgeproxy:tunnel"
	tokenPrefix = "edgeproxy-tunnel."
	// tokenLife bounds a token whose request kubelet is slow to answer.
	tokenLife = 30 * time.Second
)

// Credentials are the tokens with which the agent calls kubelet, one for each request.
// kubelet asks the agent about them, so the cluster never hears of one.
type Credentials struct {
	// uid is a secret that tells the tunnel's user from one of the cluster with the same name.
	uid    string
	tokens sync.Map // the time at which each expires
}

func newCredentials() *Credentials { return &Credentials{uid: rand.Text()} }

func (c *Credentials) issue() (token string, revoke func()) {
	token = tokenPrefix + rand.Text()
	c.tokens.Store(token, time.Now().Add(tokenLife))
	return token, func() { c.tokens.Delete(token) }
}

// ReviewToken fills in the status of a review, and reports whether it was about one of the tunnel's tokens.
func (c *Credentials) ReviewToken(review *authenticationv1.TokenReview) (answered bool) {
	if !strings.HasPrefix(review.Spec.Token, tokenPrefix) {
		return false
	}
	review.Status = authenticationv1.TokenReviewStatus{}
	if expiry, issued := c.tokens.Load(review.Spec.Token); issued && time.Now().Before(expiry.(time.Time)) {
		review.Status.Authenticated, review.Status.User = true, authenticationv1.UserInfo{Username: user, UID: c.uid}
	}
	return true
}

// ReviewAccess fills in the status of a review, and reports whether it was about the tunnel's user.
func (c *Credentials) ReviewAccess(review *authorizationv1.SubjectAccessReview) (answered bool) {
	if review.Spec.User != user || subtle.ConstantTimeCompare([]byte(review.Spec.UID), []byte(c.uid)) == 0 {
		return false
	}
	review.Status = authorizationv1.SubjectAccessReviewStatus{Allowed: true, Reason: "the proxy has authorised the caller"}
	return true
}
