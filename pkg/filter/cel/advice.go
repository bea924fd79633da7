package cel

import (
	"fmt"
	"maps"
	"slices"

	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/types"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	kubepod "edgeproxy.io/edgeproxy/internal/kube/pod"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
	"edgeproxy.io/edgeproxy/pkg/filter/nearmiss"
)

// maxTrials bounds how often the rule is run again for one object.
const maxTrials = 8

// entry is a label or an annotation.
type entry struct{ field, key, value string }

func (e entry) String() string { return fmt.Sprintf("the %s %q: %q", e.field, e.key, e.value) }

// Advise implements filter.Adviser. It reports a label or an annotation with which
// the rule would match, if that were spelt or placed as the expression has it.
func (r *rule) Advise(obj *unstructured.Unstructured, reader *filter.Reader) []filter.Advice {
	resource := reader.Resource().GroupResource()
	// Advice quotes annotations, in which a Secret can have its data.
	if r.match == nil || resource == (schema.GroupResource{Resource: "secrets"}) {
		return nil
	}
	var subject *unstructured.Unstructured
	var place string
	switch {
	case r.spec.AppliesTo(resource):
		subject = obj
	case r.spec.AppliesTo(schema.GroupResource{Resource: "pods"}):
		subject, place = kubepod.Of(obj), " in the pod template"
	}
	if subject == nil || r.matches(subject.Object, reader) {
		return nil
	}

	words, trials := constantsOf(r.match.ast), 0
	for _, has := range slices.Concat(entriesOf(subject), entriesOf(obj)) {
		for _, meant := range has.corrections(words) {
			path := []string{"metadata", meant.field + "s", meant.key}
			if cow.Get(subject.Object, path...) == meant.value {
				continue
			}
			if trials++; trials > maxTrials {
				return nil
			}
			if r.matches(cow.Set(subject.Object, meant.value, path...), reader) {
				return filter.Mistakes(fmt.Sprintf("the rule does not match; it would with %s%s, and the %s has %s", meant, place, obj.GetKind(), has))
			}
		}
	}
	return nil
}

// matches takes a failure for no match.
func (r *rule) matches(object map[string]any, reader *filter.Reader) bool {
	result, err := r.match.eval(input{variables: map[string]any{objectVariable: object, nodeVariable: nodeValue{reader.Node()}}})
	return err == nil && result == types.True
}

// constantsOf lists the strings and the field names in an expression.
func constantsOf(checked *ast.AST) []string {
	words := sets.New[string]()
	for _, e := range ast.MatchDescendants(ast.NavigateAST(checked), ast.AllMatcher()) {
		if text, ok := e.AsLiteral().(types.String); ok {
			words.Insert(string(text))
		} else if e.Kind() == ast.SelectKind {
			words.Insert(e.AsSelect().FieldName())
		}
	}
	return sets.List(words)
}

func entriesOf(obj *unstructured.Unstructured) (entries []entry) {
	for _, field := range []string{"label", "annotation"} {
		values := cow.Map(obj.Object, "metadata", field+"s")
		for _, key := range slices.Sorted(maps.Keys(values)) {
			entries = append(entries, entry{field, key, cow.String(values, key)})
		}
	}
	return entries
}

// corrections lists what e may have been meant to be, given an expression's words.
func (e entry) corrections(words []string) (found []entry) {
	for _, key := range words {
		if key != e.key && !nearmiss.Typo(e.key, key) {
			continue
		}
		values := []string{e.value}
		for _, word := range words {
			if nearmiss.Typo(e.value, word) {
				values = append(values, word)
			}
		}
		for _, field := range []string{"label", "annotation"} {
			for _, value := range values {
				if slices.Contains(words, field+"s") {
					found = append(found, entry{field, key, value})
				}
			}
		}
	}
	return found
}
