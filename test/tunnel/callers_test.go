package tunnel

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"edgeproxy.io/edgeproxy/internal/wire/relay"
	"edgeproxy.io/edgeproxy/pkg/transport"
	"edgeproxy.io/edgeproxy/test/rig"
)

// holder returns the token of an account that may get one subresource of one Node.
func (e env) holder(subresource, node string) credential {
	name := "get-" + subresource + "-" + node
	rig.Check(e, e.Grant(e.Context(), name, rig.User("system:serviceaccount:default:"+name),
		rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"nodes/" + subresource}, ResourceNames: []string{node}, Verbs: []string{"get"}}))
	return credential{token: rig.Must(e.ServiceAccountToken(e.Context(), "default", name))(e)}
}

func (e env) callers() {
	replica := e.newReplica("scrapes: true")
	e.connect("a", replica)
	e.connect("b", replica)
	port := e.awaitRoute("a", 12000)
	e.awaitRoute("b", 12000)

	issue := func(ca *rig.CA, spec rig.CertificateSpec) credential {
		return credential{cert: rig.Must(ca.Issue(spec))(e)}
	}
	master := rig.CertificateSpec{CommonName: "admin", Groups: []string{"system:masters"}}
	expired, forServers := master, master
	expired.Lifetime, forServers.Hosts = -time.Hour, []string{"server.example"}
	admin, nobody := issue(e.CA, master), credential{token: rig.Must(e.ServiceAccountToken(e.Context(), "default", "nobody"))(e)}
	proxies, scrapes, readsLogs := e.holder("proxy", "a"), e.holder("metrics", "a"), e.holder("log", "a")

	const allowed = http.StatusBadGateway
	for name, c := range map[string]struct {
		as           credential
		method, path string
		want         int
	}{
		"no credential":                     {credential{}, "", "/pods", 401},
		"no credential, for logs":           {credential{}, "", "/containerLogs/default/a/main", 401},
		"a made-up token":                   {credential{token: "made-up"}, "", "/pods", 401},
		"another CA's certificate":          {issue(rig.Must(rig.NewCA(e.TempDir()))(e), master), "", "/pods", 401},
		"an expired certificate":            {issue(e.CA, expired), "", "/pods", 401},
		"a server's certificate":            {issue(e.CA, forServers), "", "/pods", 401},
		"a token without rights":            {nobody, "", "/pods", 403},
		"another node's certificate":        {issue(e.CA, rig.NodeSpec("b")), "POST", "/exec/default/a/main", 403},
		"a right on another node":           {e.holder("proxy", "b"), "", "/pods", 403},
		"an administrator":                  {admin, "POST", "/exec/default/a/main", allowed},
		"nodes/proxy, for pods":             {proxies, "", "/pods", allowed},
		"nodes/proxy, for a pod's log":      {proxies, "", "/containerLogs/default/a/main", allowed},
		"nodes/proxy, with another verb":    {proxies, "POST", "/exec/default/a/main", 403},
		"nodes/proxy, for metrics":          {proxies, "", "/metrics", 403},
		"nodes/proxy, for the node's logs":  {proxies, "", "/logs/", 403},
		"nodes/proxy, for a checkpoint":     {proxies, "", "/checkpoint/default/a/main", 403},
		"nodes/pods":                        {e.holder("pods", "a"), "", "/runningpods/", allowed},
		"nodes/log":                         {readsLogs, "", "/logs/", allowed},
		"nodes/log, for a pod's log":        {readsLogs, "", "/containerLogs/default/a/main", 403},
		"nodes/metrics":                     {scrapes, "", "/metrics/cadvisor", allowed},
		"nodes/metrics, for stats":          {scrapes, "", "/stats/summary", 403},
		"nodes/metrics, for a longer name":  {scrapes, "", "/metricsx", 403},
		"nodes/metrics, by a relative path": {scrapes, "", "/metrics/%2e%2e/exec/default/a/main", 400},
		"an unknown method":                 {admin, "TRACE", "/pods", 405},
	} {
		crossed := func() float64 { return e.metric(replica, "edgeproxy_tunnel_requests_total", "result", "failed") }
		before := crossed()
		code, body := e.call(port, c.as, c.method, c.path)
		if code != c.want || strings.Contains(body, reached) != (c.want == allowed) || c.want == allowed && crossed() == before {
			e.Errorf("%s: got %d %s, want %d", name, code, body, c.want)
		}
	}
	if sent := e.metric(replica, "edgeproxy_node_tunnel_sent_bytes_total", "node", "b"); sent != 0 {
		e.Errorf("the port of a sent %v bytes to b", sent)
	}
	rig.Check(e, replica.AwaitLog(e.Context(), "user=system:serviceaccount:default:nobody"))
	if log := replica.Log(); strings.Contains(log, nobody.token) {
		e.Error("the log has a token")
	}
}

