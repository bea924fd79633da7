package app

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const againstObjects = renderNode + `{apiVersion: v1, kind: Service, metadata: {name: s, managedFields: [{manager: kubectl}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {nodeName: edge, containers: [{name: main, image: old}]}}
---
{apiVersion: v1, kind: Secret, metadata: {name: key}, data: {key: hushAAAA}}`

func TestRenderAgainst(t *testing.T) {
	const (
		hide    = "{type: cel, name: hide, resources: [services], drop: true}"
		fail    = "{type: cel, name: fail, resources: [services], drop: true, match: object.absent}"
		label   = `{type: cel, name: label, resources: [services], patch: "[{'op': 'add', 'path': '/metadata/labels', 'value': {'a': 'b'}}]"}`
		swap    = `{type: cel, name: swap, resources: [pods], disruptive: true, patch: "[{'op': 'add', 'path': '/spec/containers/0/image', 'value': 'new'}]"}`
		noPods  = "{type: cel, name: no-pods, resources: [pods], disruptive: true, drop: true}"
		rekey   = `{type: cel, name: rekey, resources: [secrets], patch: "[{'op': 'add', 'path': '/data/key', 'value': 'hushBBBB'}]"}`
		nothing = "0 changed, 0 hidden, 0 shown, 0 held, 4 unchanged"
	)
	for _, c := range []struct {
		name, old, next string
		want            []string
		fails           bool
	}{
		{name: "the same", old: label, next: label, want: []string{nothing}},
		{name: "renamed and moved", old: label + "," + swap, next: swap + "," + strings.Replace(label, "label,", "other,", 1), want: []string{nothing}},
		{name: "for other nodes", next: "{type: cel, resources: [services], drop: true, nodeSelector: site=york}", want: []string{nothing}},
		{name: "hidden in both", old: hide, next: label + "," + hide, want: []string{nothing}},
		{name: "held in both", old: fail, next: fail, want: []string{nothing}, fails: true},
		{name: "hidden", next: hide, want: []string{"Service default/s: now hidden by hide\n", "0 changed, 1 hidden, 0 shown, 0 held, 3 unchanged"}},
		{name: "shown", old: hide, want: []string{"Service default/s: now shown, was hidden by hide\n", "0 hidden, 1 shown"}},
		{name: "held", old: hide, next: fail, want: []string{"s: now held, was hidden by hide: filter fail: match: ", "1 held"}, fails: true},
		{name: "no longer held", old: fail, want: []string{"s: now shown, was held by fail\n", "1 shown, 0 held"}},
		{name: "a rule is taken away", old: swap, want: []string{"p: changed, no longer by swap\n" + `! disruptive: it changes the image of container main from "new" to "old"`}},
		{name: "a pod is hidden", next: noPods, want: []string{"p: now hidden by no-pods\n! disruptive: it hides the pod"}},
		{name: "a Secret", next: rekey, want: []string{"-  key: (redacted)\n+  key: (redacted, new value)\n"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			got := renderStdin(t, "[{type: strip}, "+c.next+"]", againstObjects, "--diff", "--against", configWithFilters(t, "[{type: strip}, "+c.old+"]"))
			mustContain(t, got.stdout, c.want...)
			quiet := c.want[0] != nothing || strings.Count(got.stdout, "\n") == 1 && got.stderr == ""
			if (got.err != nil) != c.fails || !quiet || strings.Contains(got.stdout, "strip") || strings.Contains(got.stdout, "hush") {
				t.Errorf("got %+v", got)
			}
		})
	}

	got := renderStdin(t, "[{type: strip}, "+label+"]", againstObjects, "--against", configWithFilters(t, "[{type: strip}]"))
	const want = `Service default/s: changed by label
--- old config
+++ new config
@@ -1,5 +1,7 @@
 apiVersion: v1
 kind: Service
 metadata:
+  labels:
+    a: b
   name: s
   namespace: default

For node edge, against the old config: 1 changed, 0 hidden, 0 shown, 0 held, 3 unchanged.
`
	if diff := cmp.Diff(want, got.stdout); diff != "" || got.err != nil {
		t.Errorf("error %v\n%s", got.err, diff)
	}
}

func TestRenderAgainstComparesMoreThanFilters(t *testing.T) {
	const group = renderNode + "{apiVersion: apps.kubeedge.io/v1alpha1, kind: NodeGroup, metadata: {name: north}, spec: {nodes: [edge]}}"
	const on = "[]\ncontrollers: {nodeGroups: {enabled: true}}\ndeniedNodes: [edge]"
	got := renderStdin(t, on, group, "--against", configWithFilters(t, "[]"))
	mustContain(t, got.stdout, "Node edge: changed\n", "+    apps.kubeedge.io/belonging-to: north\n")
	mustContain(t, got.stderr, "deniedNodes now has edge")
	mustContain(t, renderStdin(t, "[]", group, "--against", configWithFilters(t, on)).stdout, "-    apps.kubeedge.io/belonging-to: north\n")

	got = renderStdin(t, "[{type: launch-priority}]", workload(ordered, two), "--against", configWithFilters(t, "[]"))
	mustContain(t, got.stdout, "A pod of Deployment default/w: changed by launch-priority")
	mustContain(t, got.stderr, "there is no Node named edge")
}

func TestRenderAgainstABadConfig(t *testing.T) {
	for file, words := range map[string]string{"": "is empty", "absent.yaml": "absent.yaml", configWithFilters(t, "[{type: absent}]"): "unknown filter type"} {
		got := renderStdin(t, "[]", renderNode, "--diff", "--against", file)
		if got.err == nil || got.stdout != "" {
			t.Fatalf("%q: got %+v", file, got)
		}
		mustContain(t, got.err.Error(), "--against", words)
	}
}
