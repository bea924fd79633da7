package store

import (
	"bytes"
	"errors"
	"net/http"
	"os"
	"slices"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"edgeproxy.io/edgeproxy/internal/agent/responses"
	"edgeproxy.io/edgeproxy/internal/agent/tokens"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

func (b *bench) expectCollections(want ...string) {
	b.t.Helper()
	var got []string
	for key := range b.collections {
		got = append(got, key.Query.Resource.Resource+" "+key.Query.FieldSelector)
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		b.t.Errorf("the collections are %q, want %q", got, want)
	}
}

func TestOnlyWhatPodsNeedOutlivesItsReader(t *testing.T) {
	b := newBench(t)
	pods := b.sync(node, nodePods, 10, item("p", "used", 5))
	b.sync(node, named("secrets", "used"), 10, item("used", "hunter2", 5))
	b.sync(node, named("secrets", "unused"), 10, item("unused", "x", 5))
	b.sync(node, things, 10)
	read, err := b.Acquire(t.Context(), node, things)
	check(t, err)
	token := tokens.Request{Namespace: "ns", ServiceAccount: "sa", PodUID: "p"}
	b.Tokens.SetIssued(token, []byte(`{"status":{"token":"hunter2"}}`))
	b.Tokens.SetIdentity("hunter2", pod.Owner)

	b.LinkChanged(transport.ErrOffline)
	b.sweep(30 * 24 * time.Hour)
	b.LinkChanged(nil)
	b.sweep(5 * time.Minute)
	b.expectCollections("pods spec.nodeName=n", "secrets metadata.name=unused", "secrets metadata.name=used", "things ")

	b.sweep(24 * time.Hour)
	b.expectCollections("pods spec.nodeName=n", "secrets metadata.name=used", "things ")
	if _, _, known := b.Tokens.Identity("hunter2"); b.Tokens.Issued(token) == nil || !known {
		t.Error("a running pod lost its token")
	}

	read.Release()
	change(pods, deletion("p"))
	b.sweep(time.Hour)
	b.expectCollections("pods spec.nodeName=n")
	check(t, b.file.Close())
	if data, err := os.ReadFile(b.path); err != nil || bytes.Contains(data, []byte("hunter2")) {
		t.Errorf("the Secret or the token is still in the file (%v)", err)
	}
}

func TestRefusals(t *testing.T) {
	b := newBench(t)
	c := b.sync(pod, things, 10, item("a", "x", 5))
	sink{c}.Failed(apierrors.NewServiceUnavailable("the API server is down"))
	b.expectList(c, 0, "10: a@5")

	// An expired token keeps the copy for the next one, but does not read it.
	b.Tokens.SetIdentity(pod.Token, pod.Owner)
	sink{c}.Failed(apierrors.NewUnauthorized(""))
	if _, _, known := b.Tokens.Identity(pod.Token); known {
		t.Error("a refused token is still known")
	}
	if _, _, _, err := c.Events(10); !apierrors.IsUnauthorized(err) {
		t.Errorf("a watcher got %v", err)
	}
	b.expectList(b.sync(Caller{pod.Owner, "newer"}, things, 10), 0, "10: a@5")

	sink{c}.Failed(apierrors.NewForbidden(things.Resource.GroupResource(), "", errors.New("revoked")))
	if _, _, _, err := c.Events(10); !apierrors.IsForbidden(err) {
		t.Errorf("a watcher got %v, and must not see deletions", err)
	}
	b = b.restart()
	if _, objects := b.Size(); objects > 0 {
		t.Errorf("%d objects are left", objects)
	}

	// Access returns, with an etcd that was restored meanwhile.
	if got := b.collections[collectionKey{pod.Owner, things}].position; len(got) != 1 || got[0].Version != 10 {
		t.Errorf("the position to offer is %v", got)
	}
	b.expectList(b.sync(pod, things, 4, item("a", "older", 3)), 0, "11: a@11")
}

func TestUnknownResourceLeavesNothing(t *testing.T) {
	b := newBench(t)
	sink{b.newCollection(collectionKey{pod.Owner, things})}.Failed(apierrors.NewNotFound(things.Resource.GroupResource(), ""))
	if b.sweep(0); len(b.collections)+b.versions.Len() > 0 {
		t.Errorf("%v and %v are left", b.collections, b.versions)
	}
}

func TestCachedResponsesAreCheckedAgain(t *testing.T) {
	b := newBench(t)
	read := responses.Get{Path: "/secret", Resource: core("secrets"), Object: key("s")}
	b.readLive(pod, read, transport.Response{Code: http.StatusOK, Body: []byte("{}")})
	b.readLive(pod, read, transport.Response{Code: http.StatusServiceUnavailable})
	if due := b.sweep(responses.RecheckConfidential); due[responses.Key{Owner: pod.Owner, Get: read}] != pod.Token {
		t.Errorf("due are %v", due)
	}
	if _, ok := b.CachedResponse(node.Owner, read); ok {
		t.Error("another owner got the read")
	}
	if _, ok := b.CachedResponse(pod.Owner, read); !ok {
		t.Error("an outage removed the read")
	}
	b.readLive(pod, read, transport.Response{Code: http.StatusForbidden})
	if _, ok := b.restart().CachedResponse(pod.Owner, read); ok {
		t.Error("a forbidden read was kept")
	}
}
