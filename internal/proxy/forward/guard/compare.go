package guard

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/cespare/xxhash/v2"

	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

// Alters reports whether a filter that is not restorable changed the object.
func Alters(outcome filter.Outcome) bool { return slices.ContainsFunc(outcome.Trace, alters) }

func alters(step filter.StepTrace) bool { return step.Verdict == filter.Changed && !step.Restorable }

// Strips reports whether the node's copy, which must exist, lacks something that a write has to get back.
func Strips(outcome filter.Outcome) bool {
	_, restored := restore(outcome, outcome.Object.Object)
	return restored
}

// keysOf returns the keys of both maps, sorted.
func keysOf(a, b map[string]any) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(keys)
	return slices.Compact(keys)
}

// differences lists the paths at which two objects differ. A list counts as one
// value, since its items have no reliable address.
func differences(path []string, a, b map[string]any) (found [][]string) {
	for _, key := range keysOf(a, b) {
		here := append(slices.Clip(path), key)
		left, leftIsMap := a[key].(map[string]any)
		right, rightIsMap := b[key].(map[string]any)
		switch {
		case (leftIsMap || a[key] == nil) && (rightIsMap || b[key] == nil):
			found = append(found, differences(here, left, right)...)
		case !reflect.DeepEqual(a[key], b[key]):
			found = append(found, here)
		}
	}
	return found
}

// equivalent is equality up to what a typed client does to an object: it may add
// or drop nulls and empty containers.
func equivalent(a, b any) bool {
	if a == nil {
		a, b = b, a
	}
	switch a := a.(type) {
	case map[string]any:
		other, ok := b.(map[string]any)
		if !ok && b != nil {
			return false
		}
		for _, key := range keysOf(a, other) {
			if !equivalent(a[key], other[key]) {
				return false
			}
		}
		return true
	case []any:
		other, ok := b.([]any)
		return (ok || b == nil) && slices.EqualFunc(a, other, equivalent)
	default:
		return reflect.DeepEqual(a, b)
	}
}

// contentHash is the same for values that are equivalent, and 0 for those that are empty.
func contentHash(value any) (hash uint64) {
	switch value := value.(type) {
	case nil:
	case map[string]any:
		for key, field := range value {
			if inner := contentHash(field); inner != 0 {
				hash += xxhash.Sum64String(fmt.Sprint(key, " ", inner))
			}
		}
	case []any:
		for _, item := range value {
			hash = xxhash.Sum64String(fmt.Sprint(hash, contentHash(item)))
		}
	default:
		hash = xxhash.Sum64String(fmt.Sprintf("%T %[1]v", value))
	}
	return hash
}

// restore gives an object back what the restorable filters removed.
func restore(outcome filter.Outcome, object map[string]any) (_ map[string]any, restored bool) {
	for _, step := range slices.Backward(outcome.Trace) {
		if step.Restorable && step.Verdict == filter.Changed {
			var changed bool
			object, changed = restoreObject(step.Before.Object, step.After.Object, object)
			restored = restored || changed
		}
	}
	return object, restored
}

// restoreObject gives body back the fields that a filter removed in turning
// before into after, unless body sets them itself.
func restoreObject(before, after, body map[string]any) (restored map[string]any, changed bool) {
	// The API server keeps managedFields when a write has none.
	before = cow.Set(before, cow.Delete(cow.Map(before, "metadata"), "managedFields"), "metadata")
	return restoreMap(before, after, body)
}

func restoreMap(before, after, body map[string]any) (map[string]any, bool) {
	changed := false
	for key, was := range before {
		var value any
		var restored bool
		_, kept := after[key]
		switch was := was.(type) {
		case map[string]any:
			if inner, ok := body[key].(map[string]any); ok || body[key] == nil {
				value, restored = restoreMap(was, cow.Map(after, key), inner)
			}
		case []any:
			if kept {
				value, restored = restoreList(was, cow.List(after, key), cow.List(body, key))
			}
		}
		if !restored && !kept && body[key] == nil && was != nil {
			value, restored = was, true
		}
		if restored {
			body, changed = cow.Set(body, value, key), true
		}
	}
	return body, changed
}

// restoreList finds each item of body in after by its content, else by its name,
// else by its place if the length is the same.
func restoreList(before, after, body []any) ([]any, bool) {
	if reflect.DeepEqual(before, after) {
		return body, false
	}
	if equivalent(after, body) {
		return before, true
	}
	if len(before) != len(after) {
		return body, false
	}
	byContent, byName := map[uint64][]int{}, map[string]int{}
	for j, item := range after {
		hash := contentHash(item)
		byContent[hash] = append(byContent[hash], j)
	}
	for j, item := range slices.Backward(after) {
		byName[cow.String(item, "name")] = j
	}
	out, changed := slices.Clone(body), false
	for i, item := range body {
		j, candidates := -1, byContent[contentHash(item)]
		if k := slices.IndexFunc(candidates, func(c int) bool { return equivalent(item, after[c]) }); k >= 0 {
			j = candidates[k]
		}
		if name := cow.String(item, "name"); j < 0 && name != "" {
			if named, ok := byName[name]; ok {
				j = named
			}
		} else if j < 0 && len(body) == len(after) {
			j = i
		}
		if content, ok := item.(map[string]any); ok && j >= 0 {
			var restored bool
			out[i], restored = restoreMap(cow.Map(before[j]), cow.Map(after[j]), content)
			changed = changed || restored
		}
	}
	return out, changed
}
