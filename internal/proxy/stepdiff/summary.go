package stepdiff

import (
	"fmt"
	"reflect"
	"strings"

	"github.com/go-openapi/jsonpointer"
	"k8s.io/apimachinery/pkg/util/sets"

	"edgeproxy.io/edgeproxy/internal/excerpt"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

// Summary names, in one line, the fields that a step which only removes fields has
// removed. They are JSON Pointers, as in strip's config. For other steps it is empty.
func Summary(step filter.StepTrace) string {
	const most = 6
	if step.Verdict != filter.Changed || !step.Restorable || step.Before == nil || step.After == nil {
		return ""
	}
	removed := sets.New[string]()
	collectRemoved("", step.Before.Object, step.After.Object, removed)
	pointers := sets.List(removed)
	if len(pointers) == 0 {
		return ""
	}
	if len(pointers) > most {
		pointers = append(pointers[:most], fmt.Sprintf("and %d more", len(pointers)-most))
	}
	return excerpt.Message("removed " + strings.Join(pointers, ", "))
}

func collectRemoved(pointer string, before, after any, removed sets.Set[string]) {
	switch before := before.(type) {
	case map[string]any:
		for key, field := range before {
			below := pointer + "/" + jsonpointer.Escape(key)
			// The map of annotations goes with its last entry, which is the one to name.
			if kept, ok := cow.Map(after)[key]; ok || below == "/metadata/annotations" {
				collectRemoved(below, field, kept, removed)
			} else {
				removed.Insert(below)
			}
		}
	case []any:
		kept := cow.List(after)
		switch {
		case len(kept) == len(before):
			for i, item := range before {
				if !reflect.DeepEqual(item, kept[i]) {
					collectRemoved(pointer+"/*", item, kept[i], removed)
				}
			}
		case len(kept) == 0:
			removed.Insert(pointer + "/*")
		default:
			removed.Insert(fmt.Sprintf("%s (%d of %d items)", pointer, len(before)-len(kept), len(before)))
		}
	}
}
