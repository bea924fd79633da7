package render

import (
	"fmt"
	"io"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	kubepod "edgeproxy.io/edgeproxy/internal/kube/pod"
	"edgeproxy.io/edgeproxy/internal/proxy/stepdiff"
	"edgeproxy.io/edgeproxy/pkg/filter"
)

// WriteDiff prints, for each object, which filter changed, hid or failed on it.
func (v *View) WriteDiff(w io.Writer) error {
	var out strings.Builder
	var changed, hidden, held int
	var subjects []subject
	for _, r := range v.Results {
		subjects = append(subjects, r.subjects(r.previewMatters())...)
	}
	for _, s := range subjects {
		for _, step := range s.outcome.Trace {
			if text := describe(step); text != "" {
				fmt.Fprintf(&out, "%s: %s\n", s.name, text)
			}
		}
		switch {
		case s.outcome.Held:
			held++
		case s.outcome.Object == nil:
			hidden++
		case s.changed():
			changed++
		}
	}
	fmt.Fprintf(&out, "For node %s: %d changed, %d hidden, %d held, %d unchanged.\n",
		v.Node, changed, hidden, held, len(subjects)-changed-hidden-held)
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
		if diff = stepdiff.Of(step); diff == "" {
			return ""
		}
		heading = "changed by " + step.Name
	default:
		return ""
	}
	if step.WatchOnly {
		heading += ", in lists and watches only"
	}
	return heading + disruptions(step.Before, step.After) + "\n" + diff
}

// disruptions returns the lines to put after a heading, each with a line break before it.
func disruptions(before, after *unstructured.Unstructured) (lines string) {
	for _, effect := range kubepod.Disruptions(before, after) {
		lines += "\n! disruptive: it " + effect
	}
	return lines
}
