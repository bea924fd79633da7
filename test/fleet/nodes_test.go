package fleet

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/internal/wire/adminapi"
	"edgeproxy.io/edgeproxy/test/rig"
)

func TestNodes(t *testing.T) {
	ctx, p := t.Context(), newPair(t, "")
	list := func(proxy *rig.Proxy) adminapi.NodeList {
		return decode[adminapi.NodeList](t, run(t, proxy, "nodes -o json"))
	}
	if o := run(t, p.a, "nodes"); o != (output{stderr: "No nodes found.\n"}) {
		t.Errorf("an empty fleet gives %+v", o)
	}

	rig.Check(t, p.CreateNode(ctx, "edge-1", map[string]string{rig.GroupLabel: "north"}))
	link := rig.NewLink(t, p.a.Addr)
	one := p.a.NewAgent(t, rig.AgentOptions{Node: "edge-1", Servers: []string{link.Addr}})
	p.b.NewAgent(t, rig.AgentOptions{Node: "edge-2"})
	rig.Must(one.Client.CoreV1().Services("").List(ctx, metav1.ListOptions{}))(t)

	var replicaB string
	for _, proxy := range []*rig.Proxy{p.a, p.b} {
		l := list(proxy)
		if len(l.Items) != 2 || len(l.Replicas) != 2 || len(l.Unanswered) != 0 {
			t.Fatalf("got %+v", l)
		}
		n, other := l.Items[0], l.Items[1]
		if !n.Connected || !other.Connected || n.Group != "north" || n.Subscriptions == 0 || n.ResourceBytes["services"] == 0 ||
			n.RoundTripSeconds == 0 || n.Replica == other.Replica {
			t.Errorf("got %+v", l)
		}
		if !n.CertificateExpires.Equal(one.Cert.TLS.Leaf.NotAfter) || n.Version == "" || other.Version != n.Version {
			t.Errorf("the agents have the versions %q and %q, and edge-1 a certificate until %s", n.Version, other.Version, n.CertificateExpires)
		}
		replicaB = other.Replica
	}
	table := run(t, p.b, "nodes -o wide --sort-by group").stdout
	if !regexp.MustCompile(`\ANAME +STATUS .* RTT +BACKLOG .*\nedge-2 +Connected .*\nedge-1 +Connected .* north .*services=.*\n\z`).MatchString(table) {
		t.Errorf("the table is:\n%s", table)
	}

	t.Log("names and a group select nodes, on whichever replica they are")
	for line, want := range map[string]string{"edge-2": "edge-2", "--group north": "edge-1", "edge-2 edge-1 --group north": "edge-1"} {
		for _, proxy := range []*rig.Proxy{p.a, p.b} {
			if l := decode[adminapi.NodeList](t, run(t, proxy, "nodes -o json "+line)); len(l.Items) != 1 || l.Items[0].Name != want {
				t.Errorf("nodes %s gives %+v, want %s", line, l.Items, want)
			}
		}
	}
	if o := run(t, p.a, "nodes edge-2 edge-9"); o.err == nil || !strings.Contains(o.stdout, "edge-2") || !strings.Contains(o.stderr, "named edge-9") {
		t.Errorf("a known and an unknown name give %+v", o)
	}

	t.Log("the node moves to the other replica, and its bytes add up")
	link.SetTarget(p.b.Addr)
	link.Drop()
	rig.Eventually(t, func() error {
		n := list(p.a).Items[0]
		onA := rig.Must(p.a.Metric(ctx, "edgeproxy_node_sent_bytes_total", "node", "edge-1"))(t)
		onB := rig.Must(p.b.Metric(ctx, "edgeproxy_node_sent_bytes_total", "node", "edge-1"))(t)
		if !n.Connected || n.Replica != replicaB || onA == 0 || onB == 0 || float64(n.SentBytes) != onA+onB {
			return fmt.Errorf("got %+v; the metrics say %v and %v", n, onA, onB)
		}
		return nil
	})
	one.Kill()
	rig.Eventually(t, func() error {
		if n := list(p.a).Items[0]; n.Connected || n.Replica != replicaB {
			return fmt.Errorf("got %+v", n)
		}
		return nil
	})

	t.Run("refusals", func(t *testing.T) { testRefusals(t, p) })

	t.Log("a replica with another key, or none at all, is named")
	rig.Check(t, rig.Must(p.CA.Issue(rig.ServerSpec()))(t).CopyTo(p.b.Cert.CertFile, p.b.Cert.KeyFile))
	rig.Check(t, p.b.WriteConfig(""))
	rig.Check(t, p.b.Restart(ctx))
	contains(t, run(t, p.a, "nodes").stderr, "warning: replica "+p.b.AdminAddr+" did not answer", "the same tls.keyFile")
	if l := list(p.b); len(l.Replicas) != 1 || len(l.Unanswered) != 0 {
		t.Errorf("without peers, got %+v", l)
	}
	p.b.Kill()
	o := run(t, p.a, "nodes")
	rig.Check(t, o.err)
	contains(t, o.stdout, "edge-1", "Offline")
	contains(t, o.stderr, "warning: replica "+p.b.AdminAddr+" did not answer", "refused")
	o = run(t, p.a, "explain --node edge-2 svc/kubernetes")
	contains(t, o.stdout, "offline, unless it is connected to a replica that did not answer")
	contains(t, o.stderr, p.b.AdminAddr)
	run(t, p.b, "nodes").fails(t, "check that --admin")
}

