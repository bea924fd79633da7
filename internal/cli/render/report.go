package render

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/internal/cli/manifest"
	kubepod "edgeproxy.io/edgeproxy/internal/kube/pod"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/nearmiss"
)

// WarnOfResourceNames points out a filter that misspells the name of a custom resource
// among objects, or names it by its kind. The config alone cannot show either.
func WarnOfResourceNames(steps []filter.Step, objects []manifest.Object, warn func(message string)) {
	for _, step := range steps {
		spec := step.Filter.Spec()
		names := slices.Clone(spec.Resources)
		for _, read := range spec.Reads {
			if !slices.Contains(names, read.GroupResource()) {
				names = append(names, read.GroupResource())
			}
		}
		for _, named := range names {
			if why := misnamed(named, objects); why != "" {
				warn(fmt.Sprintf("filter %s: %s", step.Name, why))
			}
		}
	}
}

func misnamed(named schema.GroupResource, objects []manifest.Object) string {
	if slices.ContainsFunc(objects, func(o manifest.Object) bool { return o.Resource.GroupResource() == named }) {
		return ""
	}
	for _, o := range objects {
		sameGroup, sameResource := o.Resource.Group == named.Group, o.Resource.Resource == named.Resource
		switch {
		case sameGroup && strings.EqualFold(o.GetKind(), named.Resource):
			return fmt.Sprintf("%s matches nothing; write the plural, %s", named, o.Resource.GroupResource())
		case sameGroup && nearmiss.Typo(o.Resource.Resource, named.Resource), sameResource && strings.Contains(named.Group, ".") && nearGroup(o.Resource.Group, named.Group):
			return fmt.Sprintf("%s matches nothing, and %s is one of %s; check both spellings", named, o, o.Resource.GroupResource())
		}
	}
	return ""
}

// nearGroup reports whether an API group is a misspelling of want, or has the same first word.
func nearGroup(got, want string) bool {
	first, _, _ := strings.Cut(want, ".")
	return nearmiss.Typo(got, want) || strings.HasPrefix(got+".", first+".")
}

// Report tells warn of every warning, filter error and mistake, and note of the
// filters' other advice. It returns an error if an object was held.
func (v *View) Report(warn, note func(message string)) error {
	if !v.Registered {
		warn(fmt.Sprintf("there is no Node named %s, so filters see a node without labels or annotations; check --node, or add its Node", v.Node))
	}
	held := 0
	for _, r := range v.Results {
		own := problemsOf(r.Outcome)
		for _, problem := range own {
			warn(fmt.Sprintf("%s: %s", r.Source, problem))
		}
		if r.preview != nil {
			for _, problem := range problemsOf(r.preview.outcome) {
				if !slices.Contains(own, problem) {
					warn(fmt.Sprintf("%s: %s", r.preview.name, problem))
				}
			}
			if len(r.preview.outcome.Errors) > 0 && !kubepod.Is(r.Source.Unstructured) {
				note(fmt.Sprintf("%s: a real pod also has a status and the API server's defaults, which its template lacks", r.Source))
			}
		}
		for _, advice := range r.advice {
			say := note
			if advice.Mistake {
				say = warn
			}
			say(fmt.Sprintf("%s: filter %s: %s", r.Source, advice.Filter, advice.Message))
		}
		if r.Outcome.Held {
			held++
		}
	}
	if held > 0 {
		return fmt.Errorf("filters failed on %d of %d objects, which are held", held, len(v.Results))
	}
	return nil
}

func problemsOf(outcome filter.Outcome) (problems []string) {
	for _, w := range outcome.Warnings {
		problems = append(problems, fmt.Sprintf("filter %s: %s: %s", w.Filter, w.Reason, w.Message))
	}
	for _, step := range outcome.Trace {
		if step.Verdict == filter.Failed {
			problems = append(problems, fmt.Sprintf("%v (%s)", step.Err, consequence(step)))
		}
	}
	return problems
}

func consequence(failed filter.StepTrace) string {
	if failed.After == nil {
		return "held: the node keeps the copy it has, or gets none"
	}
	return "passed on as it was"
}
