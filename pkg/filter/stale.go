package filter

import (
	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/pkg/cache"
)

// Stale names the results that a change outdated.
type Stale struct {
	// Objects have at least one outdated result each.
	Objects []StaleObject

	nodes nodeSet
}

// StaleObject is an object in the cache.
type StaleObject struct {
	Resource schema.GroupVersionResource
	Object   *cache.Object
}

// Affects reports whether a node may have had one of the outdated results.
func (s *Stale) Affects(target *Target) bool { return s.nodes.has(target) }

// nodeSet is the nodes that give all the answers of any of some paths. It is a
// trie, so a test costs one lookup for each distinct question. The zero value is empty.
type nodeSet struct {
	all        bool
	branches   []*nodeBranch
	byQuestion map[question]*nodeBranch
}

type nodeBranch struct {
	question question
	children map[answer]*nodeSet
}

func (s *nodeSet) has(target *Target) bool {
	if s.all {
		return true
	}
	for _, b := range s.branches {
		if child := b.children[target.answer(b.question)]; child != nil && child.has(target) {
			return true
		}
	}
	return false
}

func (s *nodeSet) add(path ...nodeRead) {
	for _, read := range path {
		if s.all {
			return
		}
		b := s.branch(read.question)
		if b.children[read.answer] == nil {
			b.children[read.answer] = &nodeSet{}
		}
		s = b.children[read.answer]
	}
	*s = nodeSet{all: true}
}

func (s *nodeSet) branch(q question) *nodeBranch {
	if b := s.byQuestion[q]; b != nil {
		return b
	}
	b := &nodeBranch{question: q, children: map[answer]*nodeSet{}}
	if q.table != nil {
		// Later changes to the table must not alter who is in the set.
		b.question.table = &table{rows: q.table.rows}
	}
	if s.byQuestion == nil {
		s.byQuestion = map[question]*nodeBranch{}
	}
	s.byQuestion[q], s.branches = b, append(s.branches, b)
	return b
}

// addRows adds the nodes to which some rows of a table belong.
func (s *nodeSet) addRows(t *table, keys []string) {
	for _, label := range t.rowKeys {
		for _, key := range keys {
			s.add(rowOwner(label, key))
		}
	}
}
