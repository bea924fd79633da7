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
	key      cohortKey
	selector *selector.Selector
	members  []*subscription
	// unfiltered counts the bytes that a plain watch would have carried to each.
	unfiltered atomic.Int64
	// before is their result for the old version of the object that is changing.
	before *result
}

type cohortKey struct {
	query     transport.Query
	signature string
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

// target stands for the nodes of all members, where a result is general.
func (c *cohort) target() *filter.Target { return c.members[0].node.target }

// regroup puts a subscription into the cohort in which it now belongs.
func (v *Views) regroup(chain *filter.Chain, s *subscription) {
	query := s.stream.Query()
	key := cohortKey{query, chain.Signature(query.Resource.GroupResource(), s.node.target)}
	if s.cohort != nil && s.cohort.key == key {
		return
	}
	v.ungroup(s)
	c := v.cohorts[key]
	if c == nil {
		c = &cohort{key: key, selector: s.selector}
		v.cohorts[key], v.index[c.indexKey()] = c, append(v.index[c.indexKey()], c)
	}
	s.cohort, s.place, c.members = c, len(c.members), append(c.members, s)
	s.stopCounting = s.account.CountUnfiltered(&c.unfiltered)
}

func (v *Views) ungroup(s *subscription) {
	c := s.cohort
	if c == nil {
		return
	}
	s.stopCounting()
	last := len(c.members) - 1
	c.members[s.place], c.members[last].place = c.members[last], s.place
	c.members[last], c.members, s.cohort = nil, c.members[:last], nil
	if last > 0 {
		return
	}
	delete(v.cohorts, c.key)
	key := c.indexKey()
	if v.index[key] = slices.DeleteFunc(v.index[key], func(other *cohort) bool { return other == c }); len(v.index[key]) == 0 {
		delete(v.index, key)
	}
}

// selecting calls f for each cohort whose indexed selectors match o, which may be nil.
func (v *Views) selecting(resource schema.GroupVersionResource, o *cache.Object, f func(*cohort)) {
	if o == nil {
		return
	}
	key := o.Key()
	for i, q := range []cache.Query{{}, {Namespace: key.Namespace}, {Name: key.Name}, {NodeName: o.NodeName()}} {
		if i > 0 && q == (cache.Query{}) {
			continue
		}
		for _, c := range v.index[indexKey{resource, q}] {
			if c.selector.Query.Matches(o) {
				f(c)
			}
		}
	}
}
