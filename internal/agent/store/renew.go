package store

import (
	"cmp"
	"context"
	"errors"
	"time"

	"edgeproxy.io/edgeproxy/internal/agent/tokens"
)

// renewRetry lies between attempts to get a substitute from a cluster that gives no verdict.
const renewRetry = 2 * time.Second

// subscriptionTokens are the tokens that the readers of a collection have brought.
type subscriptionTokens struct {
	lastToken       string // the last reader's
	subscribedToken string // the newest that the subscription was given
	earlierToken    string // the one before that, whose pod may outlive the newer one's
	// ambiguous says that a refusal may be of earlierToken: an earlier release of the
	// proxy keeps a stream's first token, and any does until it has reviewed the next.
	ambiguous bool
}

// takeIfNewer has the proxy review a reader's token from now on. Pods that share an
// account do not take turns at that, which would cost a review for each list.
func (c *Collection) takeIfNewer(token string) {
	if token == c.subscribedToken || c.renewal.refusal != nil || !c.store.Tokens.Newer(token, c.subscribedToken) {
		return
	}
	c.earlierToken, c.subscribedToken, c.ambiguous, c.renewal = c.subscribedToken, token, true, renewal{}
	c.subscription.Renew(token)
}

// renewal is the state of a subscription whose token may have expired in an outage.
type renewal struct {
	// refusal is the 401, which readers do not see while a substitute is sought.
	refusal error
	// substitute is what the subscription uses in place of subscribedToken, if anything.
	substitute string
}

// unauthorized deals with the 401 in c.failure. Tokens expire routinely, so the
// objects stay for a reader with a newer one.
func (c *Collection) unauthorized() {
	if c.ambiguous {
		c.subscribe(c.subscribedToken)
		return
	}
	renewable := c.store.Tokens.Renewable(c.subscribedToken)
	if !renewable || c.lastToken != c.subscribedToken {
		c.giveUpToken(!renewable)
		return
	}
	c.renewal.refusal, c.failure = c.failure, nil
	select {
	case c.store.refusedTokens <- struct{}{}:
	default:
	}
}

// giveUpToken goes on with another token, if a reader has brought one.
func (c *Collection) giveUpToken(forget bool) {
	if forget {
		c.store.Tokens.ForgetIdentity(c.subscribedToken)
	}
	if c.lastToken == c.subscribedToken && c.earlierToken != "" {
		c.lastToken, c.earlierToken = c.earlierToken, ""
	}
	if c.lastToken != c.subscribedToken {
		c.subscribe(c.lastToken)
	}
}

// runRenewals finds substitutes for subscriptions' tokens, until ctx ends.
func (s *Store) runRenewals(ctx context.Context) {
	var retry <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.refusedTokens:
		case <-retry:
		}
		retry = nil
		if !s.renewSubscriptions(ctx) {
			retry = time.After(renewRetry)
		}
	}
}

// renewSubscriptions reports whether every waiting subscription got a verdict.
func (s *Store) renewSubscriptions(ctx context.Context) (done bool) {
	type attempt struct{ token, refused string }
	waiting := map[*Collection]attempt{}
	s.mu.Lock()
	for _, c := range s.collections {
		if c.renewal.refusal != nil {
			waiting[c] = attempt{c.subscribedToken, cmp.Or(c.renewal.substitute, c.subscribedToken)}
		}
	}
	s.mu.Unlock()

	done = true
	for c, a := range waiting {
		substitute, err := s.Tokens.Renew(ctx, s.Link, a.token, a.refused)
		if err == nil || errors.Is(err, tokens.ErrNotRenewable) {
			c.renewed(a.token, substitute)
		} else {
			done = false
		}
	}
	return done
}

// renewed resumes the subscription with a substitute for token, or lets the 401
// stand if that is empty.
func (c *Collection) renewed(token, substitute string) {
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	if c.ended() || c.renewal.refusal == nil || c.subscribedToken != token {
		return
	}
	defer c.notify()
	if substitute != "" {
		c.renewal = renewal{substitute: substitute}
		c.subscription.Retry(substitute)
		return
	}
	c.failure, c.renewal = c.renewal.refusal, renewal{}
	c.giveUpToken(true)
}
