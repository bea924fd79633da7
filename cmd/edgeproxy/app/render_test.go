package app

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"
)

const renderNode = "{apiVersion: v1, kind: Node, metadata: {name: edge, labels: {site: leeds}}}\n---\n"

func renderStdin(t *testing.T, filters, manifests string, flags ...string) invocation {
	t.Helper()
	args := append([]string{"render", "--config", configWithFilters(t, filters), "--node", "edge", "-f", "-"}, flags...)
	return invoke(t.Context(), strings.NewReader(manifests), args...)
}

func mustContain(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from\n%s", part, text)
		}
	}
}

func TestRenderPrintsOneList(t *testing.T) {
	const filters = `
- {type: cel, name: hide, resources: [nodes], drop: true}
- {type: cel, name: site, resources: [configmaps], patch: "[{'op': 'add', 'path': '/data', 'value': {'site': node.labels.site}}]"}`
	const want = `{"apiVersion":"v1","items":[{"apiVersion":"v1","data":{"site":"leeds"},"kind":"ConfigMap",` +
		`"metadata":{"name":"c","namespace":"default"}}],"kind":"List"}`
	for format, start := range map[string]string{"yaml": "apiVersion: v1\n", "json": "{\n"} {
		got := renderStdin(t, filters, renderNode+"{apiVersion: v1, kind: ConfigMap, metadata: {name: c}}", "-o", format)
		list, err := yaml.YAMLToJSON([]byte(got.stdout))
		if err != nil || got.err != nil || got.stderr != "" || string(list) != want || !strings.HasPrefix(got.stdout, start) {
			t.Errorf("%s: got %+v, %v", format, got, err)
		}
	}
	mustContain(t, renderStdin(t, filters, renderNode).stdout, "items: []")
}

func TestRenderWarns(t *testing.T) {
	got := renderStdin(t, "[{type: launch-priority}]", `{apiVersion: v1, kind: Pod, metadata: {name: p},
		spec: {containers: [{name: a, env: [{name: KRUISE_CONTAINER_PRIORITY, value: high}]}, {name: b}]}}`)
	if got.err != nil {
		t.Fatal(got.err)
	}
	mustContain(t, got.stderr, "warning: there is no Node named edge", "warning: Pod default/p: filter launch-priority: ")
	mustContain(t, got.stdout, "kind: Pod")
}

func TestRenderWarnsOfASingularResource(t *testing.T) {
	const manifests = renderNode + "{apiVersion: example.com/v1, kind: Widget, metadata: {name: w}}"
	for resource, want := range map[string]string{
		"widgets.example.com": "",
		"widget.example.com":  "warning: filter cel: widget.example.com matches nothing; write the plural, widgets.example.com\n",
	} {
		if got := renderStdin(t, "[{type: cel, drop: true, resources: ["+resource+"]}]", manifests); got.err != nil || got.stderr != want {
			t.Errorf("%s: got %+v", resource, got)
		}
	}
}

func TestRenderFailsOnlyIfAnObjectIsHeld(t *testing.T) {
	const manifests = renderNode + "{apiVersion: v1, kind: Service, metadata: {name: s}}"
	const rule = "[{type: cel, resources: [services], drop: true, match: object.absent, onError: "

	held := renderStdin(t, rule+"hold}]", manifests)
	mustContain(t, held.stderr, "Service default/s: filter cel: match: ", "(held: ")
	if held.err == nil || strings.Contains(held.stdout, "Service") || !strings.Contains(held.stdout, "kind: Node") {
		t.Errorf("hold: got %+v", held)
	}
	passed := renderStdin(t, rule+"pass}]", manifests)
	mustContain(t, passed.stderr, "(passed on as it was)")
	if passed.err != nil || !strings.Contains(passed.stdout, "Service") {
		t.Errorf("pass: got %+v", passed)
	}
}

func TestRenderDiffFlagsWhatIsDisruptive(t *testing.T) {
	got := renderStdin(t, `
- {type: cel, name: hide, resources: [pods], disruptive: true, drop: true, match: "object.metadata.name == 'a'"}
- {type: cel, name: swap, resources: [pods], disruptive: true, patch: "[{'op': 'add', 'path': '/spec/containers/0/image', 'value': 'new'}]"}
- {type: cel, name: elsewhere, resources: [services], drop: true, nodeSelector: site=york}`,
		renderNode+`{apiVersion: v1, kind: Pod, metadata: {name: a}}
---
{apiVersion: v1, kind: Pod, metadata: {name: b}, spec: {containers: [{name: main, image: old}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: s}}`, "--diff")
	const want = `Pod default/a: hidden by hide
! disruptive: it hides the pod, which kills it

Pod default/b: changed by swap
! disruptive: it changes the image of container main from "old" to "new", which restarts it
--- before swap
+++ after swap
@@ -5,5 +5,5 @@
   namespace: default
 spec:
   containers:
-  - image: old
+  - image: new
     name: main

For node edge: 1 changed, 1 hidden, 0 held, 2 unchanged.
`
	if diff := cmp.Diff(want, got.stdout); diff != "" || got.err != nil {
		t.Errorf("error %v\n%s", got.err, diff)
	}
}

func TestRenderDiffHidesSecretData(t *testing.T) {
	got := renderStdin(t, `
- type: strip
- type: cel
  resources: [secrets]
  patch: >-
    [{'op': 'copy', 'from': '/data/key', 'path': '/metadata/generateName'},
     {'op': 'add', 'path': '/metadata/finalizers', 'value': [object.stringData.plain]},
     {'op': 'replace', 'path': '/data/key', 'value': 'hush' + 'hush'}]`,
		renderNode+`{apiVersion: v1, kind: Secret, data: {key: hushAAAA}, stringData: {plain: hushB},
			metadata: {name: s, annotations: {kubectl.kubernetes.io/last-applied-configuration: hushC}}}`, "--diff")
	mustContain(t, got.stdout, "Secret default/s: changed by strip", "-  key: (redacted)\n+  key: (redacted, new value)\n")
	if got.err != nil || strings.Contains(got.stdout+got.stderr, "hush") {
		t.Errorf("got %+v", got)
	}
}

func TestRenderStopsWhileWaitingForStdin(t *testing.T) {
	stdin, typist := io.Pipe()
	defer func() { _ = typist.Close() }()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if got := invoke(ctx, stdin, "render", "--config", configWithFilters(t, "[]"), "--node", "a", "-f", "-"); !errors.Is(got.err, context.Canceled) {
		t.Errorf("got %+v", got)
	}
}
