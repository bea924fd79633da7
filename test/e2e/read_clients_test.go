package e2e

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"

	"edgeproxy.io/edgeproxy/test/rig"
)

// futureRule stands in for a cluster that is newer than the agent.
const futureRule = `  - type: cel
    name: future
    resources: [configmaps]
    match: "object.metadata.?labels[?'future'].hasValue()"
    patch: "[{'op': 'add', 'path': '/futureField', 'value': 'kept'}]"
`

// sampleFilters returns the key filters of the sample config, with more rules at its end.
func sampleFilters(t *testing.T, more string) string {
	sample := string(rig.Must(os.ReadFile(filepath.Join(rig.Must(rig.Root())(t), "configs", "edgeproxy.yaml")))(t))
	_, filters, _ := strings.Cut(sample, "\nfilters:\n")
	filters, _, _ = strings.Cut(filters, "\n\n")
	return "filters:\n" + filters + "\n" + more
}

// visitor is one case of the read suite's part for other programs than client-go.
type visitor struct {
	*site
	// node and pod reach the server under test. They may do anything.
	node, pod *rig.Clients
}

// runClientSuite is part of TestRead. Its agent has the sample config.
func runClientSuite(t *testing.T) {
	node, account := newNode(t, nil), newNamespace(t)
	token := rig.Must(cluster.ServiceAccountToken(t.Context(), account, "default"))(t)
	for _, subject := range []rbacv1.Subject{rig.User("system:node:" + node), rig.User("system:serviceaccount:" + account + ":default")} {
		rig.Check(t, cluster.Bind(t.Context(), "cluster-admin", subject))
	}
	serveExternalMetrics(t)

	for name, connect := range map[string]func(*testing.T) *rig.Clients{
		"apiserver": func(t *testing.T) *rig.Clients { return rig.Must(cluster.AsNode(node))(t) },
		"agent": func(t *testing.T) *rig.Clients {
			proxy := cluster.NewProxy(t, rig.ProxyOptions{Config: sampleFilters(t, futureRule)})
			return proxy.NewAgent(t, rig.AgentOptions{Node: node, Flags: []string{"--cluster-domain", rig.OtherDomain + "."}}).Clients
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			asNode := connect(t)
			asPod := rig.Must(asNode.WithToken(token))(t)
			for name, run := range visitorCases() {
				t.Run(name, func(t *testing.T) {
					t.Parallel()
					run(&visitor{&site{T: t, namespace: newNamespace(t)}, asNode, asPod})
				})
			}
		})
	}
}

func visitorCases() map[string]func(*visitor) {
	return map[string]func(*visitor){
		"newer fields":          (*visitor).testNewerFields,
		"rustls":                (*visitor).testRustls,
		"cluster domain":        (*visitor).testClusterDomain,
		"CA from elsewhere":     (*visitor).testCASources,
		"kubectl apply":         (*visitor).testApply,
		"kubectl prune":         (*visitor).testPrune,
		"server-side apply":     (*visitor).testServerSideApply,
		"last-applied removed":  (*visitor).testRemovingLastApplied,
		"helm":                  (*visitor).testHelm,
		"deleting a collection": (*visitor).testDeleteCollection,
		"paths":                 (*visitor).testPaths,
		"external metrics":      (*visitor).testExternalMetrics,
		"no credential":         (*visitor).testNoCredential,
		"websocket":             (*visitor).testWebsocket,
	}
}

// file writes a file of the test's own, and returns its path.
func (s *site) file(content string) string {
	s.Helper()
	path := filepath.Join(s.TempDir(), "file")
	rig.Check(s, rig.WriteFile(path, []byte(content)))
	return path
}

func (v *visitor) testDeleteCollection() {
	for _, name := range []string{"a", "b", "c"} {
		v.schedule(name, "")
	}
	v.patch(cluster.Clients, v.core("pods/a"), mergePatch, `{"metadata":{"labels":{"tier":"old"}}}`).is(http.StatusOK)
	for _, step := range []struct{ query, deleted, left string }{
		{"?dryRun=All", `["a","b","c"]`, `["a","b","c"]`},
		{"?labelSelector=tier%3Dold", `["a"]`, `["b","c"]`},
		{"?fieldSelector=metadata.name!%3Dc", `["b"]`, `["c"]`},
		{"", `["c"]`, `[]`},
		{"", `[]`, `[]`},
	} {
		const names = "items.#.metadata.name"
		v.same("deleted by "+step.query, v.send(v.pod, http.MethodDelete, v.core("pods"+step.query), "").is(http.StatusOK).field(names), step.deleted)
		v.same("left by "+step.query, v.get(cluster.Clients, v.core("pods")).field(names), step.left)
	}
	v.send(v.pod, http.MethodDelete, v.core("pods?fieldSelector=spec.nonsense%3D1"), "").is(http.StatusBadRequest)
}

