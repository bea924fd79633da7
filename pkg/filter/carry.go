package filter

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"edgeproxy.io/edgeproxy/pkg/cache"
)

// carry moves an entry to the next version of its object, with the local results
// that the change leaves as they are. It returns the nodes that the change concerns,
// or nil if it has done nothing.
//
// A carried result keeps its dependencies, for the nodes that still have it. It loses
// its value, so that no lookup takes a node back to an older resourceVersion.
func (s *Shared[T]) carry(c cache.Change) *nodeSet {
	e := s.entries[c.Old]
	if e == nil || e.splitter == nil || !isUpdate(c) || s.entries[c.New] != nil {
		return nil
	}
	var steps stepCache
	before, wasSplit := s.split(e, c.Old, &e.steps)
	after, isSplit := s.split(e, c.New, &steps)
	if !wasSplit || !isSplit || !equalButForBookkeeping(before.rest, after.rest) {
		return nil
	}

	concerned := &nodeSet{}
	s.drop(e, func(path []nodeRead, r *result[T]) bool {
		if !r.local {
			concerned.add(path...)
		}
		return !r.local
	})
	changed, owners := changedOwners(before.parts, after.parts), ownersOf(after.parts)
	for _, t := range e.peerTables() {
		s.replacePeers(e, t, owners, changed, concerned)
	}
	if s.entries[c.Old] == nil {
		return concerned
	}

	for r := range e.results.values {
		var none T
		r.value, r.carried = none, true
	}
	s.stepCaches.evict(&e.steps)
	e.source, e.steps, e.values = c.New, steps, nil
	s.stepCaches.count(&e.steps, len(c.New.JSON()))
	delete(s.entries, c.Old)
	s.entries[c.New] = e
	return concerned
}

// isUpdate is false for a namesake, and for a version from a restored etcd.
func isUpdate(c cache.Change) bool {
	return c.New != nil && c.New.UID() == c.Old.UID() && c.New.Version() > c.Old.Version()
}

// splitObject is what a Splitter made of its input.
type splitObject struct {
	parts []Part
	rest  map[string]any
}

// split runs the steps before the entry's splitter on a version of its object, and
// splits their output. It fails unless that depends on nothing but the object.
func (s *Shared[T]) split(e *entry[T], source *cache.Object, steps *stepCache) (split splitObject, ok bool) {
	if steps.object == nil {
		steps.object = s.cache.Decode(source)
	}
	req := s.request(e, steps.object, NewTarget("", nil))
	req.graph = nil // no result will depend on a table that this reads
	run := s.chain.runSteps(s.chain.steps[:e.splitter.index], req, steps)
	if !run.plain() {
		return split, false
	}
	// A filter that panics here will do so again in Apply, which reports it.
	defer func() { ok = recover() == nil }()
	split.parts, split.rest = e.splitter.Filter.(Splitter).Split(e.resource.GroupResource(), run.Object)
	return split, true
}

// peerTables lists the tables of the object's nodes that its results depend on.
func (e *entry[T]) peerTables() (tables []*table) {
	for r := range e.results.values {
		for _, d := range r.dependencies {
			if d.table == nil {
				continue
			}
			if _, ok := d.table.source.(peers); ok {
				tables = appendNew(tables, d.table)
			}
		}
	}
	return tables
}

// replacePeers makes an entry ask about the nodes of the object's next version in
// place of those in old. It drops the results of the rows that differ or have a
// changed node, and adds the nodes of those rows to concerned.
func (s *Shared[T]) replacePeers(e *entry[T], old *table, owners string, changed sets.Set[string], concerned *nodeSet) {
	label := old.source.(peers).label
	reader := &Reader{environment: s.environment(), step: old.step}
	next := reader.findTable(peers{label: label, names: owners})
	next.rowKeys = appendNew(next.rowKeys, label)
	// The entry's own results may all go, and must not take the table with them yet.
	pin := []*dependency{&next.byRow}
	s.graph.link(e, pin)
	defer s.graph.unlink(e, pin)

	var keys []string
	if next != old {
		keys = differingRows(old.rows, next.rows)
	}
	for key, row := range old.rows {
		for name := range strings.SplitSeq(row, separator) {
			if changed.Has(name) {
				keys = append(keys, key)
				break
			}
		}
	}
	concerned.addRows(old, keys)
	outdated := sets.New[string]()
	for _, key := range keys {
		outdated.Insert(old.rows[key])
	}
	outdated.Delete("")
	s.drop(e, func(path []nodeRead, _ *result[T]) bool { return old.hasRow(path, outdated) })
	if next == old {
		return
	}

	e.results.replaceTable(old, next)
	for r := range e.results.values {
		if i := slices.Index(r.dependencies, &old.byRow); i >= 0 {
			s.graph.link(e, pin)
			s.graph.unlink(e, r.dependencies[i:i+1])
			r.dependencies[i] = &next.byRow
		}
	}
}
