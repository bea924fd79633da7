package config

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"time"

	"go.yaml.in/yaml/v3"
)

// decoder checks YAML against Go types. encoding/json alone would accept keys in
// any case and given twice, and could name no line.
type decoder struct {
	problems
	identityFilters []identityFilter
	definitions     []definition
}

// member is one entry of a mapping.
type member struct {
	key   string
	line  int
	value *yaml.Node
}

// resolved follows an alias. The file has passed the limits, so none loops or multiplies.
func resolved(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// members lists a mapping's entries, those merged in with << included.
func (d *decoder) members(n *yaml.Node, path string) []member {
	n = resolved(n)
	if n.Kind != yaml.MappingNode {
		d.addf(path, "expected a mapping, found %s", describe(n))
		return nil
	}
	var members, merged []member
	seen := map[string]int{}
	for pair := range slices.Chunk(n.Content, 2) {
		key, value := resolved(pair[0]), pair[1]
		switch {
		case key.Kind != yaml.ScalarNode:
			d.addAt(key.Line, path, "expected a key, found "+describe(key))
		case key.ShortTag() == "!!merge" && value.Kind == yaml.SequenceNode:
			for _, item := range value.Content {
				merged = append(merged, d.members(item, path)...)
			}
		case key.ShortTag() == "!!merge":
			merged = append(merged, d.members(value, path)...)
		case seen[key.Value] > 0:
			d.addAt(key.Line, join(path, key.Value), fmt.Sprintf("duplicate key, first given on line %d; keep one", seen[key.Value]))
		default:
			seen[key.Value] = key.Line
			members = append(members, member{key.Value, key.Line, value})
		}
	}
	for _, m := range merged {
		if seen[m.key] == 0 {
			seen[m.key] = m.line
			members = append(members, m)
		}
	}
	for _, m := range members {
		d.lines[join(path, m.key)] = m.line
	}
	return members
}

// fill sets the structs behind targets from the members of one mapping, and
// reports whether all were right. others are keys that the caller deals with.
func (d *decoder) fill(members []member, path string, others []string, targets ...any) bool {
	var fields []field
	for _, target := range targets {
		fields = append(fields, fieldsOf(reflect.TypeOf(target))...)
	}
	before := len(d.found)
	object := d.object(members, path, fields, others)
	for _, target := range targets {
		if err := viaJSON(object, target); err != nil {
			d.addf(path, "%v", err)
		}
	}
	return len(d.found) == before
}

func viaJSON(value, target any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, target)
}

func (d *decoder) object(members []member, path string, fields []field, others []string) map[string]any {
	keys := make([]string, 0, len(fields)+len(others))
	for _, f := range fields {
		keys = append(keys, f.key)
	}
	keys = append(keys, others...)

	object := map[string]any{}
	for _, m := range members {
		switch i := slices.Index(keys, m.key); {
		case i < 0:
			d.addAt(m.line, join(path, m.key), "unknown key; "+accepted(m.key, keys))
		case i < len(fields):
			if value := d.value(m.value, join(path, m.key), fields[i].Type, fields[i].Tag); value != nil {
				object[m.key] = value
			}
		}
	}
	return object
}

// value returns n as data that unmarshals into t, or nil if it is wrong or is a
// section with nothing in it. A scalar may not be left empty: a `match:` whose
// expression was forgotten must not mean every object.
func (d *decoder) value(n *yaml.Node, path string, t reflect.Type, tag reflect.StructTag) any {
	n, t = resolved(n), pointee(t)
	switch s := shapeOf(t); {
	case s == shapeOpaque:
		return d.opaque(n, path, t)
	case s >= shapeList && isNull(n):
		return nil
	case s == shapeStruct && n.Kind == yaml.MappingNode:
		return d.object(d.members(n, path), path, fieldsOf(t), nil)
	case s == shapeMap && n.Kind == yaml.MappingNode:
		entries := map[string]any{}
		for _, m := range d.members(n, path) {
			entries[m.key] = d.value(m.value, join(path, m.key), t.Elem(), tag)
		}
		return entries
	case s == shapeList && n.Kind == yaml.SequenceNode:
		items := make([]any, len(n.Content))
		for i, item := range n.Content {
			items[i] = d.value(item, d.item(path, i, item), t.Elem(), tag)
		}
		return items
	case s < shapeList && n.Kind == yaml.ScalarNode && !isNull(n):
		return d.scalar(n, path, t, tag)
	default:
		d.mismatch(n, path, s, tag)
		return nil
	}
}

