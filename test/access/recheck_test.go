package access

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"net/http"
	"testing"

	"edgeproxy.io/edgeproxy/internal/wire/responsehash"
	"edgeproxy.io/edgeproxy/internal/wire/viewhash"
	"edgeproxy.io/edgeproxy/pkg/transport"
	"edgeproxy.io/edgeproxy/test/rig"
)

// stripNote gives every response with a ConfigMap of put a view hash.
const stripNote = "filters: [{type: strip, resources: [configmaps], fields: [/data/note]}]"

// The agent checks its access to a cached ConfigMap every 30 s, so this test takes that long.
func TestARecheckFetchesOnlyWhatHasChanged(t *testing.T) {
	s := newSite(t, stripNote, impersonation(), rig.ReadRule("", "configmaps"))
	mayGet := func(names ...string) string {
		right := rule("get", "", "configmaps")
		right.ResourceNames = names
		return s.grant(s.node(), right)
	}
	mayGet("large", "changed")
	role := mayGet("withdrawn")
	noise := make([]byte, 100_000)
	rig.Must(rand.Read(noise))(t)
	large := base64.StdEncoding.EncodeToString(noise)
	start := s.link.Down()
	for name, value := range map[string]string{"large": large, "changed": "before", "withdrawn": "private"} {
		s.put(name, value)
		s.expect(s.agent.Clients, s.core("configmaps/"+name), http.StatusOK, value)
	}
	fetched := s.link.Down()
	s.put("changed", "after")
	rig.Check(t, cluster.Unbind(t.Context(), role, rig.User(s.node())))

	rig.Eventually(t, func() error {
		if n := rig.Must(s.proxy.Metric(t.Context(), "edgeproxy_forwarded_requests_total", "verb", "get"))(t); n < 6 {
			return fmt.Errorf("%v gets, want three and their rechecks", n)
		}
		return nil
	})
	// From here on only the store can answer.
	s.gateway.fail(http.StatusServiceUnavailable, func(r *http.Request) bool { return !isWatch(r) && r.URL.Path != "/readyz" })
	s.await(s.agent.Clients, s.core("configmaps/changed"), http.StatusOK, "after")
	s.await(s.agent.Clients, s.core("configmaps/withdrawn"), http.StatusServiceUnavailable)
	s.expect(s.agent.Clients, s.core("configmaps/large"), http.StatusOK, large)
	rechecked := s.link.Down() - fetched
	t.Logf("MEASURED: %d bytes for the gets, and %d from then on", fetched-start, rechecked)
	if rechecked > 10_000 {
		t.Errorf("the rechecks took %d bytes", rechecked)
	}
}

func TestAListIsUnchangedWhileItsItemsAre(t *testing.T) {
	s := newSite(t, stripNote, impersonation(), rig.ReadRule("", "configmaps"))
	client := s.dial(rule("list", "", "configmaps"))
	s.put("a", "1")
	list := func(hash string, want int) transport.Response {
		t.Helper()
		response := rig.Must(client.Do(t.Context(), transport.Request{
			Method: http.MethodGet, URI: s.core("configmaps?fieldSelector=metadata.name!%3Db"), Header: http.Header{responsehash.Header: {hash}},
		}))(t)
		if response.Code != want || want == http.StatusNotModified && len(response.Body) > 0 {
			t.Fatalf("got %d, want %d: %s", response.Code, want, response.Body)
		}
		return response
	}
	first := list("", http.StatusOK)
	if first.Header.Get(viewhash.Header) == "" {
		t.Fatal("the list has no view hash")
	}
	hash := responsehash.Of(first.Header, first.Body, true)
	s.put("b", "raises the list's version")
	list(hash, http.StatusNotModified)
	list(responsehash.Of(nil, first.Body, true), http.StatusOK)
	s.put("a", "2")
	list(hash, http.StatusOK)
}
