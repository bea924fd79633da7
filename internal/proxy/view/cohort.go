package view

import (
	"slices"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/internal/proxy/selector"
	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// cohort is the subscriptions that have one query, and whose nodes agree on every
// label and annotation that the chain declares. They nearly always share their
// results, so a change that means nothing to them is dealt with once for all.
type cohort struct {
	key        cohortKey
	selector   *selector.Selector
	members    []*subscription
	unfiltered atomic.Int64 // bytes that a plain watch would have carried to each member
	previous   *result      // during onChange, the members' result for the object's old version
}

type cohortKey struct {
	query     transport.Query
	signature string // the values of those labels and annotations
}

// indexKey files a cohort under the narrowest thing that it selects, so that a
// pod's change meets only the subscriptions of the pod's node.
type indexKey struct {
	resource schema.GroupVersionResource
	query    cache.Query // with one field at most
}

func (c *cohort) indexKey() indexKey {
	switch resource, q := c.key.query.Resource, c.selector.Query; {
	case q.NodeName != "":
		return indexKey{resource, cache.Query{NodeName: q.NodeName}}
	case q.Name != "":
		return indexKey{resource, cache.Query{Name: q.Name}}
	default:
		return indexKey{resource, cache.Query{Namespace: q.Namespace}}
	}
}

// anyTarget returns one member's node. A general result for it is that of all members.
func (c *cohort) anyTarget() *filter.Target { return c.members[0].node.target }

// joinCohort puts a subscription into the cohort for its query and its node's labels.
func (v *Views) joinCohort(chain *filter.Chain, s *subscription) {
	query := s.stream.Query()
	key := cohortKey{query, chain.Signature(query.Resource.GroupResource(), s.node.target)}
	if s.cohort != nil && s.cohort.key == key {
		return
	}
	v.leaveCohort(s)
	c := v.cohorts[key]
	if c == nil {
		c = &cohort{key: key, selector: s.selector}
		v.cohorts[key] = c
		v.index[c.indexKey()] = append(v.index[c.indexKey()], c)
	}
	s.cohort, s.memberIndex = c, len(c.members)
	c.members = append(c.members, s)
	s.stopCounting = s.account.CountUnfiltered(&c.unfiltered)
}

func (v *Views) leaveCohort(s *subscription) {
	c := s.cohort
	if c == nil {
		return
	}
	s.stopCounting()
	s.cohort = nil
	last := len(c.members) - 1
	moved := c.members[last] // takes the place of s
	c.members[s.memberIndex], moved.memberIndex = moved, s.memberIndex
	c.members = slices.Delete(c.members, last, last+1)
	if len(c.members) > 0 {
		return
	}
	delete(v.cohorts, c.key)
	key := c.indexKey()
	v.index[key] = slices.DeleteFunc(v.index[key], func(other *cohort) bool { return other == c })
	if len(v.index[key]) == 0 {
		delete(v.index, key)
	}
}

// forEachCohort calls f for each cohort whose indexed selectors match o, which may be nil.
func (v *Views) forEachCohort(resource schema.GroupVersionResource, o *cache.Object, f func(*cohort)) {
	if o == nil {
		return
	}
	key := o.Key()
	for i, q := range []cache.Query{{}, {Namespace: key.Namespace}, {Name: key.Name}, {NodeName: o.NodeName()}} {
		if i > 0 && q == (cache.Query{}) {
			continue // o has no such field, and the empty query came first
		}
		for _, c := range v.index[indexKey{resource, q}] {
			if c.selector.Query.Matches(o) {
				f(c)
			}
		}
	}
}
