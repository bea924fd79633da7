package filter

import "slices"

// decisionTree finds the value that was computed for a node that gave the same
// answers. A branch asks the target one question and has a child for each answer
// so far. A leaf has a value. The zero value is an empty tree.
type decisionTree[V any] struct {
	question question
	children map[answer]*decisionTree[V]
	value    *V
}

func (t *decisionTree[V]) find(target *Target) *V {
	for t.children != nil {
		t = t.children[target.answer(t.question)]
		if t == nil {
			return nil
		}
	}
	return t.value
}

// insert sets the target's value, which depends on nodeReads. It returns
// the questions on the way to the new leaf. They include those of nodeReads, in
// any order, so the value is right for every node that reaches the leaf.
func (t *decisionTree[V]) insert(target *Target, nodeReads []nodeRead, value *V) (asked []question) {
	for {
		if t.children == nil {
			next := slices.IndexFunc(nodeReads, func(read nodeRead) bool { return !slices.Contains(asked, read.question) })
			if next < 0 {
				t.value = value
				return asked
			}
			*t = decisionTree[V]{question: nodeReads[next].question, children: map[answer]*decisionTree[V]{}}
		}
		asked = append(asked, t.question)
		a := target.answer(t.question)
		if t.children[a] == nil {
			t.children[a] = &decisionTree[V]{}
		}
		t = t.children[a]
	}
}

// values yields every value.
func (t *decisionTree[V]) values(yield func(*V) bool) { t.walk(yield) }

func (t *decisionTree[V]) walk(yield func(*V) bool) bool {
	for _, child := range t.children {
		if !child.walk(yield) {
			return false
		}
	}
	return t.value == nil || yield(t.value)
}

// replaceTable makes the questions about one table ask about another.
func (t *decisionTree[V]) replaceTable(old, next *table) {
	if t.question.table == old {
		t.question.table = next
	}
	for _, child := range t.children {
		child.replaceTable(old, next)
	}
}

// prune removes the values for which drop returns true, and reports whether the
// tree is left empty. drop gets the answers on the path from the root to the
// value, in a slice that is reused after the call.
func (t *decisionTree[V]) prune(path []nodeRead, drop func([]nodeRead, *V) bool) (empty bool) {
	if t.value != nil && !drop(path, t.value) {
		return false
	}
	for a, child := range t.children {
		if child.prune(append(path, nodeRead{t.question, a}), drop) {
			delete(t.children, a)
		}
	}
	if len(t.children) > 0 {
		return false
	}
	*t = decisionTree[V]{}
	return true
}
