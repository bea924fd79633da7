// Package stepdiff shows what one filter did to an object, for `explain` and `render`.
package stepdiff

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/pmezard/go-difflib/difflib"
	"github.com/rogpeppe/go-internal/diff"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"edgeproxy.io/edgeproxy/internal/excerpt"
	"edgeproxy.io/edgeproxy/pkg/filter"
)

// Of returns what one step changed, as a unified diff of YAML. It is empty
// if the step kept, hid or held the object. Of a Secret it shows which fields
// changed, and none of their values.
func Of(step filter.StepTrace) string {
	if step.Verdict != filter.Changed || step.Before == nil || step.After == nil {
		return ""
	}
	return Between("before "+step.Name, step.Before, "after "+step.Name, step.After)
}

// Between is Of for any two copies of an object, which it calls by the given names.
func Between(fromName string, from *unstructured.Unstructured, toName string, to *unstructured.Unstructured) string {
	var before, after any = from.Object, to.Object
	if from.GetAPIVersion() == "v1" && from.GetKind() == "Secret" {
		before, after = redact("", before, before), redact("", after, before)
	}
	hunks := unified(fromName, asYAML(before), toName, asYAML(after))
	// What is the same in both is there only to show the place.
	var out strings.Builder
	for line := range strings.Lines(hunks) {
		if line[0] == ' ' {
			line = excerpt.Message(line)
		}
		out.WriteString(line)
	}
	return out.String()
}

// unified gives the closest diff of texts of an ordinary length. That takes time by
// the square of their lines, so longer ones are matched by their unique lines alone.
func unified(fromName, from, toName, to string) string {
	const maxLines = 5000
	if strings.Count(from, "\n")+strings.Count(to, "\n") > maxLines {
		_, hunks, _ := strings.Cut(string(diff.Diff(fromName, []byte(from), toName, []byte(to))), "\n") // the first line is a command
		return hunks
	}
	// Writing to memory cannot fail.
	hunks, _ := difflib.GetUnifiedDiffString(difflib.UnifiedDiff{
		A: slices.Collect(strings.Lines(from)), FromFile: fromName,
		B: slices.Collect(strings.Lines(to)), ToFile: toName,
		Context: 3,
	})
	return hunks
}

func asYAML(value any) string {
	data, err := yaml.Marshal(value)
	if err != nil {
		return fmt.Sprintf("(cannot be shown: %v)\n", err)
	}
	return string(data)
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
