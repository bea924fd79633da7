package strip_test

import (
	"testing"

	"edgeproxy.io/edgeproxy/pkg/filter/filtertest"
	"edgeproxy.io/edgeproxy/pkg/filter/strip"
)

func TestANodeKeepsWhatItsKubeletReconciles(t *testing.T) {
	const (
		node = "{apiVersion: v1, kind: Node, "
		pod  = "{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {nodeName: own}, "
	)
	for _, tt := range []struct{ fields, in, own, other string }{
		{
			"[/status/images, /metadata/labels/*]",
			node + "metadata: {name: own, managedFields: [{}], labels: {kubernetes.io/os: linux, a: b}}, status: {images: [{sizeBytes: 1}]}}",
			node + "metadata: {name: own, labels: {kubernetes.io/os: linux}}, status: {images: [{sizeBytes: 1}]}}",
			node + "metadata: {name: own, labels: {}}, status: {}}",
		},
		{"[/status/conditions/*/message]", pod + "status: {conditions: [{message: m}]}}", pod + "status: {conditions: [{message: m}]}}", pod + "status: {conditions: [{}]}}"},
		{"[/status]", pod + "status: {phase: Running}}", pod + "status: {phase: Running}}", pod + "}"},
	} {
		rig := filtertest.New(t, "", filtertest.Build(t, strip.Type(), "fields: "+tt.fields))
		own := rig.Watch("own", filtertest.Object(t, tt.in))
		filtertest.Equal(t, own.Object, tt.own)
		if own.Unchanged != (tt.own == tt.in) {
			t.Errorf("%s: unchanged is %t", tt.fields, own.Unchanged)
		}
		filtertest.Equal(t, rig.Watch("other", filtertest.Object(t, tt.in)).Object, tt.other)
	}

	byDefault := filtertest.New(t, "", filtertest.Build(t, strip.Type(), ""))
	if reads := filtertest.Reads(byDefault.Watch("own", filtertest.Object(t, node+"metadata: {name: own, managedFields: [{}]}, status: {phase: Running}}"))); reads != "" {
		t.Errorf("nodes do not share the result, as it read: %s", reads)
	}
}
