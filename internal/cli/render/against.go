package render

import (
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"

	kubepod "edgeproxy.io/edgeproxy/internal/kube/pod"
	"edgeproxy.io/edgeproxy/internal/proxy/stepdiff"
	"edgeproxy.io/edgeproxy/pkg/filter"
)

// transition is what a change of config does to the node's copy of one object.
type transition int

const (
	staysTheSame transition = iota
	changes
	becomesHidden
	becomesShown
	becomesHeld
)

// WriteDiffAgainst prints how v differs from old, which is the same input under another config.
func (v *View) WriteDiffAgainst(w io.Writer, old *View) error {
	var out strings.Builder
	counts := map[transition]int{}
	for i, r := range v.Results {
		withPreview := r.previewMatters() || old.Results[i].previewMatters()
		before := old.Results[i].subjects(withPreview)
		for j, s := range r.subjects(withPreview) {
			t, text := compare(before[j].outcome, s.outcome)
			if t != staysTheSame {
				fmt.Fprintf(&out, "%s: %s\n", s.name, text)
			}
			counts[t]++
		}
	}
	fmt.Fprintf(&out, "For node %s, against the old config: %d changed, %d hidden, %d shown, %d held, %d unchanged.\n",
		v.Node, counts[changes], counts[becomesHidden], counts[becomesShown], counts[becomesHeld], counts[staysTheSame])
	_, err := io.WriteString(w, out.String())
	return err
}

// compare describes the way from one outcome to another. Only the node's copies
// count, so a filter that is renamed, moved or split changes nothing.
func compare(before, after filter.Outcome) (transition, string) {
	switch {
	case before.Object == nil && after.Object == nil && before.Held == after.Held:
		return staysTheSame, ""
	case after.Held:
		failed := lastStep(after)
		return becomesHeld, fmt.Sprintf("now held%s: %v (the node keeps the copy it has, or gets none)\n", formerly(before), failed.Err)
	case after.Object == nil:
		return becomesHidden, "now hidden by " + lastStep(after).Name + formerly(before) + disruptions(lastStep(after).Before, nil) + "\n"
	case before.Object == nil:
		text := "now shown" + formerly(before)
		if kubepod.Is(after.Object) && !before.Held {
			text += "\n! disruptive: it shows the pod, which starts it"
		}
		return becomesShown, text + "\n"
	case reflect.DeepEqual(before.Object.Object, after.Object.Object):
		return staysTheSame, ""
	default:
		return changes, "changed" + causes(before.Trace, after.Trace) + disruptions(before.Object, after.Object) + "\n" +
			stepdiff.Between("old config", before.Object, "new config", after.Object)
	}
}

// lastStep is the one that hid or held the object, if any did.
func lastStep(outcome filter.Outcome) filter.StepTrace { return outcome.Trace[len(outcome.Trace)-1] }

func formerly(outcome filter.Outcome) string {
	switch {
	case outcome.Held:
		return ", was held by " + lastStep(outcome).Name
	case outcome.Object == nil:
		return ", was hidden by " + lastStep(outcome).Name
	default:
		return ""
	}
}

// causes names the filters whose edits are new, and those that have ceased to edit.
func causes(before, after []filter.StepTrace) string {
	was, is := editsOf(before), editsOf(after)
	var started, ceased []string
	for _, e := range is {
		if !slices.ContainsFunc(was, e.sameLines) {
			started = append(started, e.step)
		}
	}
	for _, e := range was {
		if !slices.ContainsFunc(is, e.sameLines) && !slices.Contains(started, e.step) {
			ceased = append(ceased, e.step)
		}
	}
	var text string
	if len(started) > 0 {
		text = " by " + nameAll(started)
	}
	if len(ceased) > 0 {
		text += ", no longer by " + nameAll(ceased)
	}
	return text
}

// edit is the lines that one step removed and added, without their context, which other steps can alter.
type edit struct{ step, lines string }

func (e edit) sameLines(other edit) bool { return e.lines == other.lines }

func editsOf(trace []filter.StepTrace) (edits []edit) {
	for _, step := range trace {
		_, hunks, _ := strings.Cut(stepdiff.Of(step), "\n@@")
		var lines strings.Builder
		for line := range strings.Lines(hunks) {
			if line[0] == '+' || line[0] == '-' {
				lines.WriteString(line)
			}
		}
		if lines.Len() > 0 {
			edits = append(edits, edit{step.Name, lines.String()})
		}
	}
	return edits
}
