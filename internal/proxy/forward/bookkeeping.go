package forward

import (
	"encoding/json"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"edgeproxy.io/edgeproxy/internal/wire/bookkeeping"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

func (x *exchange) wantsBookkeeping() bool { return x.request.Header.Get(bookkeeping.Header) != "" }

// collectBookkeeping notes what the node's copy of an object lacks. The outcome is that for a get.
func (x *exchange) collectBookkeeping(stored *unstructured.Unstructured, outcome filter.Outcome) (err error) {
	if outcome.Object == nil || x.request.Header.Get(bookkeeping.Header) == bookkeeping.IfApplied && !applied(stored) {
		return nil
	}
	var fields bookkeeping.Fields
	hides := hidesContent(outcome)
	if record, had := lastApplied(stored); had {
		if _, has := lastApplied(outcome.Object); !has && hides {
			fields.Withheld = true
		} else if !has {
			fields.LastApplied = &record
		}
	}
	if managed := managedFields(stored); managed != nil && managedFields(outcome.Object) == nil && !hides {
		fields.ManagedFields, err = json.Marshal(managed)
	}
	if !reflect.ValueOf(fields).IsZero() {
		x.bookkeeping[bookkeeping.Key(stored.GetNamespace(), stored.GetName())] = fields
	}
	return err
}

func applied(u *unstructured.Unstructured) bool {
	_, byClient := lastApplied(u)
	return byClient || slices.ContainsFunc(managedFields(u), func(entry any) bool {
		return cow.String(entry, "operation") == string(metav1.ManagedFieldsOperationApply)
	})
}

func managedFields(u *unstructured.Unstructured) []any {
	return cow.List(u.Object, "metadata", "managedFields")
}

func lastApplied(u *unstructured.Unstructured) (record string, ok bool) {
	record, ok = cow.Get(u.Object, "metadata", "annotations", corev1.LastAppliedConfigAnnotation).(string)
	return record, ok
}

func withoutLastApplied(object map[string]any) map[string]any {
	annotations := cow.Map(object, "metadata", "annotations")
	return cow.Set(object, cow.Delete(annotations, corev1.LastAppliedConfigAnnotation), "metadata", "annotations")
}

// hidesContent reports whether a filter removed or replaced anything but the
// bookkeeping that it defers. Both kinds of bookkeeping could give that away.
func hidesContent(outcome filter.Outcome) bool {
	return slices.ContainsFunc(outcome.Trace, func(step filter.StepTrace) bool {
		if step.Verdict != filter.Changed {
			return false
		}
		before := step.Before.Object
		if step.DefersBookkeeping {
			before = withoutLastApplied(before)
			before = cow.Set(before, cow.Delete(cow.Map(before, "metadata"), "managedFields"), "metadata")
		}
		return !includes(step.After.Object, before)
	})
}

// includes reports whether whole is part with, at most, more fields and more items.
func includes(whole, part any) bool {
	switch part := part.(type) {
	case nil:
		return true
	case map[string]any:
		for key, value := range part {
			if !includes(cow.Get(whole, key), value) {
				return false
			}
		}
		return true
	case []any:
		for _, item := range cow.List(whole) {
			if len(part) > 0 && includes(item, part[0]) {
				part = part[1:]
			}
		}
		return len(part) == 0
	default:
		return whole == part
	}
}

// asSeenByWriter returns the outcome as if the last-applied annotation had never been
// removed, if the write's author has seen it. The guard then does not restore it.
// replacement is the body of a PUT, where managedFields show that it came from a get.
func (x *exchange) asSeenByWriter(outcome filter.Outcome, replacement map[string]any) filter.Outcome {
	fromGet := x.wantsBookkeeping() && len(cow.List(replacement, "metadata", "managedFields")) > 0
	seen := fromGet || x.request.Header.Get(bookkeeping.Header) == bookkeeping.Seen
	if !seen || hidesContent(outcome) {
		return outcome
	}
	outcome.Trace = slices.Clone(outcome.Trace)
	for i, step := range outcome.Trace {
		if step.DefersBookkeeping && step.Verdict == filter.Changed {
			before := withoutLastApplied(step.Before.Object)
			if len(cow.Map(before, "metadata", "annotations")) == 0 {
				before = cow.Set(before, cow.Delete(cow.Map(before, "metadata"), "annotations"), "metadata")
			}
			outcome.Trace[i].Before = cow.Object(before)
		}
	}
	return outcome
}
