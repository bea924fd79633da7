package e2e

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"edgeproxy.io/edgeproxy/internal/inputlimit/inputtest"
	"edgeproxy.io/edgeproxy/pkg/transport"
	"edgeproxy.io/edgeproxy/test/rig"
)

// expandingBodies has samples by media type.
func expandingBodies() map[string]map[string]inputtest.Sample {
	return map[string]map[string]inputtest.Sample{
		plainJSON: inputtest.JSON(), runtime.ContentTypeYAML: inputtest.YAML(), runtime.ContentTypeProtobuf: inputtest.Protobuf(),
	}
}

// staysSmall fails if a process is larger after work than a few bodies explain.
func (s *site) staysSmall(p *rig.Process, work func()) {
	s.Helper()
	before := rig.Must(p.Usage())(s)
	work()
	after := rig.Must(p.Usage())(s)
	s.Logf("MEASURED: it grew by %d MiB, and used %s", (after.RSS-before.RSS)>>20, after.CPU-before.CPU)
	if grown := after.RSS - before.RSS; grown > 250<<20 {
		s.Errorf("it grew by %d MiB", grown>>20)
	}
}

func TestTheAgentRefusesABodyThatExpands(t *testing.T) {
	s := newSite(t, "")
	e := s.join(nil)
	nobody := s.account(e, "nobody")
	s.get(nobody, s.core("configmaps/a")).is(http.StatusForbidden)
	refused := func(method, path, mediaType string, sample inputtest.Sample) {
		r := rig.Must(s.try(t.Context(), nobody, method, path, sample.Text, "Content-Type", mediaType))(t)
		r.is(http.StatusRequestEntityTooLarge, `"kind":"Status"`, "edgeproxy refuses this body", sample.Cause)
	}
	s.staysSmall(e.Process, func() {
		for mediaType, samples := range expandingBodies() {
			for _, sample := range samples {
				refused(http.MethodPut, s.core("configmaps/a"), mediaType, sample)
			}
		}
		aliases, maps := inputtest.YAML()["aliases of a scalar"], inputtest.JSON()["empty maps"]
		refused(http.MethodPost, s.core("configmaps"), runtime.ContentTypeYAML, aliases)
		refused(http.MethodDelete, s.core("configmaps/a"), runtime.ContentTypeYAML, aliases)
		refused(http.MethodPatch, s.core("configmaps/a"), applyPatch, aliases)
		refused(http.MethodPatch, s.core("configmaps/a"), jsonPatch, maps)
		refused(http.MethodPost, "/apis", plainJSON, maps)
	})
	s.same("the bodies that reached the proxy", s.metric(s.proxy.Admin, "edgeproxy_forwarded_requests_total", "verb", "update"), 0)
}

// bareLink connects as a node whose agent checks nothing.
func (s *site) bareLink(node string) *transport.Client {
	s.Helper()
	config := &tls.Config{RootCAs: cluster.CA.Pool(), Certificates: []tls.Certificate{s.issue(rig.NodeSpec(node)).TLS}}
	client := rig.Must(transport.NewClient(transport.ClientOptions{
		Servers: []string{"wss://" + s.proxy.Addr}, TLS: func() (*tls.Config, error) { return config, nil },
	}))(s)
	ctx, cancel := context.WithCancel(s.Context())
	var running sync.WaitGroup
	running.Go(func() { client.Run(ctx) })
	s.Cleanup(func() { cancel(); running.Wait() })
	rig.Eventually(s, func() error { return differs("connected", client.Connected(), true) })
	return client
}

func TestTheProxyRefusesABodyThatExpands(t *testing.T) {
	s := newSite(t, "")
	node := newNode(t, nil)
	link := s.bareLink(node)
	refused := func(method, path, mediaType string, sample inputtest.Sample) {
		request := transport.Request{Method: method, URI: path, Header: http.Header{"Content-Type": {mediaType}}, Body: []byte(sample.Text)}
		response := rig.Must(link.Do(t.Context(), request))(t)
		reply{s, method + " " + path, response.Code, response.Header, string(response.Body)}.
			is(http.StatusRequestEntityTooLarge, "edgeproxy refuses this body", sample.Cause)
	}
	s.staysSmall(s.proxy.Process, func() {
		for mediaType, samples := range expandingBodies() {
			for _, sample := range samples {
				refused(http.MethodPut, "/api/v1/nodes/"+node, mediaType, sample)
			}
		}
		refused(http.MethodPatch, "/api/v1/nodes/"+node, jsonPatch, inputtest.JSON()["empty maps"])
		// The proxy has no need to decode these, and still keeps them from the API server.
		refused(http.MethodPost, s.core("configmaps"), runtime.ContentTypeYAML, inputtest.YAML()["aliases of a scalar"])
		refused(http.MethodPut, s.core("configmaps/a"), runtime.ContentTypeYAML, inputtest.YAML()["aliases of a scalar"])
	})
}

func TestHeavyBodiesTakeTurns(t *testing.T) {
	s := newSite(t, "")
	e := s.join(nil)
	nobody := s.account(e, "nobody")
	body := "x:\n" + strings.Repeat("- a: b\n", 60_000)
	s.staysSmall(e.Process, func() {
		var requests sync.WaitGroup
		for range 8 {
			requests.Go(func() {
				r, err := s.try(t.Context(), nobody, http.MethodPut, s.core("configmaps/a"), body, "Content-Type", runtime.ContentTypeYAML)
				if err != nil || r.code != http.StatusForbidden {
					t.Errorf("got %d, %v", r.code, err)
				}
			})
		}
		requests.Wait()
	})
}

