package view

import (
	"slices"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/util/sets"

	"edgeproxy.io/edgeproxy/internal/proxy/selector"
	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// A subscription's view has three layers, and each object is in the widest that will do:
//
//	selection     the results that are the same for every node
//	cohort        those that depend on the node's declared labels and annotations
//	subscription  those that depend on anything else about it, such as its name

// selection is the subscriptions that have one query.
type selection struct {
	query    transport.Query
	selector *selector.Selector
	view     *transport.View
	// cohorts is never empty. bySignature has the same.
	cohorts     []*cohort
	bySignature map[string]*cohort
	members     int
	// dependent are the objects for which every cohort has a result of its own.
	dependent sets.Set[cache.Key]

	objects    int          // how many the query selects, by its indexed fields
	plainSize  int64        // the bytes of a plain list
	unfiltered atomic.Int64 // the bytes that a plain watch would have carried to each member
}

// cohort is the subscriptions of a selection whose nodes agree on every label and
// annotation that the chain declares.
type cohort struct {
	selection *selection
	signature string         // the values of those labels and annotations
	target    *filter.Target // a node that had them
	view      *transport.View
	members   []*subscription
	// users counts the members, and those who may come back.
	users int
	// personal are the objects for which every member has a result of its own.
	personal sets.Set[cache.Key]
}

// target is a node with its subscriptions to a worker's resource.
type target struct {
	*filter.Target
	subscriptions []*subscription
}

// indexKey files a selection under the narrowest thing that it selects, so that a
// pod's change meets only the subscriptions of the pod's node.
func (sel *selection) indexKey() cache.Query {
	switch q := sel.selector.Query; {
	case q.NodeName != "":
		return cache.Query{NodeName: q.NodeName}
	case q.Name != "":
		return cache.Query{Name: q.Name}
	default:
		return cache.Query{Namespace: q.Namespace}
	}
}

// forEachSelection calls f for each selection whose indexed selectors match o, which may be nil.
func (w *worker) forEachSelection(o *cache.Object, f func(*selection)) {
	if o == nil {
		return
	}
	key := o.Key()
	for i, q := range []cache.Query{{}, {Namespace: key.Namespace}, {Name: key.Name}, {NodeName: o.NodeName()}} {
		if i > 0 && q == (cache.Query{}) {
			continue // o has no such field, and the empty query came first
		}
		for _, sel := range w.index[q] {
			if sel.selector.Query.Matches(o) {
				f(sel)
			}
		}
	}
}

func (w *worker) signature(t *filter.Target) string {
	return w.chain.chain.Signature(w.resource().GroupResource(), t)
}

// targetOf returns a node as it is in the snapshot.
func (w *worker) targetOf(name string) *filter.Target {
	if t := w.nodes[name]; t != nil {
		return t.Target
	}
	return w.readTarget(name)
}

// readTarget is targetOf without the targets that subscriptions already have.
func (w *worker) readTarget(name string) *filter.Target {
	return filter.NewTarget(name, w.snapshot.Get(filter.Nodes(), cache.Key{Name: name}))
}

// unknown returns the objects that must be looked up before a subscription can join.
func (w *worker) unknown(s *subscription, t *filter.Target) []cache.Key {
	sel := w.selections[s.stream.Query()]
	if sel == nil {
		return w.keys(s.selector.Query)
	}
	if c := sel.bySignature[w.signature(t)]; c != nil {
		return c.personal.UnsortedList()
	}
	return sel.dependent.UnsortedList()
}

// join gives a subscription a view of its own in its cohort.
func (w *worker) join(s *subscription) {
	c := w.cohortFor(s)
	s.cohort, s.memberIndex, s.view = c, len(c.members), c.view.NewChild()
	c.members = append(c.members, s)
	c.users++
	c.selection.members++
	for key := range c.personal {
		w.evaluatePersonal(s, w.snapshot.Get(w.resource(), key), nil)
	}
	s.stopCounting = s.account.CountUnfiltered(&c.selection.unfiltered)
}

func (w *worker) cohortFor(s *subscription) *cohort {
	query, signature := s.stream.Query(), w.signature(s.target.Target)
	sel, known := w.selections[query]
	if !known {
		sel = &selection{query: query, selector: s.selector, view: w.catalog.NewView(), bySignature: map[string]*cohort{}}
		w.selections[query] = sel
		w.index[sel.indexKey()] = append(w.index[sel.indexKey()], sel)
	}
	c := sel.bySignature[signature]
	if c != nil {
		return c
	}
	c = &cohort{selection: sel, signature: signature, target: s.target.Target, view: sel.view.NewChild()}
	sel.bySignature[signature], sel.cohorts = c, append(sel.cohorts, c)
	for key := range sel.dependent {
		o := w.snapshot.Get(w.resource(), key)
		r, audience := w.shared.Lookup(w.resource(), o, c.target, 0) // prepare has counted the reuse
		w.setForCohort(c, o, r, audience, nil)
	}
	if !known {
		for _, o := range w.snapshot.List(w.resource(), sel.selector.Query) {
			sel.objects, sel.plainSize = sel.objects+1, sel.plainSize+unfilteredSize(sel.selector, o)
			w.evaluate(sel, o, nil, nil)
		}
	}
	return c
}

// leave takes a subscription from the members of its cohort. It still has to close its view,
// and to release the cohort.
func (w *worker) leave(s *subscription) {
	c := s.cohort
	s.stopCounting()
	last := len(c.members) - 1
	moved := c.members[last] // takes the place of s
	c.members[s.memberIndex], moved.memberIndex = moved, s.memberIndex
	c.members = slices.Delete(c.members, last, last+1)
	c.selection.members--
	w.garbage += len(c.personal)
}

// rejoin moves a subscription to the view that its node should have now.
func (w *worker) rejoin(s *subscription) {
	old, oldView := s.cohort, s.view
	w.leave(s)
	w.join(s)
	s.stream.Move(s.view)
	oldView.Close()
	w.releaseCohort(old)
	w.chain.sendSettings(s)
}

func (w *worker) releaseCohort(c *cohort) {
	c.users--
	if c.users > 0 {
		return
	}
	sel := c.selection
	c.view.Close()
	delete(sel.bySignature, c.signature)
	sel.cohorts = slices.DeleteFunc(sel.cohorts, func(other *cohort) bool { return other == c })
	w.garbage += len(sel.dependent)
	if len(sel.cohorts) > 0 || w.selections[sel.query] != sel {
		return
	}
	w.garbage += sel.objects
	delete(w.selections, sel.query)
	key := sel.indexKey()
	w.index[key] = slices.DeleteFunc(w.index[key], func(other *selection) bool { return other == sel })
	if len(w.index[key]) == 0 {
		delete(w.index, key)
	}
}
