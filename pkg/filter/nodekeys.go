package filter

import (
	"slices"
	"strconv"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// protectedKeys are the labels and annotations that nodes may not change, because
// a filter declares or has read them. Each is stored as the question that reads it.
type protectedKeys struct{ questions sync.Map }

func (k *protectedKeys) add(kind questionKind, key string) {
	if !k.has(kind, key) {
		k.questions.Store(question{kind: kind, key: key}, true)
	}
}

func (k *protectedKeys) has(kind questionKind, key string) bool {
	_, ok := k.questions.Load(question{kind: kind, key: key})
	return ok
}

// declare adds the keys in a step's Spec and NodeSelector, and fills s.declared.
func (k *protectedKeys) declare(s *step) {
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

// addReads adds the keys that a run read, on the target or on any other node.
func (k *protectedKeys) addReads(r reads) {
	for _, read := range r.nodeReads {
		switch q := read.basis(); q.kind {
		case askLabel, askAnnotation:
			k.add(q.kind, q.key)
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
	return c.protectedKeys.has(askLabel, key) || c.protectedKeys.has(askLabel, AnyKey)
}

// ReadsNodeAnnotation is ReadsNodeLabel for an annotation.
func (c *Chain) ReadsNodeAnnotation(key string) bool {
	return c.protectedKeys.has(askAnnotation, key) || c.protectedKeys.has(askAnnotation, AnyKey)
}

// Signature encodes a node's values of all that the filters of a resource declare
// that they read about it. A result that depends on nothing else about the node
// is called general: it is valid for every node with the same signature.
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

// signatureCovers reports whether a signature has the answer to each of asked.
func (c *Chain) signatureCovers(resource schema.GroupResource, asked []question) bool {
	for _, q := range asked {
		declares := func(s *step) bool { return s.appliesTo(resource) && slices.Contains(s.declared, q.basis()) }
		if !slices.ContainsFunc(c.steps, declares) {
			return false
		}
	}
	return true
}

// Distinguishes reports whether two states of one node differ in anything that
// the filters declare or have read, so that its results may have changed.
func (c *Chain) Distinguishes(a, b *Target) bool {
	return a.exists != b.exists ||
		differs(a.labels, b.labels, c.ReadsNodeLabel) ||
		differs(a.annotations, b.annotations, c.ReadsNodeAnnotation)
}

func differs(a, b map[string]string, isRead func(key string) bool) bool {
	for key, value := range a {
		if other, ok := b[key]; (!ok || other != value) && isRead(key) {
			return true
		}
	}
	for key := range b {
		if _, ok := a[key]; !ok && isRead(key) {
			return true
		}
	}
	return false
}
