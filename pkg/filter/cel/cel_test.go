package cel_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/cespare/xxhash/v2"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/cel"
	"edgeproxy.io/edgeproxy/pkg/filter/filtertest"
)

const (
	node      = "{apiVersion: v1, kind: Node, metadata: {name: edge, labels: {site: leeds, tier: edge}, annotations: {rack: r1}}}"
	configMap = "{apiVersion: v1, kind: ConfigMap, metadata: {name: c, namespace: ns, uid: u, resourceVersion: '7'}, data: {a: b}}"
	pod       = `
apiVersion: v1
kind: Pod
metadata: {name: p, namespace: ns}
spec:
  nodeName: edge
  initContainers: [{name: init, image: i}]
  containers: [{name: a, image: a}, {name: b, image: b}]
  ephemeralContainers: [{name: debug, image: d}]
status: {phase: Running}`
)

func dropping(match string) string {
	return fmt.Sprintf("{resources: [configmaps], drop: true, match: %q}", match)
}

func patching(patch string) string { return fmt.Sprintf("{resources: ['*'], patch: %q}", patch) }

func try(t *testing.T, options, object string) filter.Outcome {
	t.Helper()
	rig := filtertest.New(t, node, filtertest.Build(t, cel.Type(), options))
	return rig.Try("edge", filtertest.Object(t, object))
}

func fails(t *testing.T, options, object, want string) {
	t.Helper()
	if out := try(t, options, object); !out.Held || !strings.Contains(fmt.Sprint(out.Errors), want) {
		t.Errorf("%s\n got %v\nwant it held with %q", options, out.Errors, want)
	}
}

func TestRefusedAtLoad(t *testing.T) {
	for options, want := range map[string]string{
		"{drop: true}":            "resources: name at least one",
		"{resources: [services]}": "it does nothing",
		"{resources: [services], drop: true, patch: '[]'}":                  "both drop and patch",
		"{resources: [widgets], drop: true}":                                "not a built-in resource",
		"{resources: [services, pods], drop: true}":                         "disruptive: true",
		"{resources: ['*'], drop: true}":                                    "disruptive: true",
		"{resources: ['*.apps'], drop: true}":                               "wildcard",
		"{resources: [pods.v1.], drop: true}":                               "disruptive: true",
		dropping(" "):                                                       "match: the expression is empty",
		dropping("true &&\n  objet.x"):                                      "match: at 2:3: undeclared reference to 'objet'",
		dropping("node.lables.x == ''"):                                     "match: at 1:5: undefined field 'lables'; node has name, labels and annotations",
		dropping("node.labels.x == 1"):                                      "no matching overload",
		dropping("node.name"):                                               "match: at 1:5: the result has type string, but must be bool",
		dropping("node.labels[?'site'] == 'a'"):                             "unwrap the optional value",
		dropping("node.labels[?'site'] != object.data.site"):                "at 1:22: an optional value never equals a plain one",
		dropping("object.data.a == object.data.?b"):                         "never equals",
		dropping("node.labels[?'site'] in object.spec.sites"):               "never equals",
		dropping("object.data.a in [node.labels[?'a'], node.labels[?'b']]"): "never equals",
		dropping("object.metadata.labels[?'site'] != 'a'"):                  "never equals",
		dropping("object.metadata.labels[?'site'] in ['a', 'b']"):           "never equals",
		dropping("object.?x"):                                               "but must be bool",
		dropping("node.name.matches('(')"):                                  "match: at 1:19: invalid matches argument",
		dropping("node.name.all(x, true)"):                                  "match: at 1:5: ",
		patching("{'op': 'remove', 'path': '/a'}"):                          "patch: at 1:1: the result has type map(string, string)",
		patching("['a']"):                                                   "but must be a list of JSON Patch operations",
		patching("[{1: 2}]"):                                                "but must be a list",
		patching("[{'op': "):                                                "patch: at 1:9: Syntax error",
	} {
		filtertest.Refuses(t, cel.Type(), options, want)
	}
}