// item returns the path of a list's item, and notes its line.
func (d *decoder) item(path string, i int, n *yaml.Node) string {
	path = fmt.Sprintf("%s[%d]", path, i)
	d.lines[path] = n.Line
	return path
}

func (d *decoder) opaque(n *yaml.Node, path string, t reflect.Type) any {
	value := d.untyped(n, path)
	if err := viaJSON(value, reflect.New(t).Interface()); err != nil {
		d.addf(path, "%v", err)
		return nil
	}
	return value
}

// untyped stands in for Node.Decode, which compares each key of a map with every other.
func (d *decoder) untyped(n *yaml.Node, path string) (value any) {
	switch n = resolved(n); n.Kind {
	case yaml.MappingNode:
		entries := map[string]any{}
		for _, m := range d.members(n, path) {
			entries[m.key] = d.untyped(m.value, join(path, m.key))
		}
		return entries
	case yaml.SequenceNode:
		items := make([]any, len(n.Content))
		for i, item := range n.Content {
			items[i] = d.untyped(item, d.item(path, i, item))
		}
		return items
	}
	if err := n.Decode(&value); err != nil {
		d.addf(path, "%v", err)
	}
	return value
}

func (d *decoder) scalar(n *yaml.Node, path string, t reflect.Type, tag reflect.StructTag) any {
	s, value := shapeOf(t), reflect.New(t)
	switch yamlTag := n.ShortTag(); {
	case s == shapeString && (yamlTag == "!!str" || yamlTag == "!!timestamp"):
		if enum := enumOf(tag); enum != nil && !slices.Contains(enum, n.Value) {
			d.addf(path, "unknown value %q; %s", n.Value, accepted(n.Value, enum))
			return nil
		}
		return n.Value
	case s == shapeDuration:
		if duration, err := time.ParseDuration(n.Value); err == nil && duration >= 0 {
			return n.Value
		}
	case s == shapeInteger:
		if number, ok := wholeNumber(n); ok && viaJSON(number, value.Interface()) == nil {
			if least, err := strconv.ParseInt(tag.Get("min"), 10, 64); err == nil && number < least {
				d.addf(path, "%d is too small; the least is %d", number, least)
				return nil
			}
			return number
		}
	case s == shapeBool && n.Style == 0, s == shapeNumber:
		// Unquoted yes, no, on and off are booleans, as in Kubernetes manifests.
		if n.Decode(value.Interface()) == nil {
			return value.Interface()
		}
	}
	d.mismatch(n, path, s, tag)
	return nil
}

// wholeNumber accepts 100.0 and 1e+06, which programs that write JSON produce.
func wholeNumber(n *yaml.Node) (int64, bool) {
	var whole int64
	var exact float64
	ok := n.Decode(&whole) == nil && n.Decode(&exact) == nil && float64(whole) == exact
	return whole, ok
}

func (d *decoder) mismatch(n *yaml.Node, path string, want shape, tag reflect.StructTag) {
	text := fmt.Sprintf("expected %s, found %s", want, describe(n))
	switch {
	case want == shapeString && n.Kind == yaml.ScalarNode && !isNull(n):
		text += "; put it in quotes"
	case want == shapeList && n.Kind == yaml.ScalarNode:
		text += "; put it in [ ]"
	case want == shapeString && n.Style == yaml.FlowStyle:
		text += "; put text that starts with [ or { in quotes"
	}
	if doc := tag.Get("doc"); doc != "" {
		text += ". " + doc
	}
	d.addf(path, "%s", text)
}

func isNull(n *yaml.Node) bool { return n.ShortTag() == "!!null" }

func describe(n *yaml.Node) string {
	switch {
	case n.Kind == yaml.MappingNode:
		return "a mapping"
	case n.Kind == yaml.SequenceNode:
		return "a list"
	case isNull(n):
		return "no value"
	case n.ShortTag() == "!!str":
		return fmt.Sprintf("the text %.60q", n.Value)
	default:
		return fmt.Sprintf("%.60s", n.Value)
	}
}
