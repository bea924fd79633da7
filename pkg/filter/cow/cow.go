// Package cow reads unstructured objects and edits them by copy on write.
//
// An edit copies only the maps and lists on the path to the change and shares
// the rest with its input, which it leaves as it was. That is what a filter
// needs, at a fraction of the cost of a deep copy. A value of the wrong type
// reads as absent, so malformed objects cause no panic.
//
// A path is a sequence of map keys. Reads return parts of the object itself,
// which the caller must not modify.
package cow

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Get returns the value at path, or nil.
func Get(v any, path ...string) any {
	for _, key := range path {
		m, _ := v.(map[string]any)
		v = m[key]
	}
	return v
}

// Map returns the map at path, or nil.
func Map(v any, path ...string) map[string]any {
	m, _ := Get(v, path...).(map[string]any)
	return m
}

// List returns the list at path, or nil.
func List(v any, path ...string) []any {
	list, _ := Get(v, path...).([]any)
	return list
}

// String returns the string at path, or "".
func String(v any, path ...string) string {
	s, _ := Get(v, path...).(string)
	return s
}

// Int returns the integer at path.
func Int(v any, path ...string) (n int64, ok bool) {
	switch number := Get(v, path...).(type) {
	case int64:
		return number, true
	case float64:
		return int64(number), true
	default:
		return 0, false
	}
}

// Set returns m with value at path, which must have at least one key. It makes
// the maps that are missing on the way.
func Set(m map[string]any, value any, path ...string) map[string]any {
	if len(path) > 1 {
		value = Set(Map(m, path[0]), value, path[1:]...)
	}
	changed := maps.Clone(m)
	if changed == nil {
		changed = map[string]any{}
	}
	changed[path[0]] = value
	return changed
}

// Append returns m with items added to the list at key.
func Append(m map[string]any, key string, items ...any) map[string]any {
	if len(items) == 0 {
		return m
	}
	return Set(m, slices.Concat(List(m, key), items), key)
}

// Delete returns m without key. That is m itself if it has no such key.
func Delete(m map[string]any, key string) map[string]any {
	if _, ok := m[key]; !ok {
		return m
	}
	changed := maps.Clone(m)
	delete(changed, key)
	return changed
}

// Object wraps content as an object, for filter.Replace.
func Object(content map[string]any) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: content}
}
