package filter

import "slices"

// tree finds the value that was computed for a node that gave the same answers.
// An inner tree asks the target one question; a leaf holds a value. The zero
// value is empty.
type tree[V any] struct {
	question question
	children map[answer]*tree[V]
	value    *V
}

func (t *tree[V]) find(target *Target) *V {
	for t.children != nil {
		if t = t.children[target.answer(t.question)]; t == nil {
			return nil
		}
	}
	return t.value
}

// insert adds a value that find missed. path is what its computation asked. The
// tree may ask in another order, or ask more; the value is still right for
// every node that arrives at it. insert returns what the tree asks on the way.
func (t *tree[V]) insert(target *Target, path []exchange, value *V) (asked []question) {
	for {
		if t.children == nil {
			next := slices.IndexFunc(path, func(e exchange) bool { return !slices.Contains(asked, e.question) })
			if next < 0 {
				t.value = value
				return asked
			}
			t.question, t.children = path[next].question, map[answer]*tree[V]{}
		}
		asked = append(asked, t.question)
		a := target.answer(t.question)
		if t.children[a] == nil {
			t.children[a] = &tree[V]{}
		}
		t = t.children[a]
	}
}

// prune removes the values that drop picks, given the answers that lead to each,
// and reports whether the tree is left empty. drop must not keep the path.
func (t *tree[V]) prune(path []exchange, drop func([]exchange, *V) bool) (empty bool) {
	if t.value != nil && !drop(path, t.value) {
		return false
	}
	for a, child := range t.children {
		if child.prune(append(path, exchange{t.question, a}), drop) {
			delete(t.children, a)
		}
	}
	if len(t.children) > 0 {
		return false
	}
	*t = tree[V]{}
	return true
}