func testRefusals(t *testing.T, p pair) {
	ctx := t.Context()
	token, file := rig.Must(p.ServiceAccountToken(ctx, "default", "operator"))(t), filepath.Join(t.TempDir(), "token")
	rig.Check(t, rig.WriteFile(file, []byte(token+"\r\n")))
	commands := []string{"nodes", "explain --node edge-2 svc/kubernetes"}
	for _, command := range commands {
		run(t, p.a, command, "--token", "unknown").fails(t, "does not accept the token")
		run(t, p.a, command, "--token", token).fails(t, `"system:serviceaccount:default:operator" cannot get path "/edgeproxy/v1/`)
	}

	// The role is the manual's.
	page := rig.Must(os.ReadFile(filepath.Join(rig.Must(rig.Root())(t), "docs", "fleet.md")))(t)
	rig.Check(t, p.Apply(ctx, regexp.MustCompile("apiVersion: rbac[^`]+").FindString(string(page))))
	rig.Check(t, p.Bind(ctx, "edgeproxy-inspector", rig.User("system:serviceaccount:default:operator")))
	for _, command := range commands {
		rig.Eventually(t, func() error {
			if o := run(t, p.a, command, "--token-file", file); o.err != nil || o.stderr != "" || !strings.Contains(o.stdout, "edge-2") {
				return fmt.Errorf("got %+v", o)
			}
			return nil
		})
	}

	for path, host := range map[string]string{"v1/nodes": "page.example", "v1/explain": "page.example", "peer/v1/nodes": "localhost"} {
		request := rig.Must(http.NewRequestWithContext(ctx, http.MethodGet, p.a.AdminURL()+adminapi.Prefix+path, nil))(t)
		request.Host = host
		response, err := http.DefaultClient.Do(request)
		rig.Check(t, err)
		rig.Check(t, response.Body.Close())
		if response.StatusCode != http.StatusUnauthorized {
			t.Errorf("%s as %s gives %s", path, host, response.Status)
		}
	}

	for line, words := range map[string]string{
		"nodes -o yaml":                       "use json or wide",
		"nodes --sort-by size":                "use one of name,",
		"nodes edge-1,edge-2":                 "not a node name",
		"nodes edge-9":                        "no replica knows a node named edge-9",
		"nodes --token a --token-file b":      "use one",
		"nodes --token-file missing":          "--token-file missing",
		"nodes --token-file " + os.DevNull:    "empty",
		"explain svc/web":                     "--node NAME",
		"explain --node n svc":                "name one object",
		"explain --node n svc/shop/web":       "with -n",
		"explain --node n gadgets/a":          `no resource "gadgets"`,
		"explain --node n svc/web -n default": `services "web" not found in namespace default`,
	} {
		run(t, p.a, line).fails(t, words)
	}
}
