package strip_test

import (
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"pgregory.net/rapid"

	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/filtertest"
	"edgeproxy.io/edgeproxy/pkg/filter/strip"
	"edgeproxy.io/edgeproxy/test/mangle"
)

const (
	managed     = `managedFields: [{manager: kubectl}]`
	lastApplied = `kubectl.kubernetes.io/last-applied-configuration: "{}"`
	bookkeeping = managed + `, annotations: {` + lastApplied + `}`
)

func widget(metadata, spec string) string {
	return `{apiVersion: example.com/v1, kind: Widget, metadata: {name: w, ` + metadata + `}, spec: {` + spec + `}}`
}

func newRig(t filtertest.T, options string) *filtertest.Rig {
	return filtertest.New(t, "", filtertest.Build(t, strip.Type(), options))
}

func TestStrip(t *testing.T) {
	for _, tt := range []struct{ name, options, in, want string }{
		{"defaults", "", widget(bookkeeping, "a: 1"), widget("", "a: 1")},
		{"other annotations stay", "", widget(`annotations: {a: b, `+lastApplied+`}`, ""), widget(`annotations: {a: b}`, "")},
		{"nothing to remove", "", widget(`annotations: {a: b}`, "a: 1"), widget(`annotations: {a: b}`, "a: 1")},
		{"keepManagedFields", "keepManagedFields: true", widget(bookkeeping, ""), widget(managed, "")},
		{"keepLastApplied", "keepLastApplied: true", widget(bookkeeping, ""), widget(`annotations: {`+lastApplied+`}`, "")},
		{"a listed resource", "resources: [pods, widgets.example.com]", widget(bookkeeping, ""), widget("", "")},
		{"another resource", "resources: [pods, widgets.example.org]", widget(bookkeeping, ""), widget(bookkeeping, "")},

		{"fields", "fields: [/spec/a, /spec/b/c]", widget("", "a: null, b: {c: 1, d: 2}"), widget("", "b: {d: 2}")},
		{"escapes", "fields: [/spec/a~1b, /spec/~01]", widget("", `a/b: 1, "~1": 2, /: 3`), widget("", "/: 3")},
		{"every item", "fields: [/spec/l/*/a]", widget("", "l: [{a: 1, b: 2}, {b: 3}, 4, null]"), widget("", "l: [{b: 2}, {b: 3}, 4, null]")},
		{"every value", "fields: [/spec/*/a]", widget("", "m: {a: 1}, o: {a: 2, b: 3}"), widget("", "m: {}, o: {b: 3}")},
		{"a last wildcard empties", "{fields: [/spec/*/*], resources: [widgets.example.com]}", widget("", "l: [1], m: {a: 1}, s: 1"), widget("", "l: [], m: {}, s: 1")},
		{"indexes refer to the original", "fields: [/spec/l/0, /spec/l/1, /spec/l/9]", widget("", "l: [a, b, c]"), widget("", "l: [c]")},
		{"a wildcard beside a key", "fields: [/spec/*/a, /spec/containers/*/terminationMessagePath, /spec/containers/0/env/*, /spec/m/b]", widget("", "m: {a: 1, b: 2}, o: {a: 1, b: 2}"), widget("", "m: {}, o: {b: 2}")},
		{"a field and its parent", "fields: [/spec/m/a, /spec/m]", widget("", "m: {a: 1, b: 2}"), widget("", "")},
		{"a path through a scalar", "fields: [/spec/a/b]", widget("", "a: 1"), widget("", "a: 1")},
	} {
		t.Run(tt.name, func(t *testing.T) {
			out := newRig(t, tt.options).Watch("n1", filtertest.Object(t, tt.in))
			filtertest.Equal(t, out.Object, tt.want)
			if out.Unchanged != (tt.in == tt.want) {
				t.Errorf("Unchanged is %t", out.Unchanged)
			}
		})
	}
}

func TestWritesAreRestoredNotRefused(t *testing.T) {
	chain, err := filter.NewChain([]filter.Step{{Name: "strip", Filter: filtertest.Build(t, strip.Type(), "")}}, nil)
	if err != nil {
		t.Fatal(err)
	}
	pods := schema.GroupResource{Resource: "pods"}
	if !chain.AppliesTo(pods) || chain.Shields(pods) {
		t.Error("strip must apply to pods, and be restorable")
	}
}

func TestBadOptions(t *testing.T) {
	for options, words := range map[string]string{
		"fields: [/apiVersion]":                            "remove apiVersion",
		"fields: [/kind]":                                  "remove kind",
		"fields: [/*]":                                     "remove apiVersion",
		"fields: [/metadata]":                              "remove metadata.name",
		"fields: [/metadata/*]":                            "remove metadata.name",
		"fields: [/*/namespace]":                           "remove metadata.namespace",
		"fields: [/metadata/uid]":                          "remove metadata.uid",
		"fields: [/metadata/resourceVersion]":              "remove metadata.resourceVersion",
		"fields: [/status, /metadata/deletionTimestamp]":   `fields[1] is "/metadata/deletionTimestamp"`,
		"fields: [/spec]":                                  "spec.nodeName",
		"{fields: [/spec/nodeName], resources: [pods]}":    "spec.nodeName",
		`fields: [""]`:                                     "starts with a slash",
		"fields: [status.images]":                          "starts with a slash",
		"fields: [/status/]":                               "empty segment",
		"fields: [/metadata/annotations/example.com/log]":  "as ~1",
		"fields: [/a~b]":                                   "stray ~",
		"resources: []":                                    "name at least one",
		"resources: [deployments.app]":                     `write "deployments.apps"`,
		"resources: [widgets]":                             "not a built-in resource",
		"fields: [/spec/containers]":                       "spec.containers",
		"fields: [/spec/containers/1]":                     "spec.containers",
		"fields: [/spec/containers/*/image]":               "spec.containers",
		"fields: [/spec/containers/0/*]":                   "spec.containers",
		"fields: [/*/*/*/name]":                            "spec.containers",
		"fields: [/spec/initContainers/*]":                 "spec.initContainers",
		"fields: [/spec/ephemeralContainers/*/image]":      "spec.ephemeralContainers",
		"{resources: [Pod], fields: [/spec]}":              "spec.nodeName",
		"resources: [apps/deployments]":                    "plural[.group]",
		"{keepManagedFields: true, keepLastApplied: true}": "nothing to strip",
	} {
		filtertest.Refuses(t, strip.Type(), options, words)
	}
	filtertest.Build(t, strip.Type(), "{fields: [/spec, /metadata/labels/*], resources: [deployments.apps]}")
	filtertest.Build(t, strip.Type(), "{fields: [/spec/containers/*/image], resources: [widgets.example.com]}")
	filtertest.Build(t, strip.Type(), "fields: [/spec/*/a, /spec/template/spec/containers, /status/containerStatuses/*/image]")
}

func TestGarbageIsStrippedInOnePass(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rig := newRig(t, "{fields: [/spec/*/*/a, /spec/m/b], resources: [widgets.example.com]}")
		out := rig.Watch("n1", mangle.Object(t, filtertest.Object(t, widget(bookkeeping, "l: [{a: 1}, {b: 2}], m: {k: {a: 1}, b: 2}"))))
		if out.Object == nil || !rig.Watch("n1", out.Object).Unchanged {
			t.Errorf("got %v", out.Object)
		}
	})
}
