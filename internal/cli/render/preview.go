package render

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"edgeproxy.io/edgeproxy/internal/cli/manifest"
	kubepod "edgeproxy.io/edgeproxy/internal/kube/pod"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

// subject is something that went through the chain: an object, or the preview of a pod.
type subject struct {
	name    string
	source  *unstructured.Unstructured
	outcome filter.Outcome
}

func (s subject) changed() bool {
	return s.outcome.Object == nil || !reflect.DeepEqual(s.outcome.Object.Object, s.source.Object)
}

// previewOf returns the pod that node will get for a workload's template, or for a
// pod that names no node, but has yet to filter it. For other objects it returns nil.
func previewOf(o manifest.Object, node string) *subject {
	pod := kubepod.Of(o.Unstructured)
	if pod == nil {
		return nil
	}
	scheduled := cow.String(pod.Object, "spec", "nodeName") != ""
	if !scheduled {
		pod = cow.Object(cow.Set(pod.Object, node, "spec", "nodeName"))
	}
	switch {
	case !kubepod.Is(o.Unstructured):
		return &subject{name: "A pod of " + o.String(), source: pod}
	case !scheduled:
		return &subject{name: fmt.Sprintf("%s, once it is scheduled on %s", o, node), source: pod}
	default:
		return nil
	}
}

func (r Result) itself() subject {
	return subject{r.Source.String(), r.Source.Unstructured, r.Outcome}
}

// previewMatters reports whether the filters do something in the preview that the object's own outcome does not show.
func (r Result) previewMatters() bool {
	if r.preview == nil {
		return false
	}
	if !kubepod.Is(r.Source.Unstructured) {
		return r.preview.changed()
	}
	now, later := r.Outcome, r.preview.outcome
	if now.Object == nil || later.Object == nil {
		return now.Held != later.Held || now.Object != later.Object
	}
	scheduled := cow.Set(now.Object.Object, cow.Get(later.Object.Object, "spec", "nodeName"), "spec", "nodeName")
	return !reflect.DeepEqual(scheduled, later.Object.Object)
}

// subjects returns what a diff is about. A pod's preview takes its place, and a workload's follows it.
func (r Result) subjects(withPreview bool) []subject {
	switch {
	case !withPreview:
		return []subject{r.itself()}
	case kubepod.Is(r.Source.Unstructured):
		return []subject{*r.preview}
	default:
		return []subject{r.itself(), *r.preview}
	}
}

// NotePreviews tells note of each preview that the List cannot show.
func (v *View) NotePreviews(note func(message string)) {
	for _, r := range slices.DeleteFunc(slices.Clone(v.Results), func(r Result) bool { return !r.previewMatters() }) {
		var acted []string
		for _, step := range r.preview.outcome.Trace {
			if step.Verdict != filter.Kept && step.Verdict != filter.Skipped {
				acted = append(acted, step.Name)
			}
		}
		if kubepod.Is(r.Source.Unstructured) {
			note(fmt.Sprintf("%s names no node in spec.nodeName, and is filtered otherwise once it is scheduled (by %s); --diff shows how", r.Source, nameAll(acted)))
		} else {
			note(fmt.Sprintf("%s: its pod template stays as it is, and its pods are filtered (by %s); --diff shows how", r.Source, nameAll(acted)))
		}
	}
}

func nameAll(filters []string) string {
	if len(filters) == 0 {
		return "no filter"
	}
	return strings.Join(filters, ", ")
}
