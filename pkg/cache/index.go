package cache

import "k8s.io/apimachinery/pkg/util/sets"

// Query selects objects by the fields that are indexed. An empty field matches
// everything.
type Query struct {
	Namespace string
	Name      string
	NodeName  string
	Label     LabelMatch
}

// LabelMatch matches the objects whose label Key has Value or, if Absent is
// set, those without that label.
type LabelMatch struct {
	Key, Value string
	Absent     bool
}

// Matches reports whether q selects o. No query selects nil.
func (q Query) Matches(o *Object) bool {
	if o == nil ||
		q.Namespace != "" && q.Namespace != o.key.Namespace ||
		q.Name != "" && q.Name != o.key.Name ||
		q.NodeName != "" && q.NodeName != o.nodeName {
		return false
	}
	if q.Label.Key == "" {
		return true
	}
	value, ok := o.Labels()[q.Label.Key]
	return ok != q.Label.Absent && (!ok || value == q.Label.Value)
}

type indexField uint8

const (
	byName indexField = iota
	byNodeName
	byLabel
	byNamespace
)

type indexKey struct {
	field indexField
	label string
}

// absentLabel is the bucket of objects without the label. No label has this value.
const absentLabel = "\x00"

// index picks the narrowest index for q.
func (q Query) index() (key indexKey, value string, ok bool) {
	switch {
	case q.Name != "":
		return indexKey{field: byName}, q.Name, true
	case q.NodeName != "":
		return indexKey{field: byNodeName}, q.NodeName, true
	case q.Label.Key != "" && q.Label.Absent:
		return indexKey{byLabel, q.Label.Key}, absentLabel, true
	case q.Label.Key != "":
		return indexKey{byLabel, q.Label.Key}, q.Label.Value, true
	default:
		return indexKey{field: byNamespace}, q.Namespace, q.Namespace != ""
	}
}

type index struct {
	key     indexKey
	buckets map[string]map[Key]*Object
	names   map[string]sets.Set[string] // snapshots, dropped when a bucket's members change
}

func (ix *index) valueOf(o *Object) string {
	switch ix.key.field {
	case byName:
		return o.key.Name
	case byNodeName:
		return o.nodeName
	case byLabel:
		if value, ok := o.Labels()[ix.key.label]; ok {
			return value
		}
		return absentLabel
	default:
		return o.key.Namespace
	}
}

func (ix *index) update(old, next *Object) {
	if old != nil {
		from := ix.valueOf(old)
		if next != nil && ix.valueOf(next) == from {
			ix.buckets[from][next.key] = next
			return
		}
		delete(ix.names, from)
		delete(ix.buckets[from], old.key)
		if len(ix.buckets[from]) == 0 {
			delete(ix.buckets, from)
		}
	}
	if next != nil {
		to := ix.valueOf(next)
		delete(ix.names, to)
		if ix.buckets[to] == nil {
			ix.buckets[to] = map[Key]*Object{}
		}
		ix.buckets[to][next.key] = next
	}
}

func (ix *index) namesOf(value string) sets.Set[string] {
	names, ok := ix.names[value]
	if !ok && len(ix.buckets[value]) > 0 {
		names = make(sets.Set[string], len(ix.buckets[value]))
		for key := range ix.buckets[value] {
			names.Insert(key.Name)
		}
		ix.names[value] = names
	}
	return names
}
