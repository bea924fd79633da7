package store

import (
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"testing"
	"time"

	"edgeproxy.io/edgeproxy/internal/agent/responses"
	"edgeproxy.io/edgeproxy/internal/agent/tokens"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// pastLinger is longer than a bench's linger.
const pastLinger = 11 * time.Minute

// callerIn is the pod with a UID, which has the service account "sa".
func callerIn(uid, signature string) Caller {
	claims := fmt.Sprintf(`{"sub":"system:serviceaccount:ns:sa","kubernetes.io":{"pod":{"name":%q,"uid":%[1]q},"serviceaccount":{"uid":"uid"}}}`, uid)
	return Caller{Owner: pod.Owner, Token: "head." + base64.RawURLEncoding.EncodeToString([]byte(claims)) + "." + signature}
}

func podItem(name, phase string, version uint64) transport.Item {
	return transport.Item{Key: key(name), Tag: version, JSON: fmt.Appendf(nil,
		`{"spec":{"serviceAccountName":"sa"},"status":{"phase":%q},"metadata":{"name":%q,"uid":%[2]q,"resourceVersion":"%d"}}`, phase, name, version)}
}

// withPods returns a bench on whose node some pods run, and the collection of those.
func withPods(t *testing.T, names ...string) (*bench, *Collection) {
	b := newBench(t)
	var pods []transport.Item
	for i, name := range names {
		pods = append(pods, podItem(name, "Running", uint64(2+i)))
	}
	return b, b.sync(node, nodePods, 10, pods...)
}

func tokenResponse(token string) []byte { return fmt.Appendf(nil, `{"status":{"token":%q}}`, token) }

// issue plays kubelet's request for a pod's token.
func (b *bench) issue(uid, signature string) Caller {
	caller := callerIn(uid, signature)
	b.Tokens.SetIssued(tokens.Request{Namespace: "ns", ServiceAccount: "sa", PodUID: uid}, tokenResponse(caller.Token))
	return caller
}

func getOf(resource, name string) responses.Get {
	return responses.Get{Path: "/api/v1/namespaces/ns/" + resource + "/" + name, Resource: core(resource), Object: key(name)}
}

func okWith(body string) transport.Response {
	return transport.Response{Code: http.StatusOK, Body: []byte(body)}
}

// readLive plays a get that the cluster answers.
func (b *bench) readLive(caller Caller, get responses.Get, response transport.Response) {
	read := b.BeginRead(caller, get)
	defer read.End()
	read.Cache(response)
}

// listOnce plays a list, whose reader leaves at once.
func (b *bench) listOnce(caller Caller, q transport.Query, items ...transport.Item) *Collection {
	b.t.Helper()
	b.sync(caller, q, 10, items...)
	c, err := b.Acquire(b.t.Context(), caller, q)
	check(b.t, err)
	c.Release()
	return c
}

// expectCached takes the body of a 200, or "404", or "nothing".
func (b *bench) expectCached(caller Caller, get responses.Get, want string) {
	b.t.Helper()
	response, have := b.CachedResponse(caller.Owner, get)
	got := string(response.Body)
	if !have {
		got = "nothing"
	} else if response.Code != http.StatusOK {
		got = fmt.Sprint(response.Code)
	}
	if got != want {
		b.t.Errorf("for %s the cache has %.40q, want %.40q", get.Path, got, want)
	}
}

// scriptedLink answers requests by a function.
type scriptedLink struct {
	Link
	answer func(transport.Request) transport.Response
}

func (l scriptedLink) Do(_ context.Context, r transport.Request) (transport.Response, error) {
	return l.answer(r), nil
}

// pass lets time go by in one sweep, answers its rechecks alike, and returns their tokens.
func (b *bench) pass(elapsed time.Duration, response transport.Response) (used []string) {
	link := b.Link
	defer func() { b.Link = link }()
	b.Link = scriptedLink{link, func(r transport.Request) transport.Response {
		used = append(used, r.Token)
		return response
	}}
	for key, token := range b.sweep(elapsed) {
		b.recheck(b.t.Context(), key, token)
	}
	return used
}

// reconnect restarts the store, and gives it a link.
func (b *bench) reconnect() *bench {
	next := b.restart()
	next.LinkChanged(nil)
	return next
}
