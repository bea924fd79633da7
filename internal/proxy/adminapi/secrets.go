package adminapi

import (
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	wire "edgeproxy.io/edgeproxy/internal/wire/adminapi"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

// A filter can put a Secret's data, in any encoding, into an error, a warning,
// the key of a label that it reads or the key of a field that it adds. No search
// for the data finds all that. So the chain also runs over a blank copy of the
// Secret, and only words that occur in that run too are shown.

const withheld = "(withheld: it could show a Secret's data)"

func isSecrets(resource schema.GroupVersionResource) bool {
	return resource.GroupResource() == schema.GroupResource{Resource: "secrets"}
}

// blank empties the values of a Secret's data and of its annotations, where
// kubectl and other tools keep copies.
func blank(secret *unstructured.Unstructured) *unstructured.Unstructured {
	secret = secret.DeepCopy()
	for _, values := range []map[string]any{cow.Map(secret.Object, "data"), cow.Map(secret.Object, "metadata", "annotations")} {
		for key := range values {
			values[key] = ""
		}
	}
	return secret
}

// secretSteps describes the run over a Secret, given that over its blank copy.
func secretSteps(outcome, blanked filter.Outcome) []wire.Step {
	words := sets.New("")
	for _, s := range stepsOf(blanked) {
		words.Insert(slices.Concat(s.Reads, s.Warnings, []string{s.Error})...)
	}
	keys := map[string]bool{}
	for _, t := range blanked.Trace {
		for _, o := range []*unstructured.Unstructured{t.Before, t.After} {
			if o != nil {
				collectKeys(o.Object, keys)
			}
		}
	}

	// stepdiff.Of hides the values.
	mask := keyMask{known: keys, aliases: map[string]string{}}
	outcome.Trace = slices.Clone(outcome.Trace)
	for i, t := range outcome.Trace {
		if t.Verdict == filter.Changed {
			outcome.Trace[i].Before = cow.Object(mask.object(t.Before.Object))
			outcome.Trace[i].After = cow.Object(mask.object(t.After.Object))
		}
	}
	return censor(stepsOf(outcome), words)
}

// verdictsOnly describes a run in which a filter may have read any Secret, and
// copied it anywhere.
func verdictsOnly(outcome filter.Outcome) []wire.Step {
	steps := censor(stepsOf(outcome), sets.New(""))
	for i := range steps {
		if steps[i].Diff != "" {
			steps[i].Diff, steps[i].Summary = withheld+"\n", ""
		}
	}
	return steps
}

// censor withholds each fact, warning and error that is not among words.
func censor(steps []wire.Step, words sets.Set[string]) []wire.Step {
	for i := range steps {
		s := &steps[i]
		for _, texts := range [][]string{s.Reads, s.Warnings} {
			for j, text := range texts {
				if !words.Has(text) {
					texts[j] = withheld
				}
			}
		}
		s.Reads, s.Warnings = slices.Compact(s.Reads), slices.Compact(s.Warnings)
		if !words.Has(s.Error) {
			s.Error = withheld
		}
	}
	return steps
}

func collectKeys(value any, keys map[string]bool) {
	switch value := value.(type) {
	case map[string]any:
		for key, field := range value {
			keys[key] = true
			collectKeys(field, keys)
		}
	case []any:
		for _, item := range value {
			collectKeys(item, keys)
		}
	}
}

// keyMask gives each key that is not known an alias, the same each time.
type keyMask struct {
	known   map[string]bool
	aliases map[string]string
}

func (m keyMask) object(fields map[string]any) map[string]any {
	masked := make(map[string]any, len(fields))
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		shown := key
		if !m.known[key] {
			if m.aliases[key] == "" {
				m.aliases[key] = fmt.Sprintf("(redacted key %d)", len(m.aliases)+1)
			}
			shown = m.aliases[key]
		}
		masked[shown] = m.value(fields[key])
	}
	return masked
}

func (m keyMask) value(value any) any {
	switch value := value.(type) {
	case map[string]any:
		return m.object(value)
	case []any:
		masked := make([]any, len(value))
		for i, item := range value {
			masked[i] = m.value(item)
		}
		return masked
	default:
		return value
	}
}
