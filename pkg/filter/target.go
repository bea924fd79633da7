package filter

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"edgeproxy.io/edgeproxy/pkg/cache"
)

// Target is the node for which a chain runs, as it was at one moment.
type Target struct {
	name          string
	delimitedName string // the name between separators, as askAmong searches for it
	exists        bool
	labels        map[string]string
	annotations   map[string]string
}

// NewTarget describes the named node. node is its Node object, or nil if it has
// not registered yet.
func NewTarget(name string, node *cache.Object) *Target {
	t := &Target{name: name, delimitedName: separator + name + separator}
	if node != nil {
		t.exists, t.labels, t.annotations = true, node.Labels(), node.Annotations()
	}
	return t
}

// Name returns the node's name.
func (t *Target) Name() string { return t.name }

// separator occurs in no name and no label.
const separator = "\x00"

type questionKind uint8

const (
	askName questionKind = iota
	askAmong
	askExists
	askLabel
	askAnnotation
	askLabels
	askAnnotations
	askSelector
	askRow
)

// question is something that a filter reads about the target, such as one label.
// Nodes that give the same answers to a run's questions share its result.
type question struct {
	kind     questionKind
	key      string // of the label or annotation; for askAmong, the names between separators
	selector *labels.Selector
	table    *table // for askRow, whose key is a label or, if empty, stands for the name
}

// basis returns a question whose answer decides that of q while the cluster stays the same.
func (q question) basis() question {
	switch {
	case q.kind != askRow:
		return q
	case q.key == "":
		return question{kind: askName}
	default:
		return question{kind: askLabel, key: q.key}
	}
}

// answer is the value of a question or a fact. A yes or no is in ok alone.
type answer struct {
	value string
	ok    bool
}

// nodeRead is a question with the answer that one node gave.
type nodeRead struct {
	question
	answer
}

func (t *Target) answer(q question) (a answer) {
	switch q.kind {
	case askName:
		a = answer{t.name, true}
	case askAmong:
		if strings.Contains(q.key, t.delimitedName) {
			a = answer{t.name, true}
		}
	case askExists:
		a.ok = t.exists
	case askLabel:
		a.value, a.ok = t.labels[q.key]
	case askAnnotation:
		a.value, a.ok = t.annotations[q.key]
	case askLabels:
		a = answer{fmt.Sprintf("%q", t.labels), true}
	case askAnnotations:
		a = answer{fmt.Sprintf("%q", t.annotations), true}
	case askSelector:
		a.ok = (*q.selector).Matches(labels.Set(t.labels))
	case askRow:
		key, ok := t.rowKey(q.key)
		a = answer{q.table.rows[key], ok}
	}
	return a
}

// rowKey returns the key of the node's row in a table, and whether it has the label.
func (t *Target) rowKey(label string) (key string, labelled bool) {
	if label == "" {
		return t.name, true
	}
	if value, ok := t.labels[label]; ok {
		return value, true
	}
	return NoLabel, false
}

func (a answer) String() string {
	if !a.ok {
		return "is not set"
	}
	return fmt.Sprintf("is %q", a.value)
}

func (read nodeRead) String() string {
	switch read.kind {
	case askName:
		return "this node's name " + read.answer.String()
	case askAmong:
		return fmt.Sprintf("this node is one of %d named nodes: %t", strings.Count(read.key, separator)-1, read.ok)
	case askExists:
		return fmt.Sprintf("this node is registered: %t", read.ok)
	case askLabel:
		return fmt.Sprintf("this node's label %s %s", read.key, read.answer)
	case askAnnotation:
		return fmt.Sprintf("this node's annotation %s %s", read.key, read.answer)
	case askLabels:
		return "all of this node's labels"
	case askAnnotations:
		return "all of this node's annotations"
	case askRow:
		return read.table.describeRow(read.value)
	default:
		return fmt.Sprintf("this node matches %s: %t", *read.selector, read.ok)
	}
}

// Node reads the target node. Ask the narrowest question that will do: nodes
// share a result only if they agree on every answer.
type Node struct{ r *Reader }

// Name returns the node's name. No other node shares the result.
func (n Node) Name() string { return n.r.ask(question{kind: askName}).value }

// Among returns the node's name if it is one of names. All other nodes can
// share one result.
func (n Node) Among(names ...string) (name string, ok bool) {
	a := n.r.ask(question{kind: askAmong, key: separator + strings.Join(names, separator) + separator})
	return a.value, a.ok
}

// Exists reports whether the node has a Node object. Without one it has no
// labels and no annotations.
func (n Node) Exists() bool { return n.r.ask(question{kind: askExists}).ok }

// Label reads one label.
func (n Node) Label(key string) (value string, ok bool) {
	a := n.r.ask(question{kind: askLabel, key: key})
	return a.value, a.ok
}

// Annotation reads one annotation.
func (n Node) Annotation(key string) (value string, ok bool) {
	a := n.r.ask(question{kind: askAnnotation, key: key})
	return a.value, a.ok
}

// Labels reads every label. From then on, nodes may change none of their labels.
func (n Node) Labels() map[string]string {
	n.r.ask(question{kind: askLabels})
	return n.r.target.labels
}

// Annotations is Labels for annotations.
func (n Node) Annotations() map[string]string {
	n.r.ask(question{kind: askAnnotations})
	return n.r.target.annotations
}