func TestNodeReads(t *testing.T) {
	const (
		site           = `this node's label site is "leeds"`
		allLabels      = "all of this node's labels"
		allAnnotations = "all of this node's annotations"
	)
	for _, c := range []struct{ match, reads, labels, annotations string }{
		{"object.data.a == 'b'", "", "", ""},
		{"node.labels['site'] == 'leeds'", site, "site", ""},
		{"node.labels.site == 'leeds'", site, "site", ""},
		{"node.labels[?'site'].orValue('') == 'leeds'", site, "site", ""},
		{"node.labels.?site.hasValue()", site, "site", ""},
		{"node.?labels[?'site'].orValue('') == 'leeds'", site, "site", ""},
		{"'site' in node.labels", site, "site", ""},
		{"has(node.labels) && has(node.labels.site)", site, "site", ""},
		{"!has(node.labels.zone)", "this node's label zone is not set", "zone", ""},
		{"true || node.name == '' || node.labels.tier == ''", "", "tier", ""},
		{"node.name == 'edge'", `this node's name is "edge"`, "", ""},
		{"node.annotations['rack'] == 'r1'", `this node's annotation rack is "r1"`, "", "rack"},
		{"['site'].all(k, k in node.labels)", site, "*", ""},
		{"node.labels['si' + 'te'] == 'leeds'", site, "*", ""},
		{"cel.bind(n, node, n.labels.site == 'leeds')", site, "*", "*"},
		{"dyn(node).labels.site == 'leeds'", site, "*", "*"},
		{"[{'labels': 1}].all(node, node.labels == 1)", "", "", ""},
		{"[1].all(node, .node.labels.site == 'leeds')", site, "site", ""},
		{"size(node.labels) == 2", allLabels, "*", ""},
		{"node.labels.exists(k, k == 'tier')", allLabels, "*", ""},
		{"node.labels.exists(k, v, v == 'leeds')", allLabels, "*", ""},
		{"node.annotations == {'rack': 'r1'}", allAnnotations, "", "*"},
	} {
		out := try(t, dropping(c.match), configMap)
		if out.Object != nil || out.Held {
			t.Errorf("%s: no match; errors: %v", c.match, out.Errors)
		}
		if got := strings.Join(out.Trace[0].Reads, "\n"); got != c.reads {
			t.Errorf("%s: read %q, want %q", c.match, got, c.reads)
		}
		spec := filtertest.Build(t, cel.Type(), dropping(c.match)).Spec()
		if !slices.Equal(spec.NodeLabels, strings.Fields(c.labels)) || !slices.Equal(spec.NodeAnnotations, strings.Fields(c.annotations)) {
			t.Errorf("%s: declared labels %v and annotations %v", c.match, spec.NodeLabels, spec.NodeAnnotations)
		}
	}
}

func TestARuleRunsOncePerLabelValue(t *testing.T) {
	runs := 0
	rule := filtertest.Build(t, cel.Type(), patching("[{'op': 'add', 'path': '/data/site', 'value': node.labels['site']}]"))
	chain, err := filter.NewChain([]filter.Step{{Name: "rule", Filter: rule}}, func(o filter.Observation) {
		if o.Reused == 0 {
			runs++
		}
	})
	if err != nil {
		t.Fatal(err)
	}
	compact := func(manifest string) *cache.Object {
		o, err := cache.NewObject(filtertest.Object(t, manifest))
		if err != nil {
			t.Fatal(err)
		}
		return o
	}
	shared := filter.NewShared(chain, cache.New(nil, cache.Options{}), func(_ schema.GroupVersionResource, _ *cache.Object, out filter.Outcome) (string, uint64) {
		site, _, _ := unstructured.NestedString(out.Object.Object, "data", "site")
		return site, xxhash.Sum64String(site)
	})
	source := compact(configMap)
	for i := range 30 {
		name, site := fmt.Sprint("n", i), fmt.Sprint("s", i%3)
		target := filter.NewTarget(name, compact(fmt.Sprintf("{kind: Node, metadata: {name: %s, labels: {host: %[1]s, site: %s}}}", name, site)))
		if got := shared.Get(schema.GroupVersionResource{Version: "v1", Resource: "configmaps"}, source, target); got != site {
			t.Errorf("%s got %q, want %q", name, got, site)
		}
	}
	if runs != 3 {
		t.Errorf("the rule ran %d times for 3 sites", runs)
	}
}

func TestUnchanged(t *testing.T) {
	for _, options := range []string{
		dropping("object.metadata.?labels[?'scope'].orValue('') == 'cloud'"),
		dropping("object.data.?a == node.labels[?'site'] || object.data.?a in [optional.none()] || object.data.a in [?node.labels[?'x']]"),
		dropping("object.data[?'a'] == node.labels[?'site'] || cel.bind(a, object.data[?'a'], a == optional.none())"),
		dropping("object.data[?'a'] in ['site'].map(k, node.labels[?k]) || object.data.a in []"),
		patching("[]"),
		patching("[{'op': 'replace', 'path': '/data/a', 'value': 'b'}]"),
		patching("[{'op': 'test', 'path': '/data/a', 'value': 'b'}]"),
	} {
		if out := try(t, options, configMap); !out.Unchanged || len(out.Errors) > 0 {
			t.Errorf("%s: got %v, %v", options, out.Object, out.Errors)
		}
	}
}

