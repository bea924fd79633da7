package strip

import (
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
)

const wildcard = "*"

// parsePointer splits a JSON Pointer (RFC 6901) into its segments.
func parsePointer(pointer string) ([]string, error) {
	rest, ok := strings.CutPrefix(pointer, "/")
	if !ok {
		return nil, errors.New("use a JSON Pointer, which starts with a slash, such as /status/images")
	}
	path := strings.Split(rest, "/")
	for i, segment := range path {
		if segment == "" {
			return nil, errors.New("it has an empty segment; remove the stray slash, or write a slash within a key as ~1")
		}
		if strings.Count(segment, "~") != strings.Count(segment, "~0")+strings.Count(segment, "~1") {
			return nil, errors.New("it has a stray ~; write ~ as ~0, and a slash within a key as ~1")
		}
		path[i] = strings.ReplaceAll(strings.ReplaceAll(segment, "~1", "/"), "~0", "~")
	}
	// Labels and annotations are strings, so such a path would silently match nothing.
	if len(path) > 3 && path[0] == "metadata" && (path[1] == "labels" || path[1] == "annotations") {
		return nil, errors.New("write a slash within a key as ~1, as in /metadata/" + path[1] + "/example.com~1name")
	}
	return path, nil
}

// covers reports whether removing path removes field.
func covers(path, field []string) bool {
	return len(path) <= len(field) &&
		slices.EqualFunc(path, field[:len(path)], func(segment, key string) bool { return segment == wildcard || segment == key })
}

// pattern is a set of paths as a tree. All are applied in one pass, so that no
// map is copied twice and list indexes refer to the original list.
type pattern struct {
	remove bool // a path ends here
	// children includes the wildcard's paths, so one pattern applies to each key.
	children map[string]*pattern
	others   *pattern // for the keys that are not in children
}

func compile(paths [][]string) *pattern {
	tails := map[string][][]string{}
	for _, path := range paths {
		if len(path) == 0 {
			return &pattern{remove: true}
		}
		tails[path[0]] = append(tails[path[0]], path[1:])
	}
	p := &pattern{children: map[string]*pattern{}}
	for segment, own := range tails {
		if segment == wildcard {
			p.others = compile(own)
		} else {
			p.children[segment] = compile(slices.Concat(own, tails[wildcard]))
		}
	}
	return p
}

func (p *pattern) child(key string) *pattern {
	if child, ok := p.children[key]; ok {
		return child
	}
	return p.others
}

// from returns v without what p names below it. p may be nil.
func (p *pattern) from(v any) (result any, changed bool) {
	if p == nil || p.remove {
		return v, false
	}
	switch v := v.(type) {
	case map[string]any:
		return p.fromMap(v)
	case []any:
		return p.fromList(v)
	default:
		return v, false
	}
}

func (p *pattern) removes() bool { return p != nil && p.remove }

func (p *pattern) fromMap(m map[string]any) (result map[string]any, changed bool) {
	result = m
	visit := func(key string, value any) {
		child := p.child(key)
		value, edited := child.from(value)
		if !edited && !child.removes() {
			return
		}
		if !changed {
			result, changed = maps.Clone(m), true
		}
		if edited {
			result[key] = value
		} else {
			delete(result, key)
		}
	}
	if p.others != nil {
		for key, value := range m {
			visit(key, value)
		}
		return result, changed
	}
	for key := range p.children {
		if value, ok := m[key]; ok {
			visit(key, value)
		}
	}
	return result, changed
}

func (p *pattern) fromList(list []any) (result []any, changed bool) {
	result = make([]any, 0, len(list))
	for i, item := range list {
		child := p.child(strconv.Itoa(i))
		item, edited := child.from(item)
		if !child.removes() {
			result = append(result, item)
		}
		changed = changed || edited || child.removes()
	}
	if !changed {
		return list, false
	}
	return result, true
}
