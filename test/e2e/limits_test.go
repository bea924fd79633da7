package e2e

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"edgeproxy.io/edgeproxy/internal/wire/enrolment"
	"edgeproxy.io/edgeproxy/test/rig"
)

const refusals = "edgeproxy_refusals_total"

// attempts is enough to outrun a limit of one a second on the slowest machine.
const attempts = 100

func TestLimitOnConnects(t *testing.T) {
	s := newSite(t, "limits: {connectsPerMinute: 3}")
	cert := s.issue(rig.NodeSpec(newNode(t, nil)))
	var err error
	accepted := -1
	for ; err == nil && accepted < attempts; accepted++ {
		_, err = s.dial(cert)
	}
	s.contains("the refusal", fmt.Sprint(err), "429 Too Many Requests")
	s.contains("the refusal", fmt.Sprint(err), "more than 3 times a minute")
	s.same("at least three were accepted", accepted >= 3, true)
	s.awaitMetric(s.proxy.Admin, 1, refusals, "reason", "limit_connects")
	// The refusal leaves the node's last connection, and other nodes, alone.
	s.join(nil)
	s.awaitMetric(s.proxy.Admin, 2, "edgeproxy_connected_nodes")
}

func TestLimitOnSubscriptions(t *testing.T) {
	s := newSite(t, "limits: {subscriptionsPerNode: 2}")
	e, other := s.joinWriter(nil), s.join(nil)
	first, second := s.followConfigMaps(e.Clients), s.follow(e.Clients, corev1.SchemeGroupVersion.WithResource("services"))
	third := s.core("endpoints?watch=true&timeoutSeconds=1")
	s.get(e.Clients, third).is(http.StatusTooManyRequests, "limit of 2 subscriptions")
	s.get(e.Clients, s.core("endpoints")).is(http.StatusOK) // forwarded
	s.awaitAbove(s.proxy.Admin, 0, refusals, "reason", "limit_subscriptions")
	s.get(other.Clients, third).is(http.StatusOK)
	s.fence(first)

	second.watch.Stop()
	s.await(e.Clients, third, http.StatusOK)
}

// flood repeats a request until it is refused for a limit.
func (s *site) flood(e *edge, path func() string, want string) {
	s.Helper()
	for range attempts {
		if r := s.get(e.Clients, path()); r.code == http.StatusTooManyRequests {
			s.same("Retry-After", r.is(r.code, want).header.Get("Retry-After"), 1)
			return
		}
	}
	s.Fatalf("none of %d requests was refused", attempts)
}

func TestLimitOnSubscribes(t *testing.T) {
	s := newSite(t, "limits: {subscriptionsPerNode: 2, subscribesPerSecond: 1}")
	e, other := s.join(nil), s.join(nil)
	// A forbidden subscription ends at once, so the node never holds too many.
	s.flood(e, func() string { return s.core("secrets?watch=true&labelSelector=" + unique("label")) }, "subscribes more than 1 times a second")
	s.awaitAbove(s.proxy.Admin, 0, refusals, "reason", "limit_subscribes")
	s.get(other.Clients, s.core("services")).is(http.StatusOK)
}

func TestLimitOnRequests(t *testing.T) {
	s := newSite(t, "limits: {requestsPerSecond: 1}")
	e, other := s.joinWriter(nil), s.joinWriter(nil)
	f, path := s.followConfigMaps(e.Clients), s.core("configmaps/absent")
	s.flood(e, func() string { return path }, "more than 1 requests a second")
	s.awaitMetric(s.proxy.Admin, 1, refusals, "reason", "limit_requests")
	s.get(other.Clients, path).is(http.StatusNotFound)
	s.fence(f)
	s.await(e.Clients, path, http.StatusNotFound)
}

func TestLimitsOnUnauthenticatedConnections(t *testing.T) {
	s := newSite(t, "")
	open := func(greeting string) net.Conn {
		conn := rig.Must(new(net.Dialer).DialContext(t.Context(), "tcp", s.proxy.Addr))(t)
		t.Cleanup(func() { _ = conn.Close() })
		rig.Check(t, conn.SetDeadline(time.Now().Add(rig.Patience)))
		if greeting == "" {
			return conn
		}
		secure := tls.Client(conn, &tls.Config{RootCAs: cluster.CA.Pool(), ServerName: rig.ProxyHost})
		rig.Must(io.WriteString(secure, greeting))(t)
		return secure
	}
	e := s.joinWriter(nil)
	f := s.followConfigMaps(e.Clients)

	// A record for each byte makes a header that is within its limit cost 23 times as much.
	const halfHeader = "GET /connect HTTP/1.1\r\nHost: proxy\r\nPadding: "
	wordy := open(halfHeader)
	for range 15 << 10 {
		if _, err := wordy.Write([]byte("x")); err != nil {
			break
		}
	}
	s.awaitMetric(s.proxy.Admin, 1, refusals, "reason", "limit_handshakes")

	for name, conn := range map[string]net.Conn{
		"too many bytes": wordy,
		"silence":        open(""),
		"half a header":  open(halfHeader),
		"half a body":    open("POST " + enrolment.Path + " HTTP/1.1\r\nHost: proxy\r\nAuthorization: Bearer abcdef.0123456789abcdef\r\nContent-Length: 100\r\n\r\n{"),
	} {
		if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("%s: the connection stayed open", name)
		}
	}
	// A node's connection is older than all of those, and carries more.
	s.send(e.Clients, http.MethodPost, s.core("configmaps?dryRun=All"), configMapJSON("large", noise(800<<10))).is(http.StatusCreated)
	s.fence(f)
	s.same("the node's connections", e.link.Connections(), 1)
}