func TestPatchKeepsValuesExact(t *testing.T) {
	const head = "{apiVersion: example.com/v1, kind: Widget, metadata: {name: w}, big: 9007199254740993, "
	out := try(t, patching(`[
		{'op': 'add', 'path': '/a~1b', 'value': [object.big + 2, 3u, 0.5, null, true, b'hi', duration('90s'), '<&>', {}, []]},
		{'op': 'copy', 'from': '/big', 'path': '/copied'},
		{'op': 'move', 'from': '/old', 'path': '/new'},
		{'op': 'add', 'path': '/labels', 'value': node.labels}]`), head+"old: 1}")
	filtertest.Equal(t, out.Object, head+`new: 1, copied: 9007199254740993, labels: {site: leeds, tier: edge},
		a/b: [9007199254740995, 3, 0.5, null, true, aGk=, 90s, '<&>', {}, []]}`)
}

func TestMapsIterateInKeyOrder(t *testing.T) {
	const object = "{apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: {e: v, d: v, c: v, b: v, a: v, f: v, g: v}}"
	for range 10 {
		if out := try(t, dropping(`object.data.map(k, k).join() == 'abcdefg' && node.labels.map(k, k) == ['site', 'tier'] &&
			{3: 'c', 1: 'a', 2: 'b'}.transformList(k, v, v).join() == 'abc'`), object); out.Object != nil || out.Held {
			t.Fatalf("out of order; errors: %v", out.Errors)
		}
	}
}

func TestErrorsAtRunTime(t *testing.T) {
	add := func(path, value string) string {
		return patching(fmt.Sprintf("[{'op': 'add', 'path': '%s', 'value': %s}]", path, value))
	}
	const huge = "lists.range(1000).all(a, lists.range(1000).all(b, true))"
	// The race detector slows a loop so much that the time limit would come before the default cost.
	frugal := func(match string) string { return strings.Replace(dropping(match), "{", "{costLimit: 5000, ", 1) }
	for options, want := range map[string]string{
		dropping("node.labels.zone == 'a'"):          "no such key: zone; guard it with has()",
		dropping("object.data.a"):                    "match: the result has type string, not bool",
		dropping("1 / (size(object.data) - 1) == 0"): "match: at 1:3: it failed: division by zero",
		dropping("size(lists.range(100001)) > 0"):    "cost limit of 100000",
		frugal(huge):                                                            "cost limit of 5000",
		frugal(huge + " || true"):                                               "cost limit",
		patching("object.data"):                                                 "has type map, not list",
		patching("[object.data.a]"):                                             "operation 0: it is not a map",
		patching("[{'op': 'set', 'path': '/a'}]"):                               `op is "set"`,
		patching("[{'op': 'add', 'path': '/a'}]"):                               "add needs a value",
		patching("[{'op': 'move', 'path': '/a'}]"):                              "from must be a JSON Pointer",
		patching("[{'op': 'remove', 'path': '/data/z'}]"):                       "does not apply",
		patching("[{'op': 'replace', 'path': '/data/z', 'value': ''}]"):         "does not apply",
		patching("[{'op': 'test', 'path': '/data/a', 'value': 'z'}]"):           "does not apply",
		patching("[{'op': 'remove', 'path': '/metadata/resourceVersion'}]"):     "the object's resourceVersion",
		patching("[{'op': 'replace', 'path': '', 'value': []}]"):                "not an object",
		add("data/a", "'c'"):                                                    "path must be a JSON Pointer",
		add("/metadata/labels/a", "'c'"):                                        "does not apply",
		add("/data/example.com/a", "'c'"):                                       "is written ~1",
		add("/data/a", "object.data.a + 1"):                                     "convert it with",
		add("/data/a", "1"):                                                     "clients cannot decode",
		add("/data/a", "node.labels[?'site']"):                                  "orValue()",
		add("/x", "{1: 2}"):                                                     "key of type int",
		add("/x", "node"):                                                       "JSON does not have",
		add("/x", "0.0 / 0.0"):                                                  "NaN",
		add("/x", "lists.range(400).map(x, '"+strings.Repeat("x", 10_000)+"')"): "larger than 3 MiB",
		add("/x", "cel.bind(a, lists.range(2000), a.map(x, a))"):                "limit of 32 MiB",
		dropping("size(lists.range(90000).distinct()) > 0"):                     "match: it passed the limit of 32 MiB",
		add("/kind", "'Secret'"):                                                "kind",
		add("/metadata/name", "'d'"):                                            "name",
		add("/metadata/namespace", "'d'"):                                       "namespace",
		add("/metadata/uid", "'d'"):                                             "uid",
		add("/metadata/resourceVersion", "'8'"):                                 "the object's resourceVersion",
		add("/metadata/deletionTimestamp", "'2030-01-01T00:00:00Z'"):            "the object's deletionTimestamp",
	} {
		fails(t, options, configMap, want)
	}
	fails(t, patching("cel.bind(ops, lists.range(100).map(i, {'op': 'remove', 'path': '/a'}), lists.range(101).map(i, ops).flatten())"),
		configMap, "more than 10000 operations")
	fails(t, add("/spec/overhead", "{'cpu': '1e-999999999'}"), pod, "more than 1000 digits")
	fails(t, patching("[{'op': 'remove', 'path': '/metadata/deletionTimestamp'}]"),
		"{apiVersion: v1, kind: Pod, metadata: {name: p, deletionTimestamp: '2030-01-01T00:00:00Z'}}", "the object's deletionTimestamp")
}

