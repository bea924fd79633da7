package filter

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/internal/excerpt"
)

// OnError says what becomes of an object on which a filter fails.
type OnError string

const (
	// Hold leaves the node with the copy it has, or with none. It is the default.
	Hold OnError = "hold"
	// Pass carries on as if the filter had kept the object.
	Pass OnError = "pass"
)

// Step is a filter with its place in the config.
type Step struct {
	// Name labels the filter in errors, logs and metrics.
	Name   string
	Filter Filter
	// NodeSelector limits the step to some nodes. Nil selects all.
	NodeSelector labels.Selector
	OnError      OnError
	// Type is the name of the filter's Type. It may be empty.
	Type string
}

// Verdict is what one step did to one object.
type Verdict string

// The verdicts.
const (
	Skipped Verdict = "skipped" // the node selector did not match
	Kept    Verdict = "kept"
	Changed Verdict = "changed"
	Hidden  Verdict = "hidden"
	Failed  Verdict = "failed"
)

type step struct {
	Step
	spec  Spec
	index int
	// declared are the questions about the target that its Spec and NodeSelector imply.
	declared []question
}

func (s *step) appliesTo(resource schema.GroupResource) bool { return s.spec.AppliesTo(resource) }

// selects reports whether the step's node selector matches, and what that read.
func (s *step) selects(target *Target) (bool, reads) {
	if s.NodeSelector == nil || s.NodeSelector.Empty() {
		return true, reads{}
	}
	q := question{kind: askSelector, selector: &s.NodeSelector}
	a := target.answer(q)
	return a.ok, reads{nodeReads: []nodeRead{{q, a}}}
}

// stepRun is one call of a filter.
type stepRun struct {
	reads
	result   Result
	err      error
	warnings []Warning
	elapsed  time.Duration
}

func (r *stepRun) verdict() Verdict {
	switch {
	case r.err != nil:
		return Failed
	case r.result.hidden:
		return Hidden
	case r.result.object != nil:
		return Changed
	default:
		return Kept
	}
}

// local reports whether the run of a step has a local result, and nothing else to it.
func (r *stepRun) local(s *step) bool {
	if !r.result.local || r.result.watchOnly || r.result.hidden || len(r.warnings) > 0 {
		return false
	}
	_, splits := s.Filter.(Splitter)
	return splits
}

func (s *step) run(obj *unstructured.Unstructured, r *Reader) *stepRun {
	began := time.Now()
	result, err := s.apply(obj, r)
	if err == nil && result.object != nil {
		err = checkIdentity(r.resource.GroupResource(), obj, result.object)
	}
	if err != nil {
		result, err = Keep(), excerpt.Error(fmt.Errorf("filter %s: %w", s.Name, err), excerpt.MaxMessage)
	}
	return &stepRun{reads: r.reads, result: result, err: err, warnings: r.warnings, elapsed: time.Since(began)}
}

// apply turns a filter's panic into an error.
func (s *step) apply(obj *unstructured.Unstructured, r *Reader) (result Result, err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v", p)
		}
	}()
	return s.Filter.Apply(obj, r)
}

// checkIdentity checks the fields by which objects are indexed, authorised,
// ordered and deleted.
func checkIdentity(resource schema.GroupResource, before, after *unstructured.Unstructured) error {
	paths := [][]string{
		{"apiVersion"}, {"kind"}, {"metadata", "name"}, {"metadata", "namespace"}, {"metadata", "uid"},
		{"metadata", "resourceVersion"}, {"metadata", "deletionTimestamp"},
	}
	if resource == (schema.GroupResource{Resource: "pods"}) {
		paths = append(paths, []string{"spec", "nodeName"})
	}
	for _, path := range paths {
		was, _, _ := unstructured.NestedString(before.Object, path...)
		is, _, err := unstructured.NestedString(after.Object, path...)
		if err != nil || is != was {
			return fmt.Errorf("it changed the object's %s, which no filter may do", path[len(path)-1])
		}
	}
	return nil
}
