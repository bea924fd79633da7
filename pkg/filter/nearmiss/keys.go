package nearmiss

import (
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	kubepod "edgeproxy.io/edgeproxy/internal/kube/pod"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

// Field is the part of an object that holds a key.
type Field string

// The fields.
const (
	Label      Field = "label"
	Annotation Field = "annotation"
	Variable   Field = "variable" // in the env of a regular container

	initVariable Field = "init variable"
)

// Key is one that a filter reads, in objects of one kind.
type Key struct {
	Kind  string
	Field Field
	Name  string
}

// entry is a key that an object has. The Kind of one in a pod template is Pod.
type entry struct {
	Key
	description string
}

// Find describes each key of obj, or of its pod template, that is meant to be one
// of wanted and is not. Pass all of a filter's keys, lest one be taken for another.
func Find(obj *unstructured.Unstructured, wanted ...Key) []string {
	entries, isWorkload := entriesOf(obj), kubepod.TemplatePath(obj) != nil
	has := func(k Key) bool { return slices.ContainsFunc(entries, func(e entry) bool { return e.Key == k }) }
	wanted = slices.DeleteFunc(slices.Clone(wanted), func(k Key) bool {
		// Tools copy labels to all of an application's objects, so on another kind one means nothing.
		return k.Field == Label && k.Kind != obj.GetKind() && (k.Kind != "Pod" || !isWorkload)
	})

	var found []string
	for _, e := range entries {
		k, ok := meantFor(e.Name, wanted)
		// A variable that is right in one container may still be missing from another.
		inPlace := k.Field != Variable || e.Field != Variable && e.Field != initVariable
		if !ok || e.Key == k || inPlace && has(k) {
			continue
		}
		place := "of a " + k.Kind
		switch {
		case k.Field == Variable:
			place = "in the env of a regular container"
		case k.Kind == "Pod" && isWorkload:
			place = "of the pod template"
		case k.Kind == "EndpointSlice":
			place = "of an EndpointSlice"
		}
		found = append(found, fmt.Sprintf("%s is not read; the filter reads the %s %s %s", e.description, k.Field, k.Name, place))
	}
	return found
}

// PodOf returns obj if it is a Pod, a pod made from its template if it is a
// workload, and otherwise nil. The pod shares its content with obj.
func PodOf(obj *unstructured.Unstructured) *unstructured.Unstructured { return kubepod.Of(obj) }

// meantFor returns the wanted key that has a name, or else the most like it.
func meantFor(name string, wanted []Key) (Key, bool) {
	equal := func(a, b string) bool { return a == b }
	for _, matches := range []func(got, want string) bool{equal, Typo, resembles} {
		if i := slices.IndexFunc(wanted, func(k Key) bool { return matches(name, k.Name) }); i >= 0 {
			return wanted[i], true
		}
	}
	return Key{}, false
}

func entriesOf(obj *unstructured.Unstructured) []entry {
	entries := metadataEntries(obj.Object, obj.GetKind(), "the "+obj.GetKind())
	entries = append(entries, metadataEntries(cow.Map(obj.Object, "spec", "jobTemplate"), "Job", "the Job template")...)
	pod := kubepod.Of(obj)
	if pod == nil {
		return entries
	}
	if pod != obj {
		entries = append(entries, metadataEntries(pod.Object, "Pod", "the pod template")...)
	}
	for _, list := range []struct {
		key, noun string
		field     Field
	}{{"initContainers", "init container", initVariable}, {"containers", "container", Variable}} {
		for _, c := range cow.List(pod.Object, "spec", list.key) {
			for _, env := range cow.List(c, "env") {
				name := cow.String(env, "name")
				entries = append(entries, entry{Key{"Pod", list.field, name}, fmt.Sprintf("the variable %q of %s %s", name, list.noun, cow.String(c, "name"))})
			}
		}
	}
	return entries
}

func metadataEntries(holder map[string]any, kind, holderInWords string) (entries []entry) {
	for _, field := range []Field{Label, Annotation} {
		for _, name := range slices.Sorted(maps.Keys(cow.Map(holder, "metadata", string(field)+"s"))) {
			entries = append(entries, entry{Key{kind, field, name}, fmt.Sprintf("the %s %q of %s", field, name, holderInWords)})
		}
	}
	return entries
}

// Among returns the first key of fields, in sorted order, that is a misspelling of want.
func Among(fields map[string]any, want string) (key string, ok bool) {
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		if Typo(key, want) {
			return key, true
		}
	}
	return "", false
}
