package access

import (
	"net/http"
	"strings"
	"testing"

	"edgeproxy.io/edgeproxy/test/rig"
)

func TestOnlySelectedBodiesAreListedAndOnlyOnce(t *testing.T) {
	s := newSite(t, "", rule("list", "", "configmaps"), rule("watch", "", "configmaps"))
	s.grant(s.node(), rig.ReadRule("", "configmaps"))
	s.put("used", "first")
	s.put("unused", "first")
	bodyLists := func() (named, others int) {
		count := func(selector string) int {
			return s.gateway.count(func(r *http.Request) bool {
				q, ofMetadata := r.URL.Query(), strings.Contains(r.Header.Get("Accept"), "PartialObjectMetadata")
				return to(http.MethodGet, "/configmaps")(r) && !isWatch(r) && !ofMetadata && q.Get("limit") != "1" && q.Get("fieldSelector") == selector
			})
		}
		return count("metadata.name=used"), count("") + count("metadata.name=unused")
	}

	used := s.core("configmaps?resourceVersion=0&fieldSelector=metadata.name%3Dused")
	s.expect(s.agent.Clients, used, http.StatusOK, `"value":"first"`)
	s.put("used", "second")
	s.await(s.agent.Clients, used, http.StatusOK, `"value":"second"`)
	s.gateway.breakWatches("configmaps")
	s.put("used", "third")
	s.await(s.agent.Clients, used, http.StatusOK, `"value":"third"`)
	if named, others := bodyLists(); named != 1 || others != 0 {
		t.Errorf("%d lists of the body that is used, and %d of others", named, others)
	}
}
