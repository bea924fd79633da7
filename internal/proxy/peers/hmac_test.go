package peers

import (
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	wire "edgeproxy.io/edgeproxy/internal/wire/adminapi"
)

// test/compat runs both directions against the release itself.

func keyOf(t *testing.T, seed string) hmacKey {
	key, err := group(t, seed).hmacKey()
	if err != nil {
		t.Fatal(err)
	}
	return key
}

func TestWhichSignaturesAreAnswered(t *testing.T) {
	const uri = "/nodes?node=n"
	key, now, address := keyOf(t, "k"), time.Now(), replica(t, "k", "b")
	for name, tt := range map[string]struct{ authorization, refusal string }{
		"a peer":                        {key.signRequest(uri, now), ""},
		"another key":                   {keyOf(t, "j").signRequest(uri, now), "the same tls.keyFile"},
		"an old signature":              {key.signRequest(uri, now.Add(-time.Minute)), "expired"},
		"a signature from the future":   {key.signRequest(uri, now.Add(time.Hour)), "expired"},
		"a signature for another query": {key.signRequest(uri+"2", now), "wrong"},
		"a fallback without its mark":   {key.signRequest(uri+"&"+fallbackParameter, now), "wrong"},
		"a token":                       {"Bearer lister", "for the proxy's replicas"},
		"nothing":                       {"", "for the proxy's replicas"},
	} {
		target := &url.URL{Scheme: "http", Host: address, Path: "/nodes", RawQuery: "node=n"}
		body, header, err := wire.Get(t.Context(), group(t, "k").client, target, tt.authorization, time.Minute)
		switch {
		case tt.refusal != "":
			if err == nil || !strings.Contains(err.Error(), tt.refusal) {
				t.Errorf("%s: got %v, want %q", name, err, tt.refusal)
			}
		case err != nil || header.Get(signatureHeader) != key.mac("answer", tt.authorization, body):
			t.Errorf("%s: got %v and the header %v", name, err, header)
		}
	}
}

func TestAReplicaWithoutTLSIsAsked(t *testing.T) {
	key := keyOf(t, "k")
	address := servePlain(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body := []byte(`"` + r.URL.Query().Get("node") + `"`)
		w.Header().Set(signatureHeader, key.mac("answer", r.Header.Get("Authorization"), body))
		_, _ = w.Write(body)
	}))
	var got string
	if err := group(t, "k").Get(t.Context(), address, "/", url.Values{"node": {"n"}}, time.Minute, &got); err != nil || got != "n" {
		t.Errorf("got %q, %v", got, err)
	}
}
