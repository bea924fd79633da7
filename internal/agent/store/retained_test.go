package store

import (
	"cmp"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"edgeproxy.io/edgeproxy/internal/agent/responses"
	"edgeproxy.io/edgeproxy/internal/agent/tokens"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

func TestACollectionStaysWhileItsPodLives(t *testing.T) {
	b, _ := withPods(t, "p", "q")
	b.listOnce(callerIn("p", ""), named("things", "p"))
	b.listOnce(callerIn("q", ""), named("things", "q"))
	b = b.reconnect()
	b.sweep(24 * time.Hour)
	b.expectCollections("pods spec.nodeName=n", "things metadata.name=p", "things metadata.name=q")
	b.sync(node, nodePods, 20, deletion("p"))
	b.sweep(pastLinger)
	b.expectCollections("pods spec.nodeName=n", "things metadata.name=q")
}

func TestAnIdleCollectionSleepsAndSyncsNowAndThen(t *testing.T) {
	b, _ := withPods(t, "p")
	p := b.issue("p", "first")
	c := b.listOnce(p, things, item("a", "x", 5))
	b.sweep(pastLinger)
	newest := b.issue("p", "second")
	b.sweep(responses.RecheckOthers - time.Second)
	if _, err := b.FindCurrent(p.Owner, things.Resource, key("a")); c.subscription != nil || !errors.Is(err, ErrUnknown) {
		t.Errorf("the collection is subscribed, or passes for current (%v)", err)
	}

	b.sweep(time.Second)
	b.sweep(time.Minute)
	if c.subscription == nil || c.subscribedToken != newest.Token {
		t.Fatalf("the collection is not waiting for a sync with the newest token")
	}
	sink{c}.Update(transport.Update{Items: []transport.Item{item("a", "y", 15)}, Synced: true})
	b.sweep(sweepEvery)
	if c.subscription != nil {
		t.Error("the collection is still subscribed after its sync")
	}
	b.LinkChanged(transport.ErrOffline)
	c, err := b.Acquire(t.Context(), p, things)
	check(t, err)
	b.expectList(c, 0, "15: a@15")
}

func TestAnIdleCollectionOfSecretsHearsOfWithdrawnAccess(t *testing.T) {
	b, _ := withPods(t, "p")
	query := named("secrets", "s")
	b.listOnce(b.issue("p", "first"), query, item("s", "hunter2", 5))
	b = b.reconnect()
	b.sweep(pastLinger)
	c := b.collections[collectionKey{pod.Owner, query}]

	newest := b.issue("p", "second")
	sink{c}.Failed(apierrors.NewUnauthorized(""))
	b.sweep(sweepEvery)
	if c.subscription == nil || c.refused() || c.subscribedToken != newest.Token {
		t.Fatal("the collection is not subscribed with the newest token")
	}
	sink{c}.Failed(apierrors.NewForbidden(query.Resource.GroupResource(), "", errors.New("revoked")))
	b.sweep(pastLinger)
	b.expectCollections("pods spec.nodeName=n")
}

func TestAGreedyPodDisplacesOnlyItsOwnCollections(t *testing.T) {
	for name, c := range map[string]struct{ lists, size, kept int }{
		"large": {20, retainedBudget / 16, 15},
		"many":  {1000, 1, retainedBudget/minRetainedBytes - 1},
	} {
		t.Run(name, func(t *testing.T) {
			b, _ := withPods(t, "greedy", "modest")
			var first *Collection
			for i := range c.lists {
				name := strconv.Itoa(i)
				first = cmp.Or(first, b.listOnce(callerIn("greedy", ""), named("things", name), item(name, strings.Repeat("x", c.size), 5)))
			}
			modest := b.listOnce(callerIn("modest", ""), things)
			b.sweep(pastLinger)
			if greedy := len(b.collections) - 2; greedy != c.kept || first.ended() || modest.ended() {
				t.Errorf("the greedy pod has %d collections; its first has gone: %v; the modest pod's has gone: %v", greedy, first.ended(), modest.ended())
			}
		})
	}
}

func TestAWatcherOutlastsATokenThatExpiredInAnOutage(t *testing.T) {
	b, _ := withPods(t, "p")
	p, substitute := b.issue("p", "expired"), callerIn("p", "substitute").Token
	c := b.sync(p, things, 10, item("a", "x", 5))
	b.LinkChanged(transport.ErrOffline)
	b.LinkChanged(nil)
	code := http.StatusServiceUnavailable
	b.Link = scriptedLink{b.Link, func(transport.Request) transport.Response {
		return transport.Response{Code: code, Body: tokenResponse(substitute)}
	}}

	sink{c}.Failed(apierrors.NewUnauthorized(""))
	if b.renewSubscriptions(t.Context()) {
		t.Error("a renewal without a verdict is not tried again")
	}
	b.expectEvents(c, 10, "")
	code = http.StatusCreated
	if !b.renewSubscriptions(t.Context()) || c.renewal.substitute != substitute {
		t.Errorf("the subscription goes on with %+v", c.renewal)
	}
	b.expectEvents(c, 10, "")

	// The pod is deleted, so the substitute is refused too.
	sink{c}.Failed(apierrors.NewUnauthorized(""))
	b.renewSubscriptions(t.Context())
	_, _, _, err := c.Events(10)
	if _, _, known := b.Tokens.Identity(p.Token); known || !apierrors.IsUnauthorized(err) {
		t.Errorf("the watcher got %v, and the token is known: %v", err, known)
	}
}

// A pod may have two tokens without an audience, and the store keeps only the last.
func TestEveryRelayedTokenIsRenewableAfterARestart(t *testing.T) {
	b, _ := withPods(t, "p")
	first, second := b.issue("p", "first"), b.issue("p", "second")
	if b.Tokens.Renewable(first.Token) {
		t.Error("a token is renewable without an interruption")
	}
	b = b.restart()
	b.sweep(24 * time.Hour)
	b.LinkChanged(nil)
	if !b.Tokens.Renewable(first.Token) || !b.Tokens.Renewable(second.Token) {
		t.Error("a token is not renewable")
	}
	if b.sweep(tokens.RenewalWindow); b.Tokens.Renewable(second.Token) {
		t.Error("a token is renewable after the window")
	}
}
