package manifest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
)

const (
	nodeYAML    = "apiVersion: v1\nkind: Node\nmetadata:\n  name: edge\n"
	mapYAML     = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: c\ndata:\n  text: |\n    Zürich\n    ---\n    # kept\n"
	nodeJSON    = `{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "edge"}}`
	mapJSON     = `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}, "data": {"text": "Z\u00fcrich\n---\n# kept\n"}}`
	bothObjects = nodeYAML + "---\n" + mapYAML
)

func read(text string) (objects []Object, warnings []string, err error) {
	objects, err = Read([]string{"-"}, Options{Stdin: strings.NewReader(text), Warn: func(w string) { warnings = append(warnings, w) }})
	return objects, warnings, err
}

func names(objects []Object) string {
	var all []string
	for _, o := range objects {
		all = append(all, o.Resource.GroupResource().String()+" "+o.GetNamespace()+"/"+o.GetName())
	}
	return strings.Join(all, ", ")
}

func savedForms(t testing.TB) map[string]string {
	crlf := strings.ReplaceAll(bothObjects, "\n", "\r\n")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	if err != nil {
		t.Fatal(err)
	}
	return map[string]string{
		"clean": bothObjects, "CRLF": crlf, "mark": "\uFEFF" + bothObjects, "UTF-16": utf16,
		"empty documents": "%YAML 1.1\n---\n# a\n--- # b\n" + nodeYAML + "...\n---\n\n---\n" + mapYAML + "---",
		"JSON in a row":   "# a\n" + nodeJSON + "\n# b\n" + mapJSON,
		"JSON documents":  "--- " + nodeJSON + "\n---\n" + mapJSON,
		"JSON array":      "[" + nodeJSON + ",\n\t" + mapJSON + "]",
		"flow style":      "{apiVersion: v1, kind: Node, metadata: {name: edge, namespace: x, labels: {}}}\n---\n" + mapYAML,
		"List":            "apiVersion: v1\nkind: List\nitems:\n- " + nodeJSON + "\n- " + mapJSON + "\n",
		"typed list":      "apiVersion: v1\nkind: NodeList\nitems: [{metadata: {name: edge}}]\n---\n{kind: PodList, items: null}\n---\n" + mapYAML,
		"merge key":       "<<: {apiVersion: v1, kind: Pod}\nkind: Node\nmetadata: {name: edge}\n---\n" + mapYAML,
		"twice":           bothObjects + "---\n" + bothObjects,
	}
}

func TestManifestsAsPeopleSaveThem(t *testing.T) {
	want := []map[string]any{
		{"apiVersion": "v1", "kind": "Node", "metadata": map[string]any{"name": "edge"}},
		{
			"apiVersion": "v1", "kind": "ConfigMap", "metadata": map[string]any{"name": "c", "namespace": "default"},
			"data": map[string]any{"text": "Zürich\n---\n# kept\n"},
		},
	}
	for name, text := range savedForms(t) {
		objects, warnings, err := read(text)
		var got []map[string]any
		for _, o := range objects {
			got = append(got, o.Object)
		}
		if diff := cmp.Diff(want, got); err != nil || warnings != nil || diff != "" {
			t.Errorf("%s: error %v, warnings %q\n%s", name, err, warnings, diff)
		}
	}
}

func faults() map[string]string {
	return map[string]string{
		"# nothing\n":                     "found no Kubernetes objects in standard input",
		"hello":                           "standard input:1: this is not a Kubernetes object",
		nodeYAML + "---\na: b\n c: d\n":   "standard input: not valid YAML or JSON: line 7: ",
		nodeYAML + mapYAML:                `line 5: mapping key "apiVersion" already defined at line 1; remove one, or put ---`,
		nodeJSON + "\n{\"kind\": ":        "the value on line 2 is not valid JSON",
		`{"kind": "Pod", "kind": "Node"}`: `duplicate field "kind"`,
		"kind: {{ .Values.kind }}\n":      "if it is a template",

		nodeYAML + "spec: {<<: {}}\n" + mapYAML:                               "put --- between two objects",
		"{apiVersion: v1, kind: Node, metadata: {name: a}}\n" + nodeJSON:      "the document on line 1 is followed by text",
		"---\n apiVersion: v1\n kind: Node\n metadata: {name: a}\nspec: {}\n": "the document on line 2 is followed by text",

		nodeYAML + "---\nkind: Pod\nmetadata: {name: p}":                     "standard input:6: the Pod needs an apiVersion",
		"{apiVersion: v1, metadata: {name: p}}":                              "has no kind",
		"{apiVersion: v1, kind: Pod., metadata: {name: p}}":                  "is not a kind",
		"{apiVersion: v1, kind: service, metadata: {name: p}}":               "write kind Service with apiVersion v1",
		"{apiVersion: v1, kind: EndpointSlice, metadata: {name: p}}":         "apiVersion discovery.k8s.io/v1",
		"{apiVersion: v1, kind: List, items: [{apiVersion: v1, kind: Pod}]}": "items[0]: the Pod has no metadata.name",
		"{apiVersion: v1, kind: List, items: 1}":                             "not a list",
		nodeYAML + "  labels: {site: 1}\n":                                   "need quotes",
		nodeYAML + "  labels: {country: no}\n":                               "need quotes",
	}
}

