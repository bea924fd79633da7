// Package stepdiff shows what one filter did to an object, for `explain` and `render`.
package stepdiff

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/pmezard/go-difflib/difflib"
	"sigs.k8s.io/yaml"

	"edgeproxy.io/edgeproxy/pkg/filter"
)

// Of returns what one step changed, as a unified diff of YAML. It is empty
// if the step kept, hid or held the object. Of a Secret it shows which fields
// changed, and none of their values.
func Of(step filter.StepTrace) string {
	if step.Verdict != filter.Changed || step.Before == nil || step.After == nil {
		return ""
	}
	var before, after any = step.Before.Object, step.After.Object
	if step.Before.GetAPIVersion() == "v1" && step.Before.GetKind() == "Secret" {
		before, after = redact("", before, before), redact("", after, before)
	}
	// Writing to memory cannot fail.
	diff, _ := difflib.GetUnifiedDiffString(difflib.UnifiedDiff{
		A: yamlLines(before), FromFile: "before " + step.Name,
		B: yamlLines(after), ToFile: "after " + step.Name,
		Context: 3,
	})
	return diff
}

func yamlLines(value any) []string {
	data, err := yaml.Marshal(value)
	if err != nil {
		return []string{fmt.Sprintf("(cannot be shown: %v)\n", err)}
	}
	return slices.Collect(strings.Lines(string(data)))
}

// redact hides every value but those that name the object, since kubectl copies
// a Secret's data into an annotation and a filter can copy it anywhere. It marks
// those that differ from their counterpart in original.
func redact(path string, value, original any) any {
	switch value := value.(type) {
	case map[string]any:
		fields, _ := original.(map[string]any)
		redacted := make(map[string]any, len(value))
		for key, field := range value {
			redacted[key] = redact(path+"/"+key, field, fields[key])
		}
		return redacted
	case []any:
		items, _ := original.([]any)
		redacted := make([]any, len(value))
		for i, item := range value {
			var counterpart any
			if i < len(items) {
				counterpart = items[i]
			}
			redacted[i] = redact(path+"/*", item, counterpart)
		}
		return redacted
	}
	switch {
	case !reflect.DeepEqual(value, original):
		return "(redacted, new value)"
	case slices.Contains([]string{"/apiVersion", "/kind", "/metadata/name", "/metadata/namespace"}, path):
		return value
	default:
		return "(redacted)"
	}
}
