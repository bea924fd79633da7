package filter

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"edgeproxy.io/edgeproxy/pkg/cache"
)

// Target is the node for which a chain runs, as it was at one moment.
type Target struct {
	name        string
	wrappedName string // the name between separators, to search a question's names
	exists      bool
	labels      map[string]string
	annotations map[string]string
}

// NewTarget describes the named node. node is its Node object, or nil if it has
// not registered yet.
func NewTarget(name string, node *cache.Object) *Target {
	t := &Target{name: name, wrappedName: separator + name + separator}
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
)

// question is something that a filter asked about the target. Nodes that give
// the same answers get the same result.
type question struct {
	kind     questionKind
	key      string
	selector *labels.Selector
}

type answer struct {
	value string
	ok    bool
}

type exchange struct {
	question
	answer
}

func (t *Target) answer(q question) (a answer) {
	switch q.kind {
	case askName:
		a = answer{t.name, true}
	case askAmong:
		if strings.Contains(q.key, t.wrappedName) {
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
	}
	return a
}

func (t *Target) agrees(path []exchange) bool {
	for _, e := range path {
		if t.answer(e.question) != e.answer {
			return false
		}
	}
	return true
}

func (a answer) String() string {
	if !a.ok {
		return "is not set"
	}
	return fmt.Sprintf("is %q", a.value)
}

func (e exchange) String() string {
	switch e.kind {
	case askName:
		return "this node's name " + e.answer.String()
	case askAmong:
		return fmt.Sprintf("this node is one of %d named nodes: %t", strings.Count(e.key, separator)-1, e.ok)
	case askExists:
		return fmt.Sprintf("this node is registered: %t", e.ok)
	case askLabel:
		return fmt.Sprintf("this node's label %s %s", e.key, e.answer)
	case askAnnotation:
		return fmt.Sprintf("this node's annotation %s %s", e.key, e.answer)
	case askLabels:
		return "all of this node's labels"
	case askAnnotations:
		return "all of this node's annotations"
	default:
		return fmt.Sprintf("this node matches %s: %t", *e.selector, e.ok)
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

// Labels reads every label, so that nodes may change none.
func (n Node) Labels() map[string]string {
	n.r.ask(question{kind: askLabels})
	return n.r.target.labels
}

// Annotations reads every annotation, so that nodes may change none.
func (n Node) Annotations() map[string]string {
	n.r.ask(question{kind: askAnnotations})
	return n.r.target.annotations
}
