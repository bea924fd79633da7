package cow_test

import (
	"testing"

	"edgeproxy.io/edgeproxy/pkg/filter/cow"
	"edgeproxy.io/edgeproxy/pkg/filter/filtertest"
)

func TestEditsCopyOnlyTheirPath(t *testing.T) {
	const manifest = `{a: {b: 1, list: [x]}, other: {c: 2}, scalar: 3}`
	in := filtertest.Object(t, manifest).Object

	out := cow.Set(in, "new", "a", "b")
	out = cow.Set(out, "made", "scalar", "deep", "er")
	out = cow.Set(out, cow.Append(cow.Map(out, "a"), "list", "z"), "a")
	filtertest.Equal(t, cow.Object(out), `{a: {b: new, list: [x, z]}, other: {c: 2}, scalar: {deep: {er: made}}}`)
	filtertest.Equal(t, cow.Object(cow.Delete(in, "a")), `{other: {c: 2}, scalar: 3}`)
	filtertest.Equal(t, cow.Object(in), manifest)

	cow.Map(in, "other")["c"] = "shared"
	if cow.String(out, "other", "c") != "shared" {
		t.Error("a map off the path was copied")
	}
}

func TestAppendLeavesSpareCapacityAlone(t *testing.T) {
	in := map[string]any{"list": make([]any, 0, 4)}
	first := cow.Append(in, "list", "first")
	cow.Append(in, "list", "second")
	filtertest.Equal(t, cow.Object(first), `{list: [first]}`)
}
