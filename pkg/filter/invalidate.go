package filter

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"edgeproxy.io/edgeproxy/pkg/cache"
)

// Invalidate outdates the results that read something which the change alters, and
// returns them. It drops those of the changed object too, but does not list them.
func (s *Shared[T]) Invalidate(c cache.Change) Stale {
	s.Forget(c.Old)
	return s.invalidate(c)
}

// Advance is Invalidate, but spares the nodes whose copy of the changed object cannot
// differ apart from bookkeeping. If concerns is nil, every node must look c.New up.
// Otherwise only those for which it is true must, and stale may list c.New.
//
// A node that was due to look c.Old up must look c.New up in either case.
func (s *Shared[T]) Advance(c cache.Change) (stale Stale, concerns func(*Target) bool) {
	concerned := s.carry(c)
	if concerned == nil {
		return s.Invalidate(c), nil
	}
	return s.invalidate(c), concerned.has
}

// invalidation follows one change from facts, through tables, to results.
type invalidation[T any] struct {
	*Shared[T]
	stale  Stale
	listed sets.Set[*entry[T]]
}

func (s *Shared[T]) invalidate(c cache.Change) Stale {
	changed := s.graph.changedBy(c)
	if len(changed) == 0 {
		return Stale{}
	}
	inv := invalidation[T]{Shared: s, listed: sets.New[*entry[T]]()}
	for len(changed) > 0 {
		tables := inv.dropReaders(changed)
		changed = nil
		for t := range tables {
			if s.graph.tables[t.tableID] == t { // it may have gone with its last reader
				changed = append(changed, inv.refill(t)...)
			}
		}
	}
	return inv.stale
}

func (inv *invalidation[T]) list(e *entry[T]) {
	if !inv.listed.Has(e) {
		inv.listed.Insert(e)
		inv.stale.Objects = append(inv.stale.Objects, StaleObject{e.resource, e.source})
	}
}

// dropReaders drops the results that have a changed dependency, and returns the tables that do.
func (inv *invalidation[T]) dropReaders(changed []*dependency) sets.Set[*table] {
	entries, tables := sets.New[*entry[T]](), sets.New[*table]()
	for _, d := range changed {
		d.changed = true
		for _, reader := range d.dependents.list() {
			switch reader := reader.(type) {
			case *entry[T]:
				entries.Insert(reader)
			case *table:
				tables.Insert(reader)
			}
		}
	}
	for e := range entries {
		inv.list(e)
		inv.drop(e, func(path []nodeRead, r *result[T]) bool {
			outdated := slices.ContainsFunc(r.dependencies, func(d *dependency) bool { return d.changed })
			if outdated {
				inv.stale.nodes.add(path...)
			}
			return outdated
		})
	}
	for _, d := range changed {
		d.changed = false
	}
	return tables
}

// refill computes a table again, and returns the dependencies that this changes.
// Results that read one row stay valid: the nodes of a changed row only need to
// look up which of them is now theirs.
func (inv *invalidation[T]) refill(t *table) (changed []*dependency) {
	former, failed := t.rows, t.failure != nil
	t.fill(inv.environment())
	keys := differingRows(former, t.rows)
	if len(keys) > 0 && !t.byRow.dependents.empty() {
		inv.stale.nodes.addRows(t, keys)
		vanished := t.vanishedRows(former, keys)
		for _, reader := range t.byRow.dependents.list() {
			e := reader.(*entry[T])
			inv.list(e)
			if len(vanished) > 0 {
				inv.drop(e, func(path []nodeRead, _ *result[T]) bool { return t.hasRow(path, vanished) })
			}
		}
	}
	switch {
	case failed || t.failure != nil:
		return []*dependency{&t.whole, &t.byRow}
	case len(keys) > 0:
		return []*dependency{&t.whole}
	default:
		return nil
	}
}
