package e2e

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/util/keyutil"

	"edgeproxy.io/edgeproxy/internal/agent/disk"
	"edgeproxy.io/edgeproxy/internal/agent/tokens"
	"edgeproxy.io/edgeproxy/test/rig"
)

// expired returns a token as the cluster would have signed it an hour ago, for ten minutes.
func (s *site) expired(token string) string {
	s.Helper()
	const flag = "--service-account-signing-key-file="
	args := cluster.APIServer.Args
	keyFile := args[slices.IndexFunc(args, func(arg string) bool { return strings.HasPrefix(arg, flag) })][len(flag):]
	key := rig.Must(keyutil.PrivateKeyFromFile(keyFile))(s).(*ecdsa.PrivateKey)

	parts, encoding := strings.Split(token, "."), base64.RawURLEncoding
	var claims map[string]any
	rig.Check(s, json.Unmarshal(rig.Must(encoding.DecodeString(parts[1]))(s), &claims))
	issued := time.Now().Add(-time.Hour).Unix()
	claims["iat"], claims["nbf"], claims["exp"], claims["jti"] = issued, issued, issued+600, rand.Text()
	signed := parts[0] + "." + encoding.EncodeToString(rig.Must(json.Marshal(claims))(s))
	sum := sha256.Sum256([]byte(signed))
	first, second, err := ecdsa.Sign(rand.Reader, key, sum[:])
	rig.Check(s, err)
	return signed + "." + encoding.EncodeToString(append(first.FillBytes(make([]byte, 32)), second.FillBytes(make([]byte, 32))...))
}

// expireTokens spares a test the eleven minutes that the shortest token takes to
// expire. It restarts an agent with expired tokens in place of those that it has
// relayed, and returns the clients that show them.
func (s *site) expireTokens(e *edge, pods ...*rig.Clients) (aged []*rig.Clients) {
	s.Helper()
	rig.Check(s, e.Stop(s.Context()))
	file, contents, err := disk.Open(filepath.Join(e.DataDir, "store.db"), slog.New(slog.DiscardHandler))
	rig.Check(s, err)
	for _, pod := range pods {
		old := []byte(pod.Config.BearerToken)
		next := []byte(s.expired(string(old)))
		for key, value := range contents[tokens.IssuedBucket] {
			if bytes.Contains(value, old) {
				file.Write(disk.Put(tokens.IssuedBucket, key, bytes.ReplaceAll(value, old, next)))
			}
		}
		owner := contents[tokens.IdentitiesBucket][fmt.Sprintf("%x", sha256.Sum256(old))]
		file.Write(disk.Put(tokens.IdentitiesBucket, fmt.Sprintf("%x", sha256.Sum256(next)), owner))
		aged = append(aged, rig.Must(e.WithToken(string(next)))(s))
	}
	rig.Check(s, file.Close())
	rig.Check(s, e.Restart(s.Context()))
	return aged
}

func TestATokenThatExpiredInAnOutageGoesOnWorking(t *testing.T) {
	s := newSite(t, "")
	e := s.join(nil)
	s.grant(s.podUser(), fullRule("", "configmaps"), rig.ReadRule("", "services"))
	s.put("a", "1")
	pod, app := s.startPod(e, "app")
	_, doomed := s.startPod(e, "doomed")
	s.awaitValues(app, "a=1")
	foreign := rig.Must(e.WithToken(s.expired(app.Config.BearerToken)))(t)

	s.cut(e)
	aged := s.expireTokens(e, app, doomed)
	app, doomed = aged[0], aged[1]
	s.get(rig.Must(cluster.WithToken(app.Config.BearerToken))(t), s.core("configmaps")).is(http.StatusUnauthorized)
	f := s.followConfigMaps(app)
	s.removePod("doomed")

	works := func() {
		t.Helper()
		s.fence(f)
		s.get(app, s.core("configmaps/a")).is(http.StatusOK)
		s.get(app, s.core("services")).is(http.StatusOK)
		s.send(app, http.MethodPost, "/apis/authentication.k8s.io/v1/selfsubjectreviews", "{}").is(http.StatusCreated, string(pod.UID))
	}
	s.restore(e)
	works()
	s.get(doomed, s.core("configmaps/a")).is(http.StatusUnauthorized)
	s.get(foreign, s.core("configmaps/a")).is(http.StatusUnauthorized)

	// kubelet gets a new token, and the link fails again before the pod has read that.
	s.podToken(e, pod)
	s.cut(e)
	s.get(app, s.core("configmaps/a")).is(http.StatusOK)
	s.restore(e)
	works()
}
