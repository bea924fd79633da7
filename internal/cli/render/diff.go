package render

import (
	"fmt"
	"io"
	"reflect"
	"strings"

	kubepod "edgeproxy.io/edgeproxy/internal/kube/pod"
	"edgeproxy.io/edgeproxy/internal/proxy/stepdiff"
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
	for _, effect := range kubepod.Disruptions(step.Before, step.After) {
		heading += "\n! disruptive: it " + effect
	}
	return heading + "\n" + diff
}
