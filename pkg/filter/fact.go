package filter

import (
	"fmt"

	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"

	"edgeproxy.io/edgeproxy/pkg/cache"
)

type factKind uint8

const (
	factExists factKind = iota
	factLabel
	factAnnotation
	factContent // the whole object
	factList    // the content of the objects that match
	factMembers // only which objects match
)

// resourceQuery selects the objects that a fact is about: one, if the query has
// a name, or else all that match.
type resourceQuery struct {
	resource schema.GroupVersionResource
	query    cache.Query
}

// fact is something that a filter read about the cluster, such as one label of
// one object. Unlike the answer to a question, it is the same for every node.
type fact struct {
	resourceQuery
	kind factKind
	key  string // of the label or annotation
}

// appendQueriesMatching adds every query that selects o and that a filter can have
// made. labelKeys are the keys by which filters have listed its resource.
func appendQueriesMatching(queries []cache.Query, o *cache.Object, labelKeys map[string]int) []cache.Query {
	if o == nil {
		return queries
	}
	key := o.Key()
	queries = appendNew(queries, cache.Query{Namespace: key.Namespace, Name: key.Name})
	add := func(match cache.LabelMatch) {
		queries = appendNew(queries, cache.Query{Label: match})
		queries = appendNew(queries, cache.Query{Namespace: key.Namespace, Label: match})
	}
	add(cache.LabelMatch{})
	for label := range labelKeys {
		value, ok := o.Labels()[label]
		add(cache.LabelMatch{Key: label, Value: value, Absent: !ok})
	}
	return queries
}

// evaluate returns the fact's value for one object, which may be nil.
func (f fact) evaluate(o *cache.Object) (a answer) {
	switch {
	case o == nil:
	case f.kind == factLabel:
		a.value, a.ok = o.Labels()[f.key]
	case f.kind == factAnnotation:
		a.value, a.ok = o.Annotation(f.key)
	default:
		a.ok = f.query.Matches(o)
	}
	return a
}

// changedBy reports whether a change to an object in the fact's query changes the fact.
func (f fact) changedBy(c cache.Change) bool {
	return f.kind == factContent || f.kind == factList || f.evaluate(c.Old) != f.evaluate(c.New)
}

// describe puts the fact and its present value into words.
func (f fact) describe(c *cache.Cache) string {
	store, q := c.Store(f.resource), f.query
	what := f.resource.GroupResource().String()
	if f.kind == factList || f.kind == factMembers {
		if q.Namespace != "" {
			what += " in " + q.Namespace
		}
		if q.Label.Absent {
			what += " without label " + q.Label.Key
		} else if q.Label.Key != "" {
			what += fmt.Sprintf(" with label %s=%s", q.Label.Key, q.Label.Value)
		}
		return fmt.Sprintf("%s: %d found", what, len(store.List(q)))
	}

	what += " " + toolscache.NewObjectName(q.Namespace, q.Name).String()
	a := f.evaluate(store.Get(cache.Key{Namespace: q.Namespace, Name: q.Name}))
	switch {
	case f.kind == factLabel:
		return fmt.Sprintf("%s: label %s %s", what, f.key, a)
	case f.kind == factAnnotation && f.resource.Resource == "secrets":
		// kubectl keeps a copy of a Secret's data in an annotation.
		return fmt.Sprintf("%s: annotation %s", what, f.key)
	case f.kind == factAnnotation:
		return fmt.Sprintf("%s: annotation %s %s", what, f.key, a)
	default:
		return fmt.Sprintf("%s exists: %t", what, a.ok)
	}
}
