package strip

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/go-openapi/jsonpointer"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
	"edgeproxy.io/edgeproxy/pkg/filter/nearmiss"
)

// Advise implements filter.Adviser.
func (s *strip) Advise(obj *unstructured.Unstructured, r *filter.Reader) (advice []filter.Advice) {
	if !s.Spec().AppliesTo(r.Resource().GroupResource()) {
		return nil
	}
	stripped, _ := s.fields.fromMap(obj.Object)
	for _, path := range sparedPaths(obj, stripped, r) {
		advice = append(advice, filter.Advice{Message: fmt.Sprintf(
			"%s stays whole on this node, whose kubelet would otherwise send it again every 10 s; other nodes get it stripped", pointerTo(path))})
	}
	misses := s.fields.misses(nil, obj.Object, stripped)
	slices.Sort(misses)
	return append(advice, filter.Mistakes(slices.Compact(misses)...)...)
}

// misses describes the pointers below p that nearly name something in value, which is
// at path in an object. stripped is what the filter leaves of that object.
func (p *pattern) misses(path []string, value any, stripped map[string]any) (found []string) {
	if p == nil || p.remove {
		return nil
	}
	below := func(segment string) []string { return append(slices.Clip(path), segment) }
	switch value := value.(type) {
	case map[string]any:
		for key, field := range value {
			found = append(found, p.child(key).misses(below(key), field, stripped)...)
		}
		for segment := range p.children {
			if _, has := value[segment]; has {
				continue
			}
			if meant := p.meantBy(below(segment), value, stripped); meant != nil {
				found = append(found, fmt.Sprintf("%s is not there to remove, but %s is", pointerTo(below(segment)), pointerTo(meant)))
			}
		}
	case []any:
		for i, item := range value {
			found = append(found, p.child(strconv.Itoa(i)).misses(below(wildcard), item, stripped)...)
		}
		for _, segment := range slices.Sorted(maps.Keys(p.children)) {
			if _, err := strconv.Atoi(segment); err != nil {
				found = append(found, fmt.Sprintf("%s is not there to remove, as %s is a list; write * or an index for its items", pointerTo(below(segment)), pointerTo(path)))
			}
		}
	}
	return found
}

// meantBy returns the path of what a missing field was meant to name, or nil. parent is
// the map that lacks it, to which p applies.
func (p *pattern) meantBy(missing []string, parent, stripped map[string]any) []string {
	above, segment := slices.Clip(missing[:len(missing)-1]), missing[len(missing)-1]
	if key, ok := nearmiss.Among(parent, segment); ok && p.child(key) == nil {
		return append(above, key)
	}
	// As in kubectl's jsonpath: status.images, or containers[*].
	if parts := strings.FieldsFunc(segment, func(r rune) bool { return strings.ContainsRune(".[]", r) }); len(parts) > 1 {
		if cow.Get(parent, parts[:2]...) != nil || cow.List(parent, parts[0]) != nil {
			return append(above, parts...)
		}
	}
	if len(missing) == 3 && missing[0] == "metadata" {
		for _, field := range []string{"labels", "annotations"} {
			if cow.Get(stripped, "metadata", field, segment) != nil {
				return []string{"metadata", field, segment}
			}
		}
	}
	return nil
}

func pointerTo(path []string) string {
	var pointer strings.Builder
	for _, segment := range path {
		pointer.WriteString("/" + jsonpointer.Escape(segment))
	}
	return pointer.String()
}