func (v *visitor) testPaths() {
	v.put("a", "1")
	own := "?fieldSelector=metadata.namespace%3D" + v.namespace
	for path, text := range map[string]string{
		"/api/v1/namespaces//configmaps" + own:                                  `"name":"a"`,
		"/api/v1/namespaces//pods" + own:                                        "PodList",
		"/apis/apps/v1/namespaces//deployments/" + own:                          "DeploymentList",
		"/api/v1/watch/namespaces//configmaps" + own + "&timeoutSeconds=1":      `"name":"a"`,
		"/api/v1/namespaces//configmaps" + own + "&watch=true&timeoutSeconds=1": `"name":"a"`,
		"/api/v1/namespaces/a%25b/configmaps":                                   `"items":[]`,
		v.core("configmaps//"):                                                  `"name":"a"`,
		v.core("configmaps/a//"):                                                `"name":"a"`,
		"/apis/apps//":                                                          "APIGroup",
		"/version//":                                                            "gitVersion",
		"/debug/pprof/":                                                         "<html>",
	} {
		v.get(v.pod, path).is(http.StatusOK, text)
	}
	for path, code := range map[string]int{
		"/api/v1/namespaces//configmaps/a": http.StatusBadRequest,
		"/api/v1/namespaces///configmaps":  http.StatusNotFound,
		"/api//v1/configmaps":              http.StatusNotFound,
		"/api/v1/no_such_thing":            http.StatusNotFound,
		v.core("configmaps//a"):            http.StatusNotFound,
		v.core("configmaps/.."):            http.StatusBadRequest,
	} {
		v.get(v.pod, path).is(code)
	}
	// An empty namespace must not widen a write.
	v.send(v.pod, http.MethodDelete, "/api/v1/namespaces//configmaps"+own, "").is(http.StatusBadRequest)
	v.send(v.pod, http.MethodDelete, "/api/v1/namespaces//nodes?dryRun=All", "").is(http.StatusNotFound)
	v.send(v.pod, http.MethodHead, "/openapi/v3", "").is(http.StatusOK)
	v.send(v.pod, http.MethodHead, v.core("configmaps"), "").is(http.StatusMethodNotAllowed)
}

const externalMetrics = "/apis/external.metrics.k8s.io/v1beta1"

// serveExternalMetrics adds an aggregated API to the cluster. Each of its metrics has
// one sample, which is labelled with the selector that asked for it.
func serveExternalMetrics(t *testing.T) {
	server := newLoopbackServer(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", plainJSON)
		switch {
		case r.URL.Path == externalMetrics:
			_, _ = io.WriteString(w, `{"kind":"APIResourceList","apiVersion":"v1","groupVersion":"external.metrics.k8s.io/v1beta1",
				"resources":[{"name":"queue_length","namespaced":true,"kind":"ExternalMetricValueList","verbs":["get"]}]}`)
		case strings.HasPrefix(r.URL.Path, externalMetrics+"/namespaces/"):
			key, value, _ := strings.Cut(r.URL.Query().Get("labelSelector"), "=")
			_, _ = io.WriteString(w, `{"kind":"ExternalMetricValueList","apiVersion":"external.metrics.k8s.io/v1beta1","metadata":{},"items":[`+
				sample(filepath.Base(r.URL.Path), key, value)+"]}")
		default:
			http.NotFound(w, r)
		}
	})
	s := &site{T: t, namespace: newNamespace(t)}
	s.apply(`
apiVersion: v1
kind: Service
metadata: {namespace: NAMESPACE, name: metrics}
spec: {type: ExternalName, externalName: localhost}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1beta1.external.metrics.k8s.io}
spec:
  {group: external.metrics.k8s.io, version: v1beta1, groupPriorityMinimum: 100, versionPriority: 100, insecureSkipTLSVerify: true,
   service: {namespace: NAMESPACE, name: metrics, port: %s}}`, rig.Port(server))
	t.Cleanup(func() {
		_, err := cluster.Kubectl(context.WithoutCancel(t.Context()), "delete", "apiservice", "v1beta1.external.metrics.k8s.io")
		rig.Check(t, err)
	})
	s.await(cluster.Clients, externalMetrics, http.StatusOK)
}

func newLoopbackServer(t *testing.T, handle http.HandlerFunc) (addr string) {
	server := httptest.NewTLSServer(handle)
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func sample(metric, key, value string) string {
	return fmt.Sprintf(`{"metricLabels":{%q:%q},"metricName":%q,"value":"7"}`, key, value, metric)
}

func (v *visitor) testExternalMetrics() {
	for _, metric := range []string{"queue_length", "queue-length", "pubsub.example.com|Backlog"} {
		path := externalMetrics + "/namespaces/" + v.namespace + "/" + url.PathEscape(metric) + "?labelSelector=queue%3Dorders"
		v.same(metric, v.get(v.pod, path).is(http.StatusOK).field("items"), "["+sample(metric, "queue", "orders")+"]")
	}
}

func (v *visitor) testNoCredential() {
	nobody := rig.Must(v.pod.WithToken(""))(v)
	for _, path := range []string{"/healthz", "/livez", "/readyz"} {
		v.same(path, v.get(nobody, path).is(http.StatusOK).body, "ok")
	}
	for _, path := range []string{"/version", "/version/", "/version?timeout=32s"} {
		v.same(path, v.get(nobody, path).is(http.StatusOK).body, v.get(cluster.Clients, "/version").body)
	}
	v.get(rig.Must(v.pod.WithToken("not-a-token"))(v), "/version").is(http.StatusUnauthorized)
}
