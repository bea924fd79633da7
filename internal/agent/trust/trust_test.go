package trust

import (
	"bytes"
	"crypto/x509"
	"encoding/base64"
	"log/slog"
	"strings"
	"testing"

	"edgeproxy.io/edgeproxy/internal/agent/localca"
)

func newPEM(t *testing.T) string {
	t.Helper()
	ca, err := localca.Open(t.TempDir(), slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	return string(ca.PEM())
}

func encode(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func TestAddAndRemove(t *testing.T) {
	own, cluster, other := newPEM(t), newPEM(t), newPEM(t)
	ca := New([]byte(own))
	isClusters := func(c *x509.Certificate) bool { return c.Equal(Authorities([]byte(cluster))[0]) }
	const key = "-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n"
	inYAML := func(bundle string) string {
		return "- cluster:\n    certificate-authority-data: " + encode(bundle) + "\n"
	}
	inJSON := func(bundle string) string { return `{"certificate-authority-data":"` + encode(bundle) + `"}` }

	for name, c := range map[string]struct{ value, want string }{
		"the cluster's CA":      {cluster, cluster + own},
		"a bundle":              {other + cluster + other, other + cluster + other + own},
		"comments":              {"# ours\n" + cluster + "# end\n", "# ours\n" + cluster + "# end\n" + own},
		"a kubeconfig":          {inYAML(other) + inYAML(cluster), inYAML(other) + inYAML(cluster+own)},
		"a kubeconfig in JSON":  {inJSON(cluster), inJSON(cluster + own)},
		"another CA":            {other, other},
		"the agent's CA alone":  {own, own},
		"a key pair":            {cluster + key, cluster + key},
		"a script that has one": {"cat <<END\n" + cluster + "END\n", "cat <<END\n" + cluster + "END\n"},
		"nothing":               {"", ""},
	} {
		added := ca.AddBeside([]byte(c.value), isClusters)
		if string(added) != c.want {
			t.Errorf("%s became %q, want %q", name, added, c.want)
		}
		if again := ca.AddBeside(added, isClusters); !bytes.Equal(again, added) {
			t.Errorf("%s got the CA twice", name)
		}
		if removed := ca.Remove(added); string(removed) != c.value {
			t.Errorf("%s came back as %q", name, removed)
		}
	}
}

func TestMayBeIn(t *testing.T) {
	own, other := newPEM(t), newPEM(t)
	ca := New([]byte(own))
	for shift := range 9 {
		for pem, want := range map[string]bool{own: true, other: false} {
			bundle := strings.Repeat("#", shift/3) + pem
			for _, body := range []string{bundle, encode(bundle), encode(strings.Repeat(" ", shift%3) + encode(bundle))} {
				if ca.MayBeIn([]byte(body)) != want {
					t.Errorf("got %t for %q", !want, body)
				}
			}
		}
	}
}
