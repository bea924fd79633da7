package filter

import (
	"slices"
	"strconv"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// nodeKeys is the set of node labels and annotations that a chain declares or
// has been seen to read, as the questions that would read them.
type nodeKeys struct{ questions sync.Map }

func (k *nodeKeys) add(kind questionKind, key string) {
	if q := (question{kind: kind, key: key}); !k.has(kind, key) {
		k.questions.Store(q, true)
	}
}

func (k *nodeKeys) has(kind questionKind, key string) bool {
	_, ok := k.questions.Load(question{kind: kind, key: key})
	return ok
}

func (k *nodeKeys) declare(s *step) {
	s.declared = []question{{kind: askExists}}
	for _, key := range s.spec.NodeLabels {
		k.add(askLabel, key)
		s.declared = append(s.declared, question{kind: askLabel, key: key})
	}
	for _, key := range s.spec.NodeAnnotations {
		k.add(askAnnotation, key)
		s.declared = append(s.declared, question{kind: askAnnotation, key: key})
	}
	if s.NodeSelector != nil {
		s.declared = append(s.declared, question{kind: askSelector, selector: &s.NodeSelector})
		requirements, _ := s.NodeSelector.Requirements()
		for _, r := range requirements {
			k.add(askLabel, r.Key())
		}
	}
}

func (k *nodeKeys) learn(r reads) {
	for _, e := range r.path {
		switch e.kind {
		case askLabel, askAnnotation:
			k.add(e.kind, e.key)
		case askLabels:
			k.add(askLabel, AnyKey)
		case askAnnotations:
			k.add(askAnnotation, AnyKey)
		}
	}
	for _, f := range r.facts {
		switch {
		case f.resource != Nodes():
		case f.kind == factLabel:
			k.add(askLabel, f.key)
		case f.kind == factAnnotation:
			k.add(askAnnotation, f.key)
		case f.query.Label.Key != "":
			k.add(askLabel, f.query.Label.Key)
		}
	}
}

// ReadsNodeLabel reports whether a node could alter what it sees by changing a label.
func (c *Chain) ReadsNodeLabel(key string) bool {
	return c.nodeKeys.has(askLabel, key) || c.nodeKeys.has(askLabel, AnyKey)
}

// ReadsNodeAnnotation is ReadsNodeLabel for an annotation.
func (c *Chain) ReadsNodeAnnotation(key string) bool {
	return c.nodeKeys.has(askAnnotation, key) || c.nodeKeys.has(askAnnotation, AnyKey)
}

// Signature sums up all that the filters of a resource declare that they read
// about a node. Nodes with equal signatures share every general result.
func (c *Chain) Signature(resource schema.GroupResource, t *Target) string {
	var signature []byte
	for _, s := range c.steps {
		if s.appliesTo(resource) {
			for _, q := range s.declared {
				a := t.answer(q)
				signature = strconv.AppendBool(strconv.AppendQuote(signature, a.value), a.ok)
			}
		}
	}
	return string(signature)
}

// signatureAnswers reports whether nodes with equal signatures agree on all of some questions.
func (c *Chain) signatureAnswers(resource schema.GroupResource, asked []question) bool {
	return !slices.ContainsFunc(asked, func(q question) bool {
		return !slices.ContainsFunc(c.steps, func(s *step) bool { return s.appliesTo(resource) && slices.Contains(s.declared, q) })
	})
}

// Distinguishes reports whether the results so far may differ between two
// states of one node.
func (c *Chain) Distinguishes(a, b *Target) bool {
	return a.exists != b.exists ||
		differs(a.labels, b.labels, c.ReadsNodeLabel) ||
		differs(a.annotations, b.annotations, c.ReadsNodeAnnotation)
}

func differs(a, b map[string]string, matters func(key string) bool) bool {
	for key, value := range a {
		if other, ok := b[key]; (!ok || other != value) && matters(key) {
			return true
		}
	}
	for key := range b {
		if _, ok := a[key]; !ok && matters(key) {
			return true
		}
	}
	return false
}
