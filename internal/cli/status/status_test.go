package status

import (
	"crypto/tls"
	"encoding/json"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/internal/agent/localca"
	"edgeproxy.io/edgeproxy/internal/wire/agentstatus"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newDataDir returns a folder whose kubeconfig leads to a server.
func newDataDir(t *testing.T, server *httptest.Server) (string, *localca.CA) {
	t.Helper()
	dir := t.TempDir()
	ca, err := localca.Open(dir, slog.New(slog.DiscardHandler))
	check(t, err)
	check(t, ca.WriteKubeconfig(filepath.Join(dir, "kubeconfig"), "https://"+server.Listener.Addr().String(), "edge-1"))
	return dir, ca
}

// newAgent starts a server that always gives one response.
func newAgent(t *testing.T, response transport.Response) (dataDir string, server *httptest.Server) {
	t.Helper()
	server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(response.Code)
		_, _ = w.Write(response.Body)
	}))
	dataDir, ca := newDataDir(t, server)
	certificate, err := ca.Serving("cluster.local", []net.IP{net.IPv4(127, 0, 0, 1)})
	check(t, err)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{*certificate}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: ca.Pool()}
	server.StartTLS()
	t.Cleanup(server.Close)
	return dataDir, server
}

func TestText(t *testing.T) {
	now := time.Date(2026, 5, 1, 12, 0, 0, 0, time.UTC)
	body, err := json.Marshal(agentstatus.Report{
		Node: "edge-1", Version: "v1",
		Link:        agentstatus.Link{Since: now.Add(-time.Hour), Error: "refused:\x1b[2J\nno"},
		Store:       agentstatus.Store{Collections: 1, Objects: 20, Bytes: 1_300_000, QueuedEvents: 3, Error: "disk\u009bfull"},
		Certificate: agentstatus.Certificate{Expires: now.Add(240 * time.Hour)},
		Pods: []agentstatus.Pod{
			{Namespace: "shop", Name: "till", Containers: 2, Status: "Bad\t\u202enews", Restarts: 4, Unreported: true},
			{Namespace: "shop", Name: "web", ReadyContainers: 1, Containers: 1, Status: "Running", Address: "10.0.0.1"},
		},
		Site: &agentstatus.Site{Address: "192.0.2.1:7946", Group: "shop=leeds", Peers: []agentstatus.Peer{
			{Node: "edge-2", Address: "192.0.2.2:7946", State: agentstatus.PeerAlive, ReadyPods: 1, Pods: 2},
			{Node: "edge-3", Address: "192.0.2.3:7946", State: agentstatus.PeerDead, Error: "no\x1b[2Jroute"},
		}},
	})
	check(t, err)
	dir, _ := newAgent(t, transport.Response{Code: http.StatusOK, Body: body})
	report, err := Fetch(t.Context(), dir)
	check(t, err)
	var got strings.Builder
	check(t, WriteText(&got, report, now))
	const want = `Node:         edge-1 (edgeproxy v1)
Link:         down for 60m, since 2026-05-01T11:00:00Z
              refused: [2J no
Store:        20 objects in 1 collection, 1.3 MB on disk
              the disk is failing: disk full
Events:       3 queued
Certificate:  expires in 10d, at 2026-05-11T12:00:00Z
Site:         2 peers in shop=leeds, at 192.0.2.1:7946

NAMESPACE   NAME   READY   STATUS      RESTARTS   IP         REPORTED
shop        till   0/2     Bad  news   4          <none>     no
shop        web    1/1     Running     0          10.0.0.1   yes

PEER     ADDRESS          STATE   DETAIL
edge-2   192.0.2.2:7946   alive   1 of 2 pods ready
edge-3   192.0.2.3:7946   dead    no [2Jroute
`
	if got.String() != want {
		t.Errorf("got\n%s\nwant\n%s", got.String(), want)
	}
}

func TestErrorsSayWhatIsWrong(t *testing.T) {
	answering := func(response transport.Response) string {
		dir, _ := newAgent(t, response)
		return dir
	}
	holding := func(content string) string {
		dir := t.TempDir()
		check(t, os.WriteFile(filepath.Join(dir, "kubeconfig"), []byte(content), 0o600))
		return dir
	}
	unreadable := t.TempDir()
	check(t, os.Mkdir(filepath.Join(unreadable, "kubeconfig"), 0o700))
	_, other := newAgent(t, transport.Response{Code: http.StatusOK})
	mistaken, _ := newDataDir(t, other)

	cases := map[string]string{
		t.TempDir():                              "the folder of an agent that has started",
		filepath.Join(holding(""), "kubeconfig"): "the folder of an agent that has started",
		unreadable:                               "cannot read",
		holding(""):                              "is not an agent's kubeconfig",
		holding("{"):                             "is not an agent's kubeconfig",
		mistaken:                                 "is not the agent of " + mistaken,
		answering(transport.Response{Code: http.StatusOK, Body: []byte("{}")}):                                   "is not an agent's status",
		answering(transport.ErrorResponse(transport.ErrOffline)):                                                 "older release",
		answering(transport.ErrorResponse(apierrors.NewForbidden(schema.GroupResource{}, "", os.ErrPermission))): "older release",
		answering(transport.ErrorResponse(apierrors.NewBadRequest("a\x1bb"))):                                    "a b",
	}
	stopped, server := newAgent(t, transport.Response{})
	server.Close()
	cases[stopped] = "the agent is not running"
	for dir, want := range cases {
		if _, err := Fetch(t.Context(), dir); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want the error %q", err, want)
		}
	}
}
