package sites

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"edgeproxy.io/edgeproxy/internal/wire/roster"
	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/topology"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// test/sitemodel and test/e2e have rosters and notices.

func newNode(nodeLabels labels.Set) *unstructured.Unstructured {
	node := &unstructured.Unstructured{}
	node.SetName("a")
	node.SetLabels(nodeLabels)
	return node
}

func TestGroupsAreTheTopologyFilters(t *testing.T) {
	step := func(options string, selector labels.Set) filter.Step {
		f, err := topology.Type().Build(func(into any) error { return json.Unmarshal([]byte(options), into) })
		if err != nil {
			t.Fatal(err)
		}
		return filter.Step{Filter: f, NodeSelector: selector.AsSelector()}
	}
	const standard, pool = "apps.kubeedge.io/belonging-to", "apps.openyurt.io/nodepool"
	twoRules := []filter.Step{step(`{"groupLabel":"shop"}`, labels.Set{"kind": "till"}), step(`{"groupLabel":"zone"}`, nil)}
	for _, c := range []struct {
		labels labels.Set
		steps  []filter.Step
		want   group
	}{
		{labels.Set{standard: "leeds", pool: "north"}, nil, group{Key: standard, Value: "leeds"}},
		{labels.Set{pool: "north"}, nil, group{Key: pool, Value: "north"}},
		{nil, nil, group{Key: standard, Absent: true}},
		{nil, []filter.Step{step(`{"ungrouped":"own-node"}`, nil)}, group{}},
		{labels.Set{"shop": "1", "zone": "2", "kind": "till"}, twoRules, group{Key: "shop", Value: "1"}},
		{labels.Set{"shop": "1", "zone": "2"}, twoRules, group{Key: "zone", Value: "2"}},
	} {
		node, err := cache.NewObject(newNode(c.labels))
		if got := groupOf(node, c.steps); err != nil || got != c.want {
			t.Errorf("the labels %v give the group %v, %v; want %v", c.labels, got, err, c.want)
		}
	}
}

// replica has the Node "a", with a link and an annotation that is no announcement.
type replica struct {
	*Directory
	t       *testing.T
	patches atomic.Int32
}

func (r *replica) Context() context.Context { return r.t.Context() }
func (*replica) SetSettings([]byte)         {}

func newReplica(t *testing.T) *replica {
	r, objects, node, roots := &replica{t: t}, cache.New(nil, cache.Options{}), newNode(nil), x509.NewCertPool()
	node.SetAnnotations(map[string]string{roster.Annotation: "{"})
	if err := objects.Acquire(filter.Nodes()).Put(node); err != nil {
		t.Fatal(err)
	}
	r.Directory = New(Options{
		Cache: objects, Steps: func() []filter.Step { return nil }, Roots: func() *x509.CertPool { return roots },
		Denied: func(string) bool { return false }, Session: func(string) Session { return r }, CutOff: func() error { return nil },
		Annotate: func(context.Context, string, *string) error { r.patches.Add(1); return nil }, Log: slog.New(slog.DiscardHandler),
	})
	return r
}

func post(body string) transport.Request {
	return transport.Request{Method: http.MethodPost, URI: roster.Path, Body: []byte(body)}
}

func TestBadRequestsStoreNothing(t *testing.T) {
	r, fromPod := newReplica(t), post(`{"withdraw":true}`)
	fromPod.Token = "a pod's"
	for _, c := range []struct {
		request transport.Request
		code    int
		text    string
	}{
		{fromPod, http.StatusForbidden, "for the agent itself"},
		{transport.Request{Method: http.MethodGet}, http.StatusForbidden, "for the agent itself"},
		{post(`{"withdraw":`), http.StatusBadRequest, "JSON"},
		{post(`{"digest":"` + strings.Repeat("x", roster.MaxAnnouncement) + `"}`), http.StatusRequestEntityTooLarge, "limit"},
		{post(`{"announcement":{"address":"192.0.2.1:1"}}`), http.StatusOK, "not valid"},
	} {
		if got := r.Answer(t.Context(), "a", c.request); got.Code != c.code || !strings.Contains(string(got.Body), c.text) {
			t.Errorf("%.50s got %d %s, want %d with %q", c.request.Body, got.Code, got.Body, c.code, c.text)
		}
	}
	if n := r.patches.Load(); n > 0 {
		t.Errorf("the Node was patched %d times", n)
	}
}

func TestAMemberWhoseAgentDoesNotAskIsWithdrawn(t *testing.T) {
	for asks, want := range map[bool]int32{false: 1, true: 0} {
		synctest.Test(t, func(t *testing.T) {
			r := newReplica(t)
			r.Connected("a")
			if asks {
				r.Answer(t.Context(), "a", post("{}"))
			}
			time.Sleep(time.Hour)
			if got := r.patches.Load(); got != want {
				t.Errorf("asks=%t: the Node was patched %d times, want %d", asks, got, want)
			}
		})
	}
}
