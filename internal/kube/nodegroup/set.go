package nodegroup

import (
	"cmp"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"
)

// term is a label, or with an empty key a node's name.
type term struct{ key, value string }

// Set holds groups, indexed by what they select. It is safe for concurrent use,
// and the zero value is empty.
type Set struct {
	mu     sync.RWMutex
	groups map[string]*Group
	byTerm map[term]sets.Set[*Group]
}

// Get returns a group, or nil.
func (s *Set) Get(name string) *Group {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.groups[name]
}

// Replace stores the next version of a group, or removes it if next is nil. It
// returns the version before, or nil.
func (s *Set) Replace(name string, next *Group) (old *Group) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.groups == nil {
		s.groups, s.byTerm = map[string]*Group{}, map[term]sets.Set[*Group]{}
	}
	if old = s.groups[name]; old != nil {
		delete(s.groups, name)
		for node := range old.Nodes {
			s.unindex(term{value: node}, old)
		}
		for key, value := range old.MatchLabels {
			s.unindex(term{key, value}, old)
		}
	}
	if next == nil {
		return old
	}
	s.groups[name] = next
	for node := range next.Nodes {
		s.index(term{value: node}, next)
	}
	// A node must have every label, so any one finds the group. The rarest finds the fewest others.
	var labels []term
	for key, value := range next.MatchLabels {
		labels = append(labels, term{key, value})
	}
	if len(labels) > 0 {
		s.index(slices.MinFunc(labels, func(a, b term) int { return len(s.byTerm[a]) - len(s.byTerm[b]) }), next)
	}
	return old
}

func (s *Set) index(t term, g *Group) {
	if s.byTerm[t] == nil {
		s.byTerm[t] = sets.New[*Group]()
	}
	s.byTerm[t].Insert(g)
}

func (s *Set) unindex(t term, g *Group) {
	if s.byTerm[t].Delete(g).Len() == 0 {
		delete(s.byTerm, t)
	}
}

// Selecting returns the groups that select a node, with the strongest claim first.
func (s *Set) Selecting(node Node) []*Group {
	s.mu.RLock()
	defer s.mu.RUnlock()
	var found []*Group
	search := func(t term) {
		for g := range s.byTerm[t] {
			if g.Selects(node) && !slices.Contains(found, g) {
				found = append(found, g)
			}
		}
	}
	search(term{value: node.Name})
	for key, value := range node.Labels {
		search(term{key, value})
	}
	slices.SortFunc(found, func(a, b *Group) int {
		first := func(holds func(*Group) bool) int { return trueFirst(holds(a), holds(b)) }
		return cmp.Or(
			first(func(g *Group) bool { return g.Name == node.Recorded() }),
			first(func(g *Group) bool { return g.Nodes.Has(node.Name) }),
			first(func(g *Group) bool { return g.Nodes.Has(node.Name) && g.had(node.Name) }),
			first(func(g *Group) bool { return !g.Created.IsZero() }),
			a.Created.Compare(b.Created),
			cmp.Compare(a.Name, b.Name),
		)
	})
	return found
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	default:
		return 1
	}
}

// GroupOf returns the group that a node belongs in, or "". A Label that others set
// decides, whether or not there is such a NodeGroup.
func (s *Set) GroupOf(node Node) string {
	if node.LabelledByOthers() {
		return node.Labels[Label]
	}
	for _, g := range s.Selecting(node) {
		if g.CheckName() == nil {
			return g.Name
		}
	}
	return ""
}
