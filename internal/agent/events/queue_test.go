package events

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/internal/agent/disk"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// bench is a running queue, with a cluster and a disk that it plays itself. It
// starts without a link. Its clock is that of synctest.
type bench struct {
	*Queue
	t        *testing.T
	registry *prometheus.Registry

	mu       sync.Mutex
	online   bool
	lose     bool           // the cluster acts, but its answer is lost
	codes    map[string]int // by name, in place of the true answer
	cluster  map[string][]byte
	requests []string
	ops      []disk.Op
	saves    int
}

type benchLink struct{ *bench }

func (b benchLink) Do(_ context.Context, request transport.Request) (transport.Response, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.online {
		return transport.Response{}, transport.ErrOffline
	}
	name := gjson.GetBytes(request.Body, "metadata.name").String()
	if request.Method == http.MethodPatch {
		name = path.Base(request.URI)
	}
	b.requests = append(b.requests, request.Method+" "+name)
	switch old := b.cluster[name]; {
	case b.codes[name] != 0:
		return transport.Response{Code: b.codes[name]}, nil
	case request.Method == http.MethodPost && old != nil:
		return transport.Response{Code: http.StatusConflict, Body: []byte(`{"reason":"AlreadyExists"}`)}, nil
	case request.Method == http.MethodPost:
		b.cluster[name] = request.Body
	case old == nil:
		return transport.Response{Code: http.StatusNotFound}, nil
	default:
		b.cluster[name], _ = jsonpatch.MergePatch(old, request.Body)
	}
	if b.lose {
		return transport.Response{}, transport.ErrUnknownOutcome
	}
	return transport.Response{Code: http.StatusOK, Body: b.cluster[name]}, nil
}

func (b *bench) Write(ops ...disk.Op) {
	b.set(func() { b.ops, b.saves = append(b.ops, ops...), b.saves+1 })
}

func (b *bench) set(change func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change()
}

// sent returns the requests so far.
func (b *bench) sent() (requests []string) {
	b.set(func() { requests = slices.Clone(b.requests) })
	return requests
}

func onBench(t *testing.T, records map[string][]byte, test func(*bench)) {
	synctest.Test(t, func(t *testing.T) {
		b := &bench{t: t, registry: prometheus.NewRegistry(), cluster: map[string][]byte{}, codes: map[string]int{}}
		b.Queue = New(Options{Link: benchLink{b}, Disk: b, Metrics: b.registry, Log: slog.New(slog.DiscardHandler)}, records)
		go b.Run(t.Context())
		test(b)
	})
}

func (b *bench) link(err error) {
	b.set(func() { b.online = err == nil })
	b.LinkChanged(err)
}

func (b *bench) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (b *bench) write(method, name, mediaType, body string) int {
	response, _ := b.Do(b.t.Context(), Write{
		Event: types.NamespacedName{Namespace: "ns", Name: name},
		Request: transport.Request{
			Method: method, URI: path.Join("/api/v1/namespaces/ns/events", name), Header: http.Header{"Content-Type": {mediaType}}, Body: []byte(body),
		},
	})
	synctest.Wait()
	return response.Code
}

func (b *bench) create(name, kind, message string) {
	b.write(http.MethodPost, "", runtime.ContentTypeJSON,
		fmt.Sprintf(`{"metadata":{"namespace":"ns","name":%q},"type":%q,"message":%q,"count":1}`, name, kind, message))
}

func (b *bench) repeat(name string, count int) int {
	return b.write(http.MethodPatch, name, string(types.StrategicMergePatchType), fmt.Sprintf(`{"count":%d}`, count))
}

