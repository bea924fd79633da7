package stepdiff

import (
	"testing"

	"edgeproxy.io/edgeproxy/pkg/filter/filtertest"
	"edgeproxy.io/edgeproxy/pkg/filter/strip"
)

func TestSummary(t *testing.T) {
	const object = `{apiVersion: v1, kind: Widget, items: [{a: 1, b: 1}, {a: 2}], data: {a: 1, b: 1, c: 1, d: 1, e: 1, f: 1},
  metadata: {name: w, managedFields: [{}], annotations: {example.com/log: x}}}`
	for fields, want := range map[string]string{
		"[]":                        "removed /metadata/managedFields",
		"[/items/*/a]":              "removed /items/*/a, /metadata/managedFields",
		"[/items/0]":                "removed /items (1 of 2 items), /metadata/managedFields",
		"[/metadata/annotations/*]": "removed /metadata/annotations/example.com~1log, /metadata/managedFields",
		"[/data/*, /items/*]":       "removed /data/a, /data/b, /data/c, /data/d, /data/e, /data/f, and 2 more",
	} {
		step := filtertest.New(t, "", filtertest.Build(t, strip.Type(), "fields: "+fields)).Watch("n", filtertest.Object(t, object)).Trace[0]
		if got := Summary(step); got != want {
			t.Errorf("%s: got %q, want %q", fields, got, want)
		}
		if step.Restorable = false; Summary(step) != "" {
			t.Errorf("%s: a step that may also add fields is summed up", fields)
		}
	}
}
