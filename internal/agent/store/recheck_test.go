package store

import (
	"net/http"
	"testing"

	"edgeproxy.io/edgeproxy/internal/agent/responses"
	"edgeproxy.io/edgeproxy/internal/wire/responsehash"
	"edgeproxy.io/edgeproxy/internal/wire/viewhash"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

func TestARecheckNamesWhatIsCached(t *testing.T) {
	viewed := func(body, view string) transport.Response {
		return transport.Response{Code: http.StatusOK, Header: http.Header{viewhash.Header: {view}}, Body: []byte(body)}
	}
	b, get := newBench(t), getOf("configmaps", "a")
	b.readLive(node, get, viewed("first", "x"))
	link := b.Link
	defer func() { b.Link = link }()

	for _, step := range []struct {
		name          string
		cluster       transport.Response
		ignoresHeader bool
		bodies        int
	}{
		{"unchanged", viewed("first", "x"), false, 0},
		{"another view hash", viewed("first", "y"), false, 1},
		{"another body", viewed("second", "y"), false, 1},
		{"an earlier proxy", viewed("third", "y"), true, 2},
	} {
		bodies := 0
		b.Link = scriptedLink{link, func(r transport.Request) transport.Response {
			if !step.ignoresHeader && r.Header.Get(responsehash.Header) == responsehash.Of(step.cluster.Header, step.cluster.Body, false) {
				return transport.Response{Code: http.StatusNotModified}
			}
			bodies++
			return step.cluster
		}}
		for range 2 {
			due := b.sweep(responses.RecheckConfidential)
			if len(due) != 1 {
				t.Fatalf("%s: %d rechecks are due", step.name, len(due))
			}
			for key, token := range due {
				b.recheck(t.Context(), key, token)
			}
			b.expectCached(node, get, string(step.cluster.Body))
		}
		if bodies != step.bodies {
			t.Errorf("%s: two rechecks fetched %d bodies, want %d", step.name, bodies, step.bodies)
		}
	}
}