func TestErrors(t *testing.T) {
	for text, want := range faults() {
		if _, _, err := read(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\n got %v\nwant %s", text, err, want)
		}
	}
}

func TestResources(t *testing.T) {
	var text string
	for _, kind := range [][2]string{
		{"v1", "Endpoints"}, {"discovery.k8s.io/v1", "EndpointSlice"}, {"storage.k8s.io/v1", "StorageClass"},
		{"a.io/v1", "Mouse"}, {"a.io/v1", "AzureIdentity"}, {"a.io/v1", "Gateway"}, {"a.io/v1", "Prometheus"},
		{"a.io/v1", "Service"}, {"a.io/v1", "AllowList"},
	} {
		text += fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: x}}\n---\n", kind[0], kind[1])
	}
	objects, _, err := read(text + `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: x},
		spec: {group: a.io, scope: Cluster, names: {kind: Mouse, plural: mice}}}`)
	const want = "endpoints default/x, endpointslices.discovery.k8s.io default/x, storageclasses.storage.k8s.io /x, " +
		"mice.a.io /x, azureidentities.a.io default/x, gateways.a.io default/x, prometheuses.a.io default/x, " +
		"services.a.io default/x, allowlists.a.io default/x, customresourcedefinitions.apiextensions.k8s.io /x"
	if got := names(objects); err != nil || got != want {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestIntegersStayExact(t *testing.T) {
	objects, _, err := read("{apiVersion: a.io/v1, kind: A, metadata: {name: x}, big: 9007199254740993}")
	if err != nil || objects[0].Object["big"] != int64(9007199254740993) {
		t.Errorf("got %v, %v", objects, err)
	}
}

func TestTheLaterOfTwoCounts(t *testing.T) {
	objects, warnings, err := read(nodeYAML + "---\n" + nodeYAML + "  labels: {a: b}\n")
	if err != nil || len(objects) != 1 || objects[0].GetLabels()["a"] != "b" {
		t.Errorf("got %v, %v", objects, err)
	}
	if diff := cmp.Diff([]string{"standard input:6: Node edge replaces the one in standard input:1"}, warnings); diff != "" {
		t.Error(diff)
	}
}

func TestAWrongFieldGivesAWarning(t *testing.T) {
	for text, want := range map[string]string{
		mapYAML + "  number: 1\n":        "would refuse ConfigMap c",
		nodeYAML + "labels: {site: a}\n": `Node edge: unknown field "labels"`,

		nodeYAML + "  labels: {site: 'a '}\n":                                  `metadata.labels: Invalid value: "a "`,
		"{apiVersion: a.io/v1, kind: A, metadata: {name: x, namespace: Shop}}": `metadata.namespace: Invalid value: "Shop"`,
	} {
		objects, warnings, err := read(text)
		if err != nil || len(objects) != 1 || len(warnings) != 1 || !strings.Contains(warnings[0], want) {
			t.Errorf("got %v, %q, %v; want the warning %s", objects, warnings, err, want)
		}
	}
}

func TestFolder(t *testing.T) {
	dir := t.TempDir()
	if err := os.Mkdir(filepath.Join(dir, "sub"), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.Symlink(dir, filepath.Join(dir, "loop")); err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"a.YML": nodeYAML, "sub/b.json": mapJSON, "README.md": "# a: b: c", "._a.yaml": "\x00\x05", "empty.yaml": "",
		"config.yaml": "apiVersion: edgeproxy.io/v1alpha1\nkind: ProxyConfig\n", "patch.json": `[{"op": "remove"}]`,
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for _, c := range []struct {
		recursive     bool
		want, skipped string
	}{
		{false, "nodes /edge", "config.yaml loop patch.json sub "},
		{true, "nodes /edge, configmaps default/c", "config.yaml loop patch.json "},
	} {
		skipped := ""
		objects, err := Read([]string{dir}, Options{Recursive: c.recursive, Warn: func(w string) {
			name, _, _ := strings.Cut(strings.TrimPrefix(w, dir)[1:], ":")
			skipped += name + " "
		}})
		if got := names(objects); err != nil || got != c.want || skipped != c.skipped {
			t.Errorf("recursive %t: got %s, skipped %s, error %v", c.recursive, got, skipped, err)
		}
	}
	for _, name := range []string{"config.yaml", "absent.yaml"} {
		path := filepath.Join(dir, name)
		if _, err := Read([]string{path}, Options{}); err == nil || !strings.HasPrefix(err.Error(), path+":") {
			t.Errorf("%s by name: got %v", name, err)
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, text := range savedForms(f) {
		f.Add(text)
	}
	for text := range faults() {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		objects, _, err := read(text)
		if err != nil && !strings.Contains(err.Error(), "standard input") {
			t.Errorf("the error does not name the file: %v", err)
		}
		for _, o := range objects {
			if o.GetName() == "" || o.Resource.Resource == "" || o.Resource.Version == "" {
				t.Errorf("got %v of resource %v", o.Object, o.Resource)
			}
		}
	})
}