func (e env) offline() {
	replica := e.newReplica("")
	link := rig.NewLink(e, replica.Addr)
	e.connect("away", replica, link.Addr)
	e.awaitKubectl("away", reached)

	link.Refuse()
	link.HalfOpen()
	if _, err := e.Kubectl(e.Context(), "logs", "away"); !strings.Contains(fmt.Sprint(err), "node away is offline: its link to edgeproxy does not answer") {
		e.Errorf("on a link that has died unnoticed, logs gives %v", err)
	}
	link.Drop()
	e.awaitKubectl("away", "node away is offline: its agent has no link")

	port := portOf(e.node(e.Clients, "away"))
	rig.Check(e, replica.Restart(e.Context()))
	e.awaitKubectl("away", "node away is offline: its agent has no link")
	link.Restore()
	e.awaitKubectl("away", reached)
	if now := portOf(e.node(e.Clients, "away")); now != port || e.metric(replica, "edgeproxy_tunnel_address_patches_total") != 0 {
		e.Errorf("a restart moved the node from port %d to %d, or wrote its address", port, now)
	}
}

func (e env) certificate() {
	served := func(node string) *tls.ConnectionState {
		conn := rig.Must(tls.Dial("tcp", hostPort(e.awaitRoute(node, 12000)), &tls.Config{InsecureSkipVerify: true}))(e)
		defer func() { _ = conn.Close() }()
		return new(conn.ConnectionState())
	}
	unsigned := e.newReplica(`signerName: ""`)
	e.connect("self-signed", unsigned)
	rig.Check(e, served("self-signed").PeerCertificates[0].VerifyHostname(replicaIP))
	rig.Check(e, unsigned.AwaitLog(e.Context(), "serves a self-signed certificate"))
	e.awaitMetric(unsigned, "edgeproxy_tunnel_self_signed", 1)

	ready := rig.Must(e.CA.Issue(rig.ServerSpec()))(e)
	withFiles := e.newReplica(fmt.Sprintf("certFile: %q, keyFile: %q", ready.CertFile, ready.KeyFile))
	e.connect("ready-made", withFiles)
	if got := served("ready-made").PeerCertificates[0]; !got.Equal(ready.TLS.Leaf) {
		e.Errorf("the port serves %s, not the config's certificate", got.Subject)
	}
	e.awaitMetric(withFiles, "edgeproxy_tunnel_self_signed", 0)
}

// streamsOfPods opens a pipe as an agent does, to see what else a stolen node could send through one.
func (e env) streamsOfPods() {
	replica, cert := e.newReplica(""), rig.Must(e.CA.Issue(rig.NodeSpec("stolen")))(e)
	e.newNode("stolen")
	link := rig.Must(transport.NewClient(transport.ClientOptions{
		Servers: []string{"wss://" + replica.Addr}, Pipe: func(pipe io.ReadWriteCloser) { _ = pipe.Close() },
		TLS: func() (*tls.Config, error) {
			return &tls.Config{RootCAs: e.CA.Pool(), Certificates: []tls.Certificate{cert.TLS}}, nil
		},
	}))(e)
	go link.Run(e.Context())
	e.awaitRoute("stolen", 12000)
	client := relay.NewClient(link.OpenPipe)
	send := func(path string) (*http.Response, error) {
		request := rig.Must(http.NewRequestWithContext(e.Context(), http.MethodGet, path, nil))(e)
		request.Header = http.Header{"Impersonate-User": {"admin"}, "Impersonate-Group": {"system:masters"}}
		return client.RoundTrip(request)
	}
	const pod = "/api/v1/namespaces/default/pods/stolen"
	for _, path := range []string{pod, pod + "/log", "/api/v1/pods?watch=true", pod + "/proxy/../../stolen", pod + "/proxy/%2e%2e/%2e%2e/stolen"} {
		if _, err := send(path); !apierrors.IsBadRequest(err) { //nolint:bodyclose // there is none
			e.Errorf("%s: got %v, want a refusal", path, err)
		}
	}
	response, err := send(pod + "/log?follow=true")
	rig.Check(e, err)
	defer func() { _ = response.Body.Close() }()
	if body := string(rig.Must(io.ReadAll(response.Body))(e)); response.StatusCode != http.StatusForbidden || !strings.Contains(body, "system:node:stolen") {
		e.Errorf("the node's own stream gets %d %s, want the API server's refusal of that node", response.StatusCode, body)
	}
}
