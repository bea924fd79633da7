// Package mangle makes malformed objects for property tests.
package mangle

import (
	"maps"
	"math"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"pgregory.net/rapid"
)

// Object returns a copy of obj in which a few fields are missing or hold
// garbage. Its apiVersion, kind, name and namespace stay.
func Object(t *rapid.T, obj *unstructured.Unstructured) *unstructured.Unstructured {
	garbage := rapid.SampledFrom([]any{
		nil, true, "", "text", int64(-1), int64(math.MaxInt64), 0.5,
		[]any{}, []any{nil}, []any{"text", int64(1), []any{}}, []any{map[string]any{}},
		map[string]any{}, map[string]any{"name": int64(1)},
	})
	mangled := obj.DeepCopy()
	for range rapid.IntRange(1, 4).Draw(t, "changes") {
		if all := places(mangled.Object); len(all) > 0 {
			put := all[rapid.IntRange(0, len(all)-1).Draw(t, "place")]
			put(runtime.DeepCopyJSONValue(garbage.Draw(t, "garbage")), rapid.IntRange(0, 3).Draw(t, "remove") == 3)
		}
	}
	if _, ok := mangled.Object["metadata"].(map[string]any); !ok {
		delete(mangled.Object, "metadata")
	}
	mangled.SetGroupVersionKind(obj.GroupVersionKind())
	mangled.SetName(obj.GetName())
	mangled.SetNamespace(obj.GetNamespace())
	return mangled
}

// place overwrites one value, or removes it if it is in a map.
type place func(value any, remove bool)

func places(v any) (all []place) {
	switch v := v.(type) {
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(v)) {
			all = append(all, func(value any, remove bool) {
				if v[key] = value; remove {
					delete(v, key)
				}
			})
			all = append(all, places(v[key])...)
		}
	case []any:
		for i := range v {
			all = append(all, func(value any, _ bool) { v[i] = value })
			all = append(all, places(v[i])...)
		}
	}
	return all
}
