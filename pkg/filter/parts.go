package filter

import (
	"bytes"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"edgeproxy.io/edgeproxy/internal/wire/canon"
)

// Splitter is a Filter for objects with parts that each belong to a node, such as
// endpoints. It may use Node.Peers, Node.Own and Result.Local.
type Splitter interface {
	// Split returns an object's parts in order, and a copy of the object without
	// them. It must depend on nothing but its arguments, and modify nothing.
	Split(resource schema.GroupResource, obj *unstructured.Unstructured) (parts []Part, rest map[string]any)
}

// Part is a piece of an object that belongs to one node.
type Part struct {
	// Node is empty if the part belongs to none.
	Node string
	// List tells the lists apart, if the object has parts in several.
	List    int
	Content any
}

// Local promises that a Splitter's result would be the same, and need no further
// reads, whatever the parts of nodes other than those that Peers and Own returned.
// It may copy bookkeeping such as resourceVersion, but not depend on it otherwise.
// A change to other nodes' parts then costs the node no run.
func (r Result) Local() Result {
	r.local = true
	return r
}

// Peers returns the nodes that have a part in the object and agree with the target
// on a label, and reports whether the target has that label. If it has not, they
// are the registered nodes that lack it. All groups without a part share one result.
func (n Node) Peers(key string) (names sets.Set[string], labelled bool) {
	row, labelled := n.Row(key, peers{label: key, names: n.r.partOwners()})
	return sets.New(splitNames(row)...), labelled
}

// Own returns the node's name if it has a part in the object. All other nodes can
// share one result.
func (n Node) Own() (name string, ok bool) {
	name, _ = n.row("", peers{names: n.r.partOwners()})
	return name, name != ""
}

func (r *Reader) partOwners() string {
	splitter, ok := r.step.Filter.(Splitter)
	if !ok || r.object == nil {
		panic("it read the nodes of an object's parts, which only a Splitter may do, and not in a Table")
	}
	parts, _ := splitter.Split(r.resource.GroupResource(), r.object)
	return ownersOf(parts)
}

// ownersOf joins the sorted names of the parts' nodes.
func ownersOf(parts []Part) string {
	names := make([]string, 0, len(parts))
	for _, part := range parts {
		if part.Node != "" && !strings.Contains(part.Node, separator) {
			names = append(names, part.Node)
		}
	}
	slices.Sort(names)
	return strings.Join(slices.Compact(names), separator)
}

func splitNames(joined string) []string {
	if joined == "" {
		return nil
	}
	return strings.Split(joined, separator)
}

// peers is the Table that sorts some nodes into rows by a label, or without one
// gives each its own row. names and the rows are joined by separator.
type peers struct{ label, names string }

func (p peers) Rows(r *Reader) map[string]string {
	rows := map[string]string{}
	for _, name := range splitNames(p.names) {
		key, ok := name, true
		if p.label != "" {
			key, ok = r.RowKey(name, p.label)
		}
		switch {
		case !ok:
		case rows[key] == "":
			rows[key] = name
		default:
			rows[key] += separator + name
		}
	}
	return rows
}

func (p peers) String() string { return fmt.Sprintf("the object's %d nodes", len(splitNames(p.names))) }

func (p peers) describe(row string) string {
	if p.label == "" {
		return fmt.Sprintf("this node is one of %s: %t", p, row != "")
	}
	return fmt.Sprintf("%d of %s agree with it on that label", len(splitNames(row)), p)
}

// changedOwners returns nodes such that the parts of all others are the same in
// two lists, and in the same order.
func changedOwners(before, after []Part) sets.Set[string] {
	for len(before) > 0 && len(after) > 0 && equalParts(before[0], after[0]) {
		before, after = before[1:], after[1:]
	}
	for len(before) > 0 && len(after) > 0 && equalParts(before[len(before)-1], after[len(after)-1]) {
		before, after = before[:len(before)-1], after[:len(after)-1]
	}
	was, is := byOwner(before), byOwner(after)
	owners, changed := sets.KeySet(was).Union(sets.KeySet(is)), sets.New[string]()
	for owner := range owners {
		if !slices.EqualFunc(was[owner], is[owner], equalParts) {
			changed.Insert(owner)
		}
	}
	order := func(parts []Part) (names []string) {
		for _, part := range parts {
			if !changed.Has(part.Node) {
				names = append(names, part.Node)
			}
		}
		return names
	}
	if !slices.Equal(order(before), order(after)) {
		return owners
	}
	return changed
}

func byOwner(parts []Part) map[string][]Part {
	owned := map[string][]Part{}
	for _, part := range parts {
		owned[part.Node] = append(owned[part.Node], part)
	}
	return owned
}

func equalParts(a, b Part) bool {
	return a.Node == b.Node && a.List == b.List && equalJSON(a.Content, b.Content)
}

// equalJSON is reflect.DeepEqual, but allocates nothing for decoded JSON.
func equalJSON(a, b any) bool {
	switch a := a.(type) {
	case nil, string, bool, int64, float64:
		return a == b
	case []any:
		b, ok := b.([]any)
		return ok && slices.EqualFunc(a, b, equalJSON)
	case map[string]any:
		b, ok := b.(map[string]any)
		if !ok || len(a) != len(b) {
			return false
		}
		for key, value := range a {
			if other, ok := b[key]; !ok || !equalJSON(value, other) {
				return false
			}
		}
		return true
	default:
		return reflect.DeepEqual(a, b)
	}
}

// equalButForBookkeeping reports whether a node would be told of no change between two objects.
func equalButForBookkeeping(a, b map[string]any) bool {
	first, errFirst := canon.Marshal(a)
	second, errSecond := canon.Marshal(b)
	return errFirst == nil && errSecond == nil && bytes.Equal(first.JSON[:first.Significant], second.JSON[:second.Significant])
}
