package filtertest_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
	"edgeproxy.io/edgeproxy/pkg/filter/filtertest"
)

const (
	nodeA     = `{apiVersion: v1, kind: Node, metadata: {name: a}}`
	nodeB     = `{apiVersion: v1, kind: Node, metadata: {name: b}}`
	configMap = `{apiVersion: v1, kind: ConfigMap, metadata: {name: c}}`
)

// onConfigMaps is a filter that keeps every ConfigMap, unless the function fails.
type onConfigMaps func(*unstructured.Unstructured, *filter.Reader) error

func (onConfigMaps) Spec() filter.Spec {
	return filter.Spec{Resources: []schema.GroupResource{{Resource: "configmaps"}}}
}

func (f onConfigMaps) Apply(obj *unstructured.Unstructured, r *filter.Reader) (filter.Result, error) {
	return filter.Keep(), f(obj, r)
}

// recorder collects the failures that the rig reports.
type recorder struct{ failures string }

func (*recorder) Helper()                             {}
func (r *recorder) Errorf(format string, args ...any) { r.failures += fmt.Sprintf(format, args...) }
func (r *recorder) Fatalf(format string, args ...any) { r.Errorf(format, args...) }

func TestFaultyFiltersFailTheTest(t *testing.T) {
	for want, f := range map[string]onConfigMaps{
		"modified ConfigMap c": func(obj *unstructured.Unstructured, _ *filter.Reader) error {
			obj.SetLabels(map[string]string{"x": "y"})
			return nil
		},
		"modified Node a": func(_ *unstructured.Unstructured, r *filter.Reader) error {
			r.Object(filter.Nodes(), "", "a").Get().SetLabels(map[string]string{"x": "y"})
			return nil
		},
		"broken": func(*unstructured.Unstructured, *filter.Reader) error { return errors.New("broken") },
	} {
		var r recorder
		filtertest.New(&r, nodeA, f).Watch("a", filtertest.Object(t, configMap))
		if !strings.Contains(r.failures, want) {
			t.Errorf("got the failures %q, want %q", r.failures, want)
		}
	}
}

func TestManifestsAsPeopleSaveThem(t *testing.T) {
	listNodes := onConfigMaps(func(_ *unstructured.Unstructured, r *filter.Reader) error {
		r.List(filter.Nodes(), "")
		return nil
	})
	for name, manifests := range map[string]string{
		"documents":           "---\n" + nodeA + "\n--- # the second\n" + nodeB + "\n---\n# nothing\n",
		"CRLF and a BOM":      "\ufeff" + nodeA + "\r\n---\r\n" + nodeB + "\r\n",
		"a List from kubectl": "apiVersion: v1\nkind: List\nitems:\n- " + nodeA + "\n- " + nodeB,
	} {
		out := filtertest.New(t, manifests, listNodes).Watch("a", filtertest.Object(t, configMap))
		if got := filtertest.Reads(out); got != "nodes: 2 found" {
			t.Errorf("%s: read %q", name, got)
		}
	}
}

func TestBadManifestsFailTheTest(t *testing.T) {
	for manifests, want := range map[string]string{"{kind: Node, kind: Pod}": `"kind" already set`, "kind: [": "line 1"} {
		var r recorder
		filtertest.New(&r, manifests)
		if !strings.Contains(r.failures, want) {
			t.Errorf("%s: got the failures %q, want %q", manifests, r.failures, want)
		}
	}
}

func TestNumbersAreThoseOfTheProxy(t *testing.T) {
	content := filtertest.Object(t, `{whole: 9007199254740993, part: 0.5}`).Object
	if cow.Get(content, "whole") != int64(9007199254740993) || cow.Get(content, "part") != 0.5 {
		t.Errorf("got %#v", content)
	}
}
