package filter

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/pkg/cache"
)

// graph records which cached results and tables have read each fact and table.
// A fact or a table stays in it for as long as something depends on it.
type graph struct {
	resources map[schema.GroupVersionResource]*resourceFacts
	tables    map[tableID]*table
	// untracked says that the graph only holds the tables of one uncached run.
	untracked bool
}

func newGraph() *graph {
	return &graph{resources: map[schema.GroupVersionResource]*resourceFacts{}, tables: map[tableID]*table{}}
}

// resourceFacts has the facts that were read about one resource.
type resourceFacts struct {
	resource schema.GroupVersionResource
	subjects map[cache.Query]*subject
	// labelKeys counts the subjects that select by each label key.
	labelKeys map[string]int
}

// subject has the facts about the objects of one query.
type subject struct {
	of    *resourceFacts
	query cache.Query
	facts []*dependency
}

// dependency is a fact or a table, with what has read it.
type dependency struct {
	table *table

	subject *subject
	key     string
	kind    factKind

	changed    bool // set while the results that read it are being dropped
	dependents dependents
}

func (d *dependency) fact() fact {
	return fact{resourceQuery{d.subject.of.resource, d.subject.query}, d.kind, d.key}
}

// dependent is an entry or a table.
type dependent interface{ isDependent() }

// dependents is a multiset. Most have one member, which needs no map.
type dependents struct {
	first  dependent
	count  int
	others map[dependent]int
}

func (s *dependents) add(member dependent) {
	switch {
	case s.first == member:
		s.count++
	case s.empty():
		s.first, s.count = member, 1
	case s.others == nil:
		s.others = map[dependent]int{member: 1}
	default:
		s.others[member]++
	}
}

func (s *dependents) remove(member dependent) {
	switch {
	case s.first == member && s.count > 1:
		s.count--
	case s.first == member:
		s.first = nil
	case s.others[member] > 1:
		s.others[member]--
	default:
		delete(s.others, member)
	}
}

func (s *dependents) empty() bool { return s.first == nil && len(s.others) == 0 }

func (s *dependents) list() []dependent {
	members := make([]dependent, 0, len(s.others)+1)
	if s.first != nil {
		members = append(members, s.first)
	}
	for member := range s.others {
		members = append(members, member)
	}
	return members
}

// dependenciesOf finds or adds a dependency for each fact and each whole table
// that was read. The caller must link them.
func (g *graph) dependenciesOf(r reads) []*dependency {
	all := make([]*dependency, 0, len(r.facts)+len(r.tables))
	for _, f := range r.facts {
		all = append(all, g.dependencyOn(f))
	}
	for _, t := range r.tables {
		all = append(all, &t.whole)
	}
	return all
}

// readsAgain reports whether dependenciesOf would return the same dependencies.
func readsAgain(dependencies []*dependency, r reads) bool {
	return len(dependencies) == len(r.facts)+len(r.tables) &&
		slices.EqualFunc(dependencies[:len(r.facts)], r.facts, func(d *dependency, f fact) bool { return d.table == nil && d.fact() == f }) &&
		slices.EqualFunc(dependencies[len(r.facts):], r.tables, func(d *dependency, t *table) bool { return d == &t.whole })
}

func (g *graph) dependencyOn(f fact) *dependency {
	facts := g.resources[f.resource]
	if facts == nil {
		facts = &resourceFacts{resource: f.resource, subjects: map[cache.Query]*subject{}, labelKeys: map[string]int{}}
		g.resources[f.resource] = facts
	}
	s := facts.subjects[f.query]
	if s == nil {
		s = &subject{of: facts, query: f.query}
		facts.subjects[f.query] = s
		facts.countLabelKey(f.query, 1)
	}
	for _, d := range s.facts {
		if d.kind == f.kind && d.key == f.key {
			return d
		}
	}
	d := &dependency{subject: s, kind: f.kind, key: f.key}
	s.facts = append(s.facts, d)
	return d
}

func (r *resourceFacts) countLabelKey(q cache.Query, delta int) {
	key := q.Label.Key
	if key == "" {
		return
	}
	r.labelKeys[key] += delta
	if r.labelKeys[key] == 0 {
		delete(r.labelKeys, key)
	}
}

func (g *graph) link(reader dependent, dependencies []*dependency) {
	for _, d := range dependencies {
		d.dependents.add(reader)
	}
}

// unlink undoes one call of link, and removes what nothing depends on any more.
func (g *graph) unlink(reader dependent, dependencies []*dependency) {
	for _, d := range dependencies {
		d.dependents.remove(reader)
		switch {
		case !d.dependents.empty():
		case d.table != nil:
			g.release(d.table)
		default:
			d.subject.remove(d)
		}
	}
}

// release removes a table unless something depends on it.
func (g *graph) release(t *table) {
	if t.byRow.dependents.empty() && t.whole.dependents.empty() {
		delete(g.tables, t.tableID)
		g.unlink(t, t.dependencies)
	}
}

func (s *subject) remove(d *dependency) {
	s.facts = slices.DeleteFunc(s.facts, func(other *dependency) bool { return other == d })
	if len(s.facts) == 0 {
		delete(s.of.subjects, s.query)
		s.of.countLabelKey(s.query, -1)
	}
}

// changedBy lists the facts that a change alters.
func (g *graph) changedBy(c cache.Change) (changed []*dependency) {
	facts := g.resources[c.Resource]
	if facts == nil {
		return nil
	}
	queries := make([]cache.Query, 0, 8)
	queries = appendQueriesMatching(queries, c.Old, facts.labelKeys)
	queries = appendQueriesMatching(queries, c.New, facts.labelKeys)
	for _, q := range queries {
		if s := facts.subjects[q]; s != nil {
			for _, d := range s.facts {
				if d.fact().changedBy(c) {
					changed = append(changed, d)
				}
			}
		}
	}
	return changed
}
