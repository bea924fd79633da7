package check

import (
	"fmt"
	"maps"
	"slices"
)

// Convergence checks that each observer ends with the view that a naive
// recomputation from the cluster gives, or with a 403 if it may have none.
func Convergence(h *History) (found []Violation) {
	all := h.Held()
	for _, name := range slices.Sorted(maps.Keys(h.Observers)) {
		observer, held := h.Observers[name], all[name]
		report := func(object, format string, args ...any) {
			found = append(found, Violation{"Convergence", 0, name, Key{observer.Resource, object}, fmt.Sprintf(format, args...)})
		}
		switch want, allowed := h.End.Recompute(observer.Query); {
		case observer.Passing:
		case !allowed && !held.Forbidden:
			report("", "it has no access, and was not told so")
		case allowed && held.Objects == nil:
			report("", "it has access, and no view")
		default:
			for object, c := range want {
				if seen, ok := held.Objects[object]; !ok {
					report(object, "it lacks %+v", c)
				} else if seen.Copy != c {
					report(object, "it has %+v, want %+v", seen.Copy, c)
				}
			}
			for object, seen := range held.Objects {
				if _, ok := want[object]; !ok {
					report(object, "it still has %+v", seen.Copy)
				}
			}
		}
	}
	return found
}
