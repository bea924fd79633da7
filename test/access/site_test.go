package access

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"edgeproxy.io/edgeproxy/pkg/transport"
	"edgeproxy.io/edgeproxy/test/rig"
)

// site is one test's namespace, proxy and node, which all have one name.
type site struct {
	*testing.T
	name     string
	gateway  *gateway
	identity *rig.Clients // the proxy's
	proxy    *rig.Proxy
	link     *rig.Link
	agent    *rig.Agent
}

func unique() string { return "x" + strings.ToLower(rand.Text()[:10]) }

// newSite also makes the test parallel. Its proxy may review, and read Nodes and the definitions
// of resources. Its other rights are in a ClusterRole with the site's name.
func newSite(t *testing.T, config string, proxyRights ...rbacv1.PolicyRule) *site {
	t.Helper()
	t.Parallel()
	s, ctx := &site{T: t, name: unique(), gateway: newGateway(t)}, t.Context()
	rig.Check(t, cluster.CreateNamespace(ctx, s.name))
	rig.Check(t, cluster.CreateNode(ctx, s.name, nil))
	token := rig.Must(cluster.ServiceAccountToken(ctx, s.name, "proxy"))(t)
	s.grant(s.account("proxy"), rig.ReadRule("", "nodes"), rig.ReadRule("apiextensions.k8s.io", "customresourcedefinitions"),
		rule("create", "authentication.k8s.io", "tokenreviews"), rule("create", "authorization.k8s.io", "subjectaccessreviews"))
	if len(proxyRights) > 0 {
		rig.Check(t, cluster.Grant(ctx, s.name, rig.User(s.account("proxy")), proxyRights...))
	}
	s.identity = rig.Must(rig.Must(cluster.WithToken(token))(t).Through(s.gateway.addr))(t)
	if !strings.Contains(config, "accessRecheck:") {
		config = "accessRecheck: 1s\n" + config
	}
	s.proxy = cluster.NewProxy(t, rig.ProxyOptions{Config: config, Kubeconfig: s.identity.Kubeconfig})
	s.link = rig.NewLink(t, s.proxy.Addr)
	s.agent = s.proxy.NewAgent(t, rig.AgentOptions{Node: s.name, Servers: []string{s.link.Addr}})
	return s
}

// run runs a subtest on the same site.
func (s *site) run(name string, test func(*site)) {
	s.Run(name, func(t *testing.T) {
		sub := *s
		sub.T = t
		test(&sub)
	})
}

func (s *site) node() string { return "system:node:" + s.name }

func (s *site) account(name string) string { return "system:serviceaccount:" + s.name + ":" + name }

// pod returns the clients of a pod on the node that runs as an account.
func (s *site) pod(account string) *rig.Clients {
	return rig.Must(s.agent.WithToken(rig.Must(cluster.ServiceAccountToken(s.Context(), s.name, account))(s)))(s)
}

// dial connects another node, which has a right but no agent.
func (s *site) dial(right rbacv1.PolicyRule) *transport.Client {
	s.Helper()
	node := unique()
	s.grant("system:node:"+node, right)
	config := &tls.Config{RootCAs: cluster.CA.Pool(), Certificates: []tls.Certificate{rig.Must(cluster.CA.Issue(rig.NodeSpec(node)))(s).TLS}}
	client := rig.Must(transport.NewClient(transport.ClientOptions{
		Servers: []string{"wss://" + s.proxy.Addr}, TLS: func() (*tls.Config, error) { return config, nil },
	}))(s)
	var running sync.WaitGroup
	running.Go(func() { client.Run(s.Context()) })
	s.Cleanup(running.Wait)
	rig.Eventually(s, func() error {
		if !client.Connected() {
			return errors.New("the node is not connected")
		}
		return nil
	})
	return client
}

func rule(verb, group string, resources ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{Verbs: []string{verb}, APIGroups: []string{group}, Resources: resources}
}

func impersonation() rbacv1.PolicyRule { return rule("impersonate", "", "users", "groups") }

// grant returns the name of a new ClusterRole.
func (s *site) grant(user string, rules ...rbacv1.PolicyRule) (role string) {
	s.Helper()
	role = unique()
	rig.Check(s, cluster.Grant(s.Context(), role, rig.User(user), rules...))
	return role
}

// put creates or updates a ConfigMap in the cluster.
func (s *site) put(name, value string) {
	s.Helper()
	object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: s.name, Name: name}, Data: map[string]string{"value": value, "note": "any"}}
	rig.Check(s, cluster.ApplyObjects(s.Context(), object))
}

func (s *site) core(rest string) string { return "/api/v1/namespaces/" + s.name + "/" + rest }

// reply is a whole response.
type reply struct {
	request string
	code    int
	header  http.Header
	body    string
}

func (r reply) mismatch(code int, texts ...string) error {
	if r.code != code || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(r.body, text) }) {
		return fmt.Errorf("%s: want %d with %q, got %d: %.1000s", r.request, code, texts, r.code, r.body)
	}
	return nil
}

// send makes a request once, without client-go's retries.
func (s *site) send(c *rig.Clients, method, path, mediaType, body string) reply {
	s.Helper()
	ctx, cancel := context.WithTimeout(s.Context(), rig.Patience)
	defer cancel()
	request := rig.Must(http.NewRequestWithContext(ctx, method, c.Config.Host+path, strings.NewReader(body)))(s)
	request.Header.Set("Content-Type", mediaType)
	response, err := rig.Must(rest.HTTPClientFor(c.Config))(s).Do(request)
	rig.Check(s, err)
	defer func() { _ = response.Body.Close() }()
	return reply{method + " " + path, response.StatusCode, response.Header, string(rig.Must(io.ReadAll(response.Body))(s))}
}

func (s *site) get(c *rig.Clients, path string) reply {
	s.Helper()
	return s.send(c, http.MethodGet, path, "", "")
}

// expect ends the test unless a get has this code, and these texts in its body.
func (s *site) expect(c *rig.Clients, path string, code int, texts ...string) {
	s.Helper()
	rig.Check(s, s.get(c, path).mismatch(code, texts...))
}

// await is expect, sooner or later.
func (s *site) await(c *rig.Clients, path string, code int, texts ...string) {
	s.Helper()
	rig.Eventually(s, func() error { return s.get(c, path).mismatch(code, texts...) })
}

// watchConfigMaps starts at the present.
func (s *site) watchConfigMaps(c *rig.Clients) watch.Interface {
	s.Helper()
	ctx, cancel := context.WithTimeout(s.Context(), rig.Patience)
	s.Cleanup(cancel)
	configMaps := c.Client.CoreV1().ConfigMaps(s.name)
	list := rig.Must(configMaps.List(ctx, metav1.ListOptions{}))(s)
	return rig.Must(configMaps.Watch(ctx, metav1.ListOptions{ResourceVersion: list.ResourceVersion}))(s)
}

// expectFlowing creates a ConfigMap, which must be the watch's next event.
func (s *site) expectFlowing(w watch.Interface) {
	s.Helper()
	name := unique()
	s.put(name, "")
	event := <-w.ResultChan()
	if got, ok := event.Object.(*corev1.ConfigMap); !ok || event.Type != watch.Added || got.Name != name {
		s.Fatalf("want the creation of %s, got %s %v", name, event.Type, event.Object)
	}
}

// awaitCount waits until count has risen by n.
func (s *site) awaitCount(what string, n int, count func() int) {
	s.Helper()
	before := count()
	rig.Eventually(s, func() error {
		if got := count() - before; got < n {
			return fmt.Errorf("%d %s, want %d", got, what, n)
		}
		return nil
	})
}