func TestErrorsDoNotQuoteASecret(t *testing.T) {
	const secret = "{apiVersion: v1, kind: Secret, metadata: {name: s}, data: {key: aHVudGVy}}"
	for _, patch := range []string{
		"[{'op': node.labels[object.data.key]}]",
		"[{'op': timestamp(object.data.key)}]",
		"[{'op': object.data.key}]",
		"[{'op': 'remove', 'path': '/' + object.data.key}]",
		"[{'op': 'add', 'path': '/metadata/creationTimestamp', 'value': object.data.key}]",
	} {
		if out := try(t, patching(patch), secret); !out.Held || strings.Contains(fmt.Sprint(out.Errors), "aHVudGVy") {
			t.Errorf("%s: got %v", patch, out.Errors)
		}
	}
}

func TestDisruptivePatches(t *testing.T) {
	for _, operation := range []string{
		"'op': 'replace', 'path': '/spec/containers/1/image', 'value': 'x'",
		"'op': 'replace', 'path': '/spec/initContainers/0/image', 'value': 'x'",
		"'op': 'replace', 'path': '/spec/ephemeralContainers/0/image', 'value': 'x'",
		"'op': 'remove', 'path': '/spec/containers/0/image'",
		"'op': 'copy', 'from': '/spec/containers/0/image', 'path': '/spec/containers/1/image'",
		"'op': 'remove', 'path': '/spec/containers/0'",
		"'op': 'remove', 'path': '/spec/initContainers'",
		"'op': 'replace', 'path': '/spec/containers/0/name', 'value': 'x'",
		"'op': 'add', 'path': '/spec/containers/-', 'value': {'name': 'a', 'image': 'x'}",
		"'op': 'replace', 'path': '/spec/containers', 'value': [{'name': 'b', 'image': 'a'}, {'name': 'a', 'image': 'b'}]",
		"'op': 'replace', 'path': '/spec', 'value': {'nodeName': 'edge'}",
		"'op': 'replace', 'path': '/status/phase', 'value': 'Failed'",
		"'op': 'add', 'path': '/metadata/annotations', 'value': {'kubernetes.io/config.mirror': ''}",
	} {
		patch := "[{" + operation + "}]"
		fails(t, patching(patch), pod, "disruptive: true")
		if out := try(t, fmt.Sprintf("{resources: [pods], disruptive: true, patch: %q}", patch), pod); out.Object == nil || out.Unchanged {
			t.Errorf("%s with disruptive: true: not applied: %v", patch, out.Errors)
		}
	}
	for _, operation := range []string{
		"'op': 'add', 'path': '/metadata/labels', 'value': {'a': 'b'}",
		"'op': 'add', 'path': '/spec/containers/0', 'value': {'name': 'new', 'image': 'x'}",
		"'op': 'move', 'from': '/spec/containers/0', 'path': '/spec/containers/1'",
	} {
		if out := try(t, patching("[{"+operation+"}]"), pod); out.Object == nil || out.Unchanged {
			t.Errorf("%s: not applied: %v", operation, out.Errors)
		}
	}
	fails(t, patching("[{'op': 'remove', 'path': '/spec/nodeName'}]"), pod, "nodeName")
	if out := try(t, "{resources: [pods], drop: true, disruptive: true}", pod); out.Object != nil || out.Held {
		t.Errorf("a disruptive drop left the pod: %v", out.Errors)
	}
}
