package responsehash

import (
	"net/http"
	"testing"

	"edgeproxy.io/edgeproxy/internal/wire/viewhash"
)

func TestWhatCounts(t *testing.T) {
	const (
		body         = `{"metadata":{"resourceVersion":"1"},"items":[{"a":1}]}`
		laterVersion = `{"metadata":{"resourceVersion":"2"},"items":[{"a":1}]}`
		otherItems   = `{"metadata":{"resourceVersion":"1"},"items":[{"a":2}]}`
	)
	for name, c := range map[string]struct {
		header       http.Header
		body         string
		isList, same bool
	}{
		"a list's version":                    {nil, laterVersion, true, true},
		"a list's items":                      {nil, otherItems, true, false},
		"the version of an object with items": {nil, laterVersion, false, false},
		"a view hash":                         {http.Header{viewhash.Header: {"x"}}, body, true, false},
		"a warning, which is not cached":      {http.Header{"Warning": {"x"}}, body, false, true},
	} {
		if same := Of(c.header, []byte(c.body), c.isList) == Of(nil, []byte(body), c.isList); same != c.same {
			t.Errorf("%s differs: the hashes are equal: %t", name, same)
		}
	}
}

// Both ends must agree, whatever their releases.
func TestTheHashIsFixed(t *testing.T) {
	if got, want := Of(http.Header{viewhash.Header: {"v"}}, []byte("{}"), false), "ddhQNXj8HTnUDuy4CRt62A"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
