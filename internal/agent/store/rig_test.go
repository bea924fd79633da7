package store

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/internal/agent/disk"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

var (
	node = Caller{Owner: "system:node:n"}
	pod  = Caller{Owner: "token system:serviceaccount:ns:sa uid", Token: "token"}

	things   = transport.Query{Resource: core("things")}
	nodePods = transport.Query{Resource: core("pods"), FieldSelector: "spec.nodeName=n"}
)

func core(resource string) schema.GroupVersionResource {
	return schema.GroupVersionResource{Version: "v1", Resource: resource}
}

func named(resource, name string) transport.Query {
	return transport.Query{Resource: core(resource), Namespace: "ns", FieldSelector: "metadata.name=" + name}
}

func key(name string) types.NamespacedName { return types.NamespacedName{Namespace: "ns", Name: name} }

// item has the UID of its name, unless that is followed by "#" and more.
func item(uid, content string, version uint64) transport.Item {
	name, _, _ := strings.Cut(uid, "#")
	return transport.Item{
		Key: key(name), Tag: uint64(len(content)),
		JSON: fmt.Appendf(nil, `{"content":%q,"metadata":{"name":%q,"uid":%q,"resourceVersion":"%d"}}`, content, name, uid, version),
	}
}

func deletion(name string) transport.Item { return transport.Item{Key: key(name)} }

// bench is a store on a real disk whose link never connects. A test plays the
// proxy by calling the sinks.
type bench struct {
	*Store
	t    *testing.T
	path string
	file *disk.Store
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newBench(t *testing.T) *bench { return openBench(t, filepath.Join(t.TempDir(), "store.db")) }

func openBench(t *testing.T, path string) *bench {
	t.Helper()
	log := slog.New(slog.DiscardHandler)
	file, contents, err := disk.Open(path, log)
	check(t, err)
	t.Cleanup(func() { _ = file.Close() })
	link, err := transport.NewClient(transport.ClientOptions{Servers: []string{"wss://proxy"}, TLS: func() (*tls.Config, error) { return nil, context.Canceled }})
	check(t, err)
	s := New(Options{Node: node, Link: link, Disk: file, Linger: 10 * time.Minute, Log: log}, contents)
	s.LinkChanged(nil)
	return &bench{s, t, path, file}
}

// restart starts the store again, without a link.
func (b *bench) restart() *bench {
	check(b.t, b.file.Close())
	next := openBench(b.t, b.path)
	next.LinkChanged(transport.ErrOffline)
	return next
}

// sync gives a collection its first objects, at a position.
func (b *bench) sync(caller Caller, q transport.Query, position uint64, items ...transport.Item) *Collection {
	b.mu.Lock()
	c := b.collections[collectionKey{caller.Owner, q}]
	if c == nil {
		c = b.newCollection(collectionKey{caller.Owner, q})
	}
	c.subscribe(caller.Token)
	b.mu.Unlock()
	sink{c}.Update(transport.Update{Items: items, Synced: true, Kind: "Thing", Position: transport.Position{{Source: transport.SourceOf(q.Resource), Version: position}}})
	return c
}

func change(c *Collection, items ...transport.Item) { sink{c}.Update(transport.Update{Items: items}) }

func describe(items []*Item) string {
	var words []string
	for _, i := range items {
		words = append(words, fmt.Sprintf("%s@%d", i.Key.Name, clusterVersion(i.Served())))
	}
	return strings.Join(words, " ")
}

func (b *bench) expectList(c *Collection, at uint64, want string) {
	b.t.Helper()
	items, version, err := c.List(at)
	if got := fmt.Sprintf("%d: %s", version, describe(items)); err != nil || got != want {
		b.t.Errorf("the list is %q, %v; want %q", got, err, want)
	}
}

// watchFrom starts a watch with a proxy of an earlier release, which cannot be asked.
func (b *bench) watchFrom(c *Collection, version uint64) (err error) {
	if _, own := c.Resume(version); !own {
		_, _, err = c.Join(b.t.Context(), nil, version)
	}
	return err
}

func (b *bench) expectEvents(c *Collection, after uint64, want string) {
	b.t.Helper()
	events, _, _, err := c.Events(after)
	var got []string
	for _, e := range events {
		got = append(got, string(e.Type)+" "+describe([]*Item{e.Item}))
	}
	if err != nil || strings.Join(got, ", ") != want {
		b.t.Errorf("the events are %q, %v; want %q", got, err, want)
	}
}
