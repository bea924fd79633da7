package store

import (
	"compress/gzip"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"edgeproxy.io/edgeproxy/internal/agent/disk"
	"edgeproxy.io/edgeproxy/internal/agent/responses"
	"edgeproxy.io/edgeproxy/internal/agent/tokens"
	"edgeproxy.io/edgeproxy/internal/agent/versions"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// testdata/format1.db.gz is a store as the first release wrote it. It must never
// change: every later release has to open it, whole.
func goldenStore(t testing.TB) string {
	packed, err := os.Open("testdata/format1.db.gz")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = packed.Close() }()
	var data []byte
	reader, err := gzip.NewReader(packed)
	if err == nil {
		data, err = io.ReadAll(reader)
	}
	path := filepath.Join(t.TempDir(), "store.db")
	if err == nil {
		err = os.WriteFile(path, data, 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	return path
}

func TestGoldenStoreOpensWhole(t *testing.T) {
	b := openBench(t, goldenStore(t))
	b.LinkChanged(transport.ErrOffline)
	b.expectCollections("pods spec.nodeName=n", "secrets metadata.name=s", "things ")

	c, err := b.Acquire(t.Context(), node, nodePods)
	check(t, err)
	b.expectList(c, 0, "21: p@21 q@12")
	if got := string(c.items[key("p")].Served()); got != `{"content":"another view","metadata":{"name":"p","uid":"p","resourceVersion":"21"}}` {
		t.Errorf("the pod is %s", got)
	}
	if c.Kind() != "Thing" || c.position.Version(transport.SourceOf(nodePods.Resource)) != 20 || c.items[key("p")].Tag != 12 {
		t.Errorf("the kind is %q, the position %v and the tag %d", c.Kind(), c.position, c.items[key("p")].Tag)
	}
	for local, want := range map[uint64]uint64{21: 10, 10: versions.Stale} {
		if got := b.ClusterVersion(nodePods.Resource.GroupResource(), key("p"), local); got != want {
			t.Errorf("version %d translates to %d, want %d", local, got, want)
		}
	}
	for caller, query := range map[Caller]transport.Query{node: named("secrets", "s"), pod: {Resource: things.Resource, LabelSelector: "a=b"}} {
		c, err = b.Acquire(t.Context(), caller, query)
		check(t, err)
		b.expectList(c, 0, "30: s@25")
	}

	if got, _ := b.CachedResponse(node.Owner, responses.Get{Path: "/apis", Accept: "application/json"}); string(got.Body) != "{\n}" ||
		got.Header.Get("Etag") != `"1"` || got.Header.Get("Content-Type") != "application/json" {
		t.Errorf("discovery is %+v", got)
	}
	if got, _ := b.CachedResponse(pod.Owner, responses.Get{Path: "/leases/l", Resource: core("leases"), Object: key("l")}); string(got.Body) != `{"kind":"Lease"}` {
		t.Errorf("the lease is %+v", got)
	}
	if got := b.Tokens.Issued(tokens.Request{Namespace: "ns", ServiceAccount: "sa", PodUID: "p", Audiences: []string{"a", "b"}}); string(got) != `{"status":{"token":"token"}}` {
		t.Errorf("the token is %s", got)
	}
	if owner, _, _ := b.Tokens.Identity("token"); owner != pod.Owner {
		t.Errorf("the token belongs to %q", owner)
	}
}

type nullDisk struct{}

func (nullDisk) Write(...disk.Op) {}

// FuzzLoad puts one record among the golden store's. Loading may discard it, but must not crash.
func FuzzLoad(f *testing.F) {
	log := slog.New(slog.DiscardHandler)
	file, golden, err := disk.Open(goldenStore(f), log)
	if err != nil || file.Close() != nil {
		f.Fatal(err)
	}
	for bucket, values := range golden {
		for key, value := range values {
			f.Add(bucket, key, value)
		}
	}
	f.Fuzz(func(t *testing.T, bucket, key string, value []byte) {
		contents := disk.Contents{bucket: {}}
		for other, value := range golden[bucket] {
			contents[bucket][other] = value
		}
		contents[bucket][key] = value
		s := New(Options{Disk: nullDisk{}, Log: log, Node: Caller{Owner: "\x00nobody"}}, contents)
		for _, c := range s.collections {
			items, _, err := c.List(0)
			check(t, err)
			for _, item := range items {
				if len(item.Served()) == 0 {
					t.Errorf("%s is empty", item.Key)
				}
			}
		}
	})
}