func TestLargeObjectsAndAnchorsAreWritten(t *testing.T) {
	s := newSite(t, "filters: [{type: strip}]")
	e := s.joinWriter(nil)
	s.grant(e.user(), fullRule("discovery.k8s.io", "endpointslices"), fullRule("apiextensions.k8s.io", "customresourcedefinitions"))
	s.await(e.Clients, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/absent", http.StatusNotFound)
	write := func(method, path, mediaType, body string, code int) reply {
		return rig.Must(s.try(t.Context(), e.Clients, method, path, body, "Content-Type", mediaType))(t).is(code)
	}

	const anchors = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a, labels: &l {k: &v value}}\ndata: {<<: *l, other: *v}\n"
	s.same("the data", s.patch(e.Clients, s.core("configmaps/a"), applyPatch, anchors).is(http.StatusCreated).field("data"), `{"k":"value","other":"value"}`)

	full := string(rig.Must(yaml.JSONToYAML([]byte(configMapJSON("a", strings.Repeat("- [{&a,*a}],1:\n", 1<<20/15)))))(t))
	write(http.MethodPut, s.core("configmaps/a"), runtime.ContentTypeYAML, full, http.StatusOK)

	slice := rig.EndpointSlice(s.namespace, "full", "web")
	for i := range 1000 {
		slice.Endpoints = append(slice.Endpoints, rig.Endpoint(fmt.Sprintf("10.0.%d.%d", i/250, i%250+1), e.Node))
	}
	slice.TypeMeta = metav1.TypeMeta{APIVersion: "discovery.k8s.io/v1", Kind: "EndpointSlice"}
	s.sendProtobuf(e.Clients, http.MethodPost, s.grouped("discovery.k8s.io/v1", "endpointslices"), slice).is(http.StatusCreated)
	s.sendProtobuf(e.Clients, http.MethodPut, s.grouped("discovery.k8s.io/v1", "endpointslices/full"), slice).is(http.StatusOK)

	group := unique("large") + ".example.com"
	properties := inputtest.Numbered(`"field%d":{"type":"object","description":"`+strings.Repeat("Words, ", 20)+`","properties":{"a":{"type":"string"}}},`, 5000)
	write(http.MethodPost, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions?dryRun=All", plainJSON, fmt.Sprintf(
		`{"apiVersion":"apiextensions.k8s.io/v1","kind":"CustomResourceDefinition","metadata":{"name":"things.%s"},
		"spec":{"group":%[1]q,"scope":"Cluster","names":{"kind":"Thing","plural":"things"},"versions":[{"name":"v1","served":true,"storage":true,
		"schema":{"openAPIV3Schema":{"type":"object","properties":{%s"last":{"type":"string"}}}}}]}}`, group, properties), http.StatusCreated)
}

func TestAReloadRefusesAConfigThatExpands(t *testing.T) {
	s := newSite(t, "")
	config := rig.Must(os.ReadFile(s.proxy.ConfigFile))(t)
	s.staysSmall(s.proxy.Process, func() {
		aliases := "deniedNodes: [&a " + strings.Repeat("a", 100_000) + strings.Repeat(", *a", 5000) + "]\n"
		rig.Check(t, rig.WriteFile(s.proxy.ConfigFile, append(config, aliases...)))
		rig.Check(t, s.proxy.Signal(syscall.SIGHUP))
		rig.Check(t, s.proxy.AwaitLog(t.Context(), "its aliases add more than 2 MiB"))
	})
	s.reload(topologyConfig)
}

func TestALongAnnotationGivesAShortWarning(t *testing.T) {
	s := newSite(t, "filters: [{type: strip}, {type: topology}]")
	e := s.join(nil)
	service := rig.Service(s.namespace, "web")
	service.Annotations = map[string]string{"openyurt.io/topologyKeys": strings.Repeat("x", 100_000)}
	rig.Check(t, cluster.ApplyObjects(t.Context(), service, rig.EndpointSlice(s.namespace, "web", "web", rig.Endpoint("10.0.0.1", e.Node))))
	s.awaitAddresses(e, "10.0.0.1")

	const advice = "use openyurt.io/nodepool"
	short := func(where, text string) {
		t.Helper()
		if !strings.Contains(text, advice) || strings.Contains(text, strings.Repeat("x", 512)) {
			t.Errorf("%s has %d bytes, want a short warning with its advice: %.3000s", where, len(text), text)
		}
	}
	rig.Check(t, s.proxy.AwaitLog(t.Context(), advice))
	short("the log", s.proxy.Log())
	short("the Events", s.await(cluster.Clients, s.core("events"), http.StatusOK, "UnknownTopology").body)

	run := func(args ...string) string {
		out, err := exec.CommandContext(t.Context(), rig.Must(rig.Edgeproxy())(t), args...).CombinedOutput()
		if err != nil {
			t.Fatalf("%v: %.3000s", err, out)
		}
		return string(out)
	}
	short("explain", run("explain", "--admin", s.proxy.AdminURL(), "--node", e.Node, "-n", s.namespace, "endpointslices/web"))
	manifests := filepath.Join(t.TempDir(), "web.json")
	objects := s.get(cluster.Clients, s.core("services/web")).body + s.get(cluster.Clients, s.grouped("discovery.k8s.io/v1", "endpointslices/web")).body
	rig.Check(t, rig.WriteFile(manifests, []byte(objects)))
	short("render", run("render", "--config", s.proxy.ConfigFile, "--node", e.Node, "-f", manifests, "--diff"))
}
