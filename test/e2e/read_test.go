package e2e

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"edgeproxy.io/edgeproxy/test/rig"
)

// TestRead holds an agent to the behaviour of the API server. Each case runs
// against both, as the same node, so a case that is wrong about Kubernetes
// fails in "apiserver".
func TestRead(t *testing.T) {
	t.Parallel()
	node := newNode(t, nil)
	group := unique("read") + ".example.com"
	rig.Check(t, cluster.Apply(t.Context(), fmt.Sprintf(readGadgetDefinition, group)))
	rig.Check(t, cluster.Grant(t.Context(), unique("read"), rig.User("system:node:"+node),
		rig.ReadRule("", "configmaps", "pods", "pods/status", "services", "nodes"),
		rig.ReadRule(group, "*")))

	t.Run("clients", func(t *testing.T) {
		t.Parallel()
		runClientSuite(t)
	})
	t.Run("versions", runVersionSuite)
	for name, connect := range map[string]func(*testing.T) *rig.Clients{
		"apiserver": func(t *testing.T) *rig.Clients { return rig.Must(cluster.AsNode(node))(t) },
		"agent": func(t *testing.T) *rig.Clients {
			return cluster.NewProxy(t, rig.ProxyOptions{}).NewAgent(t, rig.AgentOptions{Node: node}).Clients
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			runReadSuite(t, reader{Clients: connect(t), node: node, group: group})
		})
	}
}

func runReadSuite(t *testing.T, base reader) {
	for name, run := range map[string]func(*reader){
		"list":                  (*reader).testList,
		"get":                   (*reader).testGet,
		"scopes":                (*reader).testScopes,
		"label selectors":       (*reader).testLabelSelectors,
		"field selectors":       (*reader).testFieldSelectors,
		"paging":                (*reader).testPaging,
		"paging across a write": (*reader).testPagingAcrossWrite,
		"watch":                 (*reader).testWatch,
		"entering and leaving":  (*reader).testEnterAndLeave,
		"resume":                (*reader).testResume,
		"expired version":       (*reader).testExpiredVersion,
		"future version":        (*reader).testFutureVersion,
		"bookmarks":             (*reader).testBookmarks,
		"timeoutSeconds":        (*reader).testTimeout,
		"streaming list":        (*reader).testStreamingList,
		"informer":              (*reader).testInformer,
		"tables":                (*reader).testTables,
		"table watch":           (*reader).testTableWatch,
		"metadata":              (*reader).testMetadata,
		"protobuf":              (*reader).testProtobuf,
		"custom resources":      (*reader).testCustomResources,
		"discovery":             (*reader).testDiscovery,
		"errors":                (*reader).testErrors,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := base
			r.T, r.namespace = t, newNamespace(t)
			r.remove(rootCA)
			run(&r)
		})
	}
}

// reader is one case of the read suite: a test, the server under test, and a
// namespace that starts without ConfigMaps.
//
// An agent is a cache that may skip states, so each write waits until a list
// shows it. An agent's versions are its own: they are compared only with each other.
type reader struct {
	*testing.T
	*rig.Clients
	node, group, namespace string
}

func (r *reader) configMaps() typedcorev1.ConfigMapInterface {
	return r.Client.CoreV1().ConfigMaps(r.namespace)
}

func (r *reader) path(resource string) string {
	return "/api/v1/namespaces/" + r.namespace + "/" + resource
}

// put creates or updates a ConfigMap, with labels written as "a=b,c=d".
func (r *reader) put(name, value, labelList string) {
	r.Helper()
	rig.Check(r, cluster.ApplyObjects(r.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: r.namespace, Name: name, Labels: rig.Must(labels.ConvertSelectorToLabelsMap(labelList))(r)},
		Data:       map[string]string{"value": value},
	}))
	r.settle()
}

func (r *reader) remove(name string) {
	r.Helper()
	rig.Check(r, cluster.Client.CoreV1().ConfigMaps(r.namespace).Delete(r.Context(), name, metav1.DeleteOptions{}))
	r.settle()
}

// settle waits until the server's cache has the cluster's ConfigMaps.
func (r *reader) settle() {
	r.Helper()
	want := rig.Must(cluster.Client.CoreV1().ConfigMaps(r.namespace).List(r.Context(), metav1.ListOptions{}))(r)
	rig.Eventually(r, func() error {
		got, err := r.configMaps().List(r.Context(), metav1.ListOptions{ResourceVersion: "0"})
		if err != nil {
			return err
		}
		if diff := readDiff(want.Items, got.Items); diff != "" {
			return fmt.Errorf("the list differs from the cluster's (-want +got):\n%s", diff)
		}
		return nil
	})
}

// readDiff compares all but versions, and the type that only some encodings repeat.
func readDiff[T any](want, got T) string {
	return cmp.Diff(want, got, cmpopts.EquateEmpty(), cmpopts.IgnoreTypes(metav1.TypeMeta{}), cmpopts.IgnoreFields(metav1.ObjectMeta{}, "ResourceVersion"))
}

func (r *reader) list(options metav1.ListOptions) *corev1.ConfigMapList {
	r.Helper()
	return rig.Must(r.configMaps().List(r.Context(), options))(r)
}

// names returns the names in a list of any type, in its order and joined by spaces.
func (r *reader) names(list runtime.Object) string {
	r.Helper()
	var names []string
	for _, item := range rig.Must(meta.ExtractList(list))(r) {
		names = append(names, rig.Must(meta.Accessor(item))(r).GetName())
	}
	return strings.Join(names, " ")
}

// awaitNames waits until a list has these names.
func (r *reader) awaitNames(resource schema.GroupVersionResource, namespace string, options metav1.ListOptions, want string) {
	r.Helper()
	rig.Eventually(r, func() error {
		list, err := r.Dynamic.Resource(resource).Namespace(namespace).List(r.Context(), options)
		if err == nil && r.names(list) != want {
			return fmt.Errorf("%s with labels %q and fields %q: got %q, want %q", resource.Resource, options.LabelSelector, options.FieldSelector, r.names(list), want)
		}
		return err
	})
}

func (r *reader) equal(what string, got, want any) {
	r.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		r.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func (r *reader) version(text string) uint64 {
	r.Helper()
	return rig.Must(strconv.ParseUint(text, 10, 64))(r)
}

// open makes a GET without client-go's retries and decoding.
func (r *reader) open(path, accept string) (status int, contentType string, body io.Reader) {
	r.Helper()
	request := rig.Must(http.NewRequestWithContext(r.Context(), http.MethodGet, r.Config.Host+path, nil))(r)
	request.Header.Set("Accept", accept)
	config := rest.CopyConfig(r.Config)
	config.Timeout = rig.Patience
	response, err := rig.Must(rest.HTTPClientFor(config))(r).Do(request)
	rig.Check(r, err)
	r.Cleanup(func() { _ = response.Body.Close() })
	return response.StatusCode, response.Header.Get("Content-Type"), response.Body
}

// getJSON decodes a GET's answer, whatever its status, and returns that status.
func (r *reader) getJSON(path, accept string, into any) int {
	r.Helper()
	status, _, body := r.open(path, accept)
	data := rig.Must(io.ReadAll(body))(r)
	if err := json.Unmarshal(data, into); err != nil {
		r.Fatalf("GET %s: status %d: %v: %s", path, status, err, data)
	}
	return status
}
