package filter

import (
	"container/list"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Memos hold decoded objects, and so cannot be kept for all. Their sizes are in
// bytes of JSON, which take about eight times as much once decoded.
const (
	memoBudget = 2 << 20
	runSize    = 150 // a step's reads, and the part of its result that is its own
)

// memo lets a step's run be reused for another node that reaches the step with
// the same input and agrees on what the step asked, even if the two differ in
// what other steps ask. It is about one version of one object.
type memo struct {
	object *unstructured.Unstructured // the first step's input
	runs   map[memoKey]*tree[stepRun]
	size   int

	place   *list.Element // in memos.kept
	charged int
}

type memoKey struct {
	step  *step
	input *unstructured.Unstructured
}

func (m *memo) find(key memoKey, target *Target) *stepRun {
	if m == nil || m.runs[key] == nil {
		return nil
	}
	return m.runs[key].find(target)
}

func (m *memo) insert(key memoKey, target *Target, run *stepRun) {
	if m == nil {
		return
	}
	if m.runs == nil {
		m.runs = map[memoKey]*tree[stepRun]{}
	}
	if m.runs[key] == nil {
		m.runs[key] = &tree[stepRun]{}
	}
	m.runs[key].insert(target, run.path, run)
	m.size += runSize
}

// memos keeps the newest memos that fit the budget, and empties the others.
type memos struct {
	kept list.List // of *memo, oldest first
	size int
}

// keep accounts for a memo that is new or has grown.
func (ms *memos) keep(m *memo, objectSize int) {
	if m.place == nil {
		m.place, m.size = ms.kept.PushBack(m), m.size+objectSize
	}
	ms.size, m.charged = ms.size+m.size-m.charged, m.size
	for ms.size > memoBudget && ms.kept.Len() > 1 {
		ms.empty(ms.kept.Front().Value.(*memo))
	}
}

func (ms *memos) empty(m *memo) {
	if m.place != nil {
		ms.kept.Remove(m.place)
		ms.size -= m.charged
	}
	*m = memo{}
}

func (ms *memos) emptyAll() {
	for ms.kept.Len() > 0 {
		ms.empty(ms.kept.Front().Value.(*memo))
	}
}
