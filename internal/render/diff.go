package render

import (
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"

	"github.com/pmezard/go-difflib/difflib"
	"sigs.k8s.io/yaml"

	"edgeproxy.io/edgeproxy/internal/disruption"
	"edgeproxy.io/edgeproxy/pkg/filter"
)

// WriteDiff prints, for each object, which filter changed, hid or failed on it.
func (v *View) WriteDiff(w io.Writer) error {
	var out strings.Builder
	var changed, hidden, held int
	for _, r := range v.Results {
		for _, step := range r.Outcome.Trace {
			if text := describe(step); text != "" {
				fmt.Fprintf(&out, "%s: %s\n", r.Source, text)
			}
		}
		switch {
		case r.Outcome.Held:
			held++
		case r.Outcome.Object == nil:
			hidden++
		case !reflect.DeepEqual(r.Outcome.Object.Object, r.Source.Object):
			changed++
		}
	}
	fmt.Fprintf(&out, "For node %s: %d changed, %d hidden, %d held, %d unchanged.\n",
		v.Node, changed, hidden, held, len(v.Results)-changed-hidden-held)
	_, err := io.WriteString(w, out.String())
	return err
}

// describe returns nothing for a step that left the object alone.
func describe(step filter.StepTrace) string {
	var heading, diff string
	switch step.Verdict {
	case filter.Failed:
		return fmt.Sprintf("%v (%s)\n", step.Err, consequence(step))
	case filter.Hidden:
		heading = "hidden by " + step.Name
	case filter.Changed:
		if diff = StepDiff(step); diff == "" {
			return ""
		}
		heading = "changed by " + step.Name
	default:
		return ""
	}
	if step.WatchOnly {
		heading += ", in lists and watches only"
	}
	for _, effect := range disruption.Between(step.Before, step.After) {
		heading += "\n! disruptive: it " + effect
	}
	return heading + "\n" + diff
}

// StepDiff returns what one step changed, as a unified diff of YAML. It is empty
// if the step kept, hid or held the object. Of a Secret it shows which fields
// changed, and none of their values.
func StepDiff(step filter.StepTrace) string {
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