func (b *bench) expect(what string, got, want any) {
	b.t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		b.t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// expectCluster takes each Event as NAME=COUNT.
func (b *bench) expectCluster(want ...string) {
	b.t.Helper()
	var got []string
	for name, event := range b.cluster {
		got = append(got, name+"="+gjson.GetBytes(event, "count").Raw)
	}
	slices.Sort(got)
	b.expect("the cluster's Events", got, want)
}

func (b *bench) expectDropped(reason string, want int) {
	b.t.Helper()
	families, err := b.registry.Gather()
	b.expect("gathering the metrics", err, nil)
	dropped := map[string]float64{}
	for _, metric := range families[0].GetMetric() { // they are sorted by name
		dropped[metric.GetLabel()[0].GetValue()] = metric.GetCounter().GetValue()
	}
	b.expect("dropped as "+reason, dropped[reason], want)
}

// records returns what a real disk would hold.
func (b *bench) records() map[string][]byte {
	b.t.Helper()
	file := filepath.Join(b.t.TempDir(), "store.db")
	var contents disk.Contents
	for _, ops := range [][]disk.Op{b.ops, nil} {
		store, loaded, err := disk.Open(file, b.Log)
		if err != nil {
			b.t.Fatal(err)
		}
		store.Write(ops...)
		b.expect("closing the store", store.Close(), nil)
		contents = loaded
	}
	return contents[Bucket]
}

func TestEventsWaitForAStableLinkAndGoOneByOne(t *testing.T) {
	onBench(t, nil, func(b *bench) {
		for _, name := range []string{"c", "a", "b"} {
			b.create(name, "Normal", "")
		}
		b.link(nil)
		b.pass(headStart - time.Second)
		b.link(transport.ErrOffline)
		b.link(nil)
		b.pass(headStart - time.Second)
		b.expect("requests during the head start", b.sent(), "[]")
		b.pass(time.Second)
		b.expect("requests just after it", b.sent(), "[POST c]")
		b.pass(2 * sendPause)
		b.expect("requests", b.sent(), "[POST c POST a POST b]")
		b.expect("records on disk", len(b.records()), 0)
	})
}

func TestRepeatsAreNeitherLostNorDoubled(t *testing.T) {
	onBench(t, nil, func(b *bench) {
		b.link(nil)
		b.create("kept", "Normal", "")
		b.create("expired", "Normal", "")
		b.set(func() { b.cluster["foreign"], b.lose = []byte(`{"count":1}`), true })
		b.create("arrived", "Normal", "")
		b.create("arrived-once", "Normal", "")
		b.link(transport.ErrOffline)
		b.create("new", "Normal", "")
		for _, name := range []string{"kept", "expired", "foreign", "arrived", "new", "nowhere"} {
			b.repeat(name, 2)
			b.repeat(name, 3)
		}
		b.create("new", "Normal", "")
		b.expect("queued", b.Len(), 7)

		b.set(func() { delete(b.cluster, "expired"); b.lose = false })
		b.link(nil)
		b.pass(time.Minute)
		b.expectCluster("arrived-once=1", "arrived=3", "expired=3", "foreign=3", "kept=3", "new=3")
		b.expectDropped(reasonRefused, 1)
		b.expect("queued", b.Len(), 0)
	})
}

func TestALivePatchIsNotUndoneByTheQueue(t *testing.T) {
	onBench(t, nil, func(b *bench) {
		b.create("a", "Normal", "")
		b.repeat("a", 2)
		b.link(nil)
		b.expect("the answer", b.repeat("a", 3), http.StatusOK)
		b.expect("records on disk", len(b.records()), 0)
		b.pass(time.Minute)
		b.expectCluster("a=3")
	})
}

func TestAFullQueueKeepsWarningsAndTheLatest(t *testing.T) {
	onBench(t, nil, func(b *bench) {
		b.create("warning", "Warning", "")
		b.create("repeated", "Normal", "")
		for i := range maxEvents - 2 {
			b.create(fmt.Sprint(i), "Normal", "")
		}
		b.repeat("repeated", 2)
		b.create("last", "Normal", "")
		b.expect("queued", b.Len(), maxEvents)
		b.expectDropped(reasonFull, 1)
		b.link(nil)
		b.pass(time.Hour)
		for name, want := range map[string]bool{"warning": true, "repeated": true, "0": false, "1": true, "last": true} {
			b.expect("the cluster has "+name, b.cluster[name] != nil, want)
		}
	})
}

func TestTheQueueIsBoundedInBytes(t *testing.T) {
	onBench(t, nil, func(b *bench) {
		const size = 30 << 10
		for i := range 50 {
			b.create(fmt.Sprint(i), "Warning", strings.Repeat("x", size))
		}
		b.expect("records on disk", len(b.records()), maxBytes/size-1)
		b.expectDropped(reasonFull, 50-b.Len())
	})
}

func TestFailuresHoldNoOtherEventUp(t *testing.T) {
	onBench(t, nil, func(b *bench) {
		b.set(func() { b.codes = map[string]int{"forbidden": 403, "broken": 500, "unreachable": 503, "busy": 429} })
		for _, name := range []string{"forbidden", "broken", "unreachable", "busy", "good"} {
			b.create(name, "Normal", "")
		}
		b.link(nil)
		b.pass(time.Minute)
		b.expectCluster("good=1")
		b.pass(time.Hour)
		sent := strings.Join(b.sent(), ",")
		b.expect("attempts for a refused Event", strings.Count(sent, "forbidden"), 1)
		b.expect("attempts for a failing Event", strings.Count(sent, "broken"), maxServerErrors)
		b.expectDropped(reasonRefused, 2)

		b.set(func() { clear(b.codes) })
		b.pass(2 * maxRetry)
		b.expectCluster("busy=1", "good=1", "unreachable=1")
	})
}

func TestBadWritesChangeNothing(t *testing.T) {
	onBench(t, nil, func(b *bench) {
		b.create("a", "Normal", "")
		large := fmt.Sprintf(`{"message":%q}`, strings.Repeat("x", maxEventBytes))
		creates := []string{"", "{", "[]", "null", `{"kind":"Pod","metadata":{"name":"b"}}`, large}
		patches := []string{"", "{", "[]", "null", `{"count":"many"}`, `{"metadata":{"name":"b"}}`, large}
		for _, body := range creates {
			b.write(http.MethodPost, "", runtime.ContentTypeJSON, body)
			b.write(http.MethodPost, "", runtime.ContentTypeProtobuf, body)
		}
		for _, body := range patches {
			b.write(http.MethodPatch, "a", string(types.MergePatchType), body)
		}
		b.write(http.MethodPatch, "a", string(types.ApplyYAMLPatchType), `{"count":2}`)
		b.expectDropped(reasonInvalid, 2*len(creates)+len(patches)+1)
		b.link(nil)
		b.pass(time.Minute)
		b.expectCluster("a=1")
	})
}

func TestAnUnnamedEventIsQueuedOnlyIfItWasNeverSent(t *testing.T) {
	onBench(t, nil, func(b *bench) {
		const body = `{"metadata":{"generateName":"a-"}}`
		b.write(http.MethodPost, "", runtime.ContentTypeJSON, body)
		b.set(func() { b.online, b.lose = true, true })
		b.write(http.MethodPost, "", runtime.ContentTypeJSON, body)
		b.expect("queued", b.Len(), 1)
		b.expectDropped(reasonInvalid, 1)
	})
}

func TestTheQueueSurvivesARestart(t *testing.T) {
	var records map[string][]byte
	onBench(t, nil, func(b *bench) {
		b.create("b", "Normal", "")
		b.create("a", "Normal", "")
		b.repeat("a", 2)
		records = b.records()
	})
	records["ns/damaged"] = []byte("{")
	onBench(t, records, func(b *bench) {
		b.create("c", "Normal", "")
		b.link(nil)
		b.pass(time.Minute)
		b.expect("requests", b.sent(), "[POST b PATCH a POST a POST c]")
		b.expectCluster("a=2", "b=1", "c=1")
	})
}

func TestALongOutageSparesTheDisk(t *testing.T) {
	onBench(t, nil, func(b *bench) {
		const seconds = 7200
		b.create("a", "Warning", "")
		for i := range seconds {
			b.repeat("a", i+1)
			b.pass(time.Second)
		}
		if limit := saveBurst + 2*seconds/60; b.saves > limit {
			t.Errorf("%d writes to disk, want at most %d", b.saves, limit)
		}
		b.pass(saveEvery)
		b.expect("the count on disk", gjson.GetBytes(b.records()["ns/a"], "event.count"), seconds)
		before := b.saves
		b.pass(time.Hour)
		b.expect("writes of an idle queue", b.saves-before, 0)
	})
}
