// Package selector evaluates label and field selectors on objects in JSON.
package selector

import (
	"slices"

	"github.com/tidwall/gjson"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/selection"

	"edgeproxy.io/edgeproxy/pkg/cache"
)

// Selector is the two selectors of one request.
type Selector struct {
	Labels labels.Selector
	Fields fields.Selector
	// Query is the part that no filter can change and that the cache has indexed.
	Query cache.Query

	indexed []fields.Selector
	rest    []field
}

type field struct {
	fields.Requirement
	path, absent string
}

// Parse reads the selectors of a request for a resource in a namespace. Whether
// the resource has such fields is for the API server to say.
func Parse(resource schema.GroupResource, namespace, labelSelector, fieldSelector string) (*Selector, error) {
	s := &Selector{Query: cache.Query{Namespace: namespace}}
	var err error
	if s.Labels, err = labels.Parse(labelSelector); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	if s.Fields, err = fields.ParseSelector(fieldSelector); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	indexed := map[string]*string{"metadata.name": &s.Query.Name, "metadata.namespace": &s.Query.Namespace}
	if resource == (schema.GroupResource{Resource: "pods"}) {
		indexed["spec.nodeName"] = &s.Query.NodeName
	}
	for _, r := range s.Fields.Requirements() {
		if slot := indexed[r.Field]; slot != nil && *slot == "" && r.Value != "" && r.Operator != selection.NotEquals {
			*slot, s.indexed = r.Value, append(s.indexed, fields.OneTermEqualSelector(r.Field, r.Value))
			continue
		}
		path, absent := locate(resource, r.Field)
		s.rest = append(s.rest, field{r, path, absent})
	}
	return s, nil
}

// locate returns where a selectable field is in the JSON, and its value when it
// is not there.
func locate(resource schema.GroupResource, name string) (path, absent string) {
	switch resource.String() + " " + name {
	case "pods spec.hostNetwork", "nodes spec.unschedulable":
		return name, "false"
	case "pods spec.host":
		return "spec.nodeName", ""
	case "replicationcontrollers status.replicas", "replicasets.apps status.replicas":
		return name, "0"
	case "jobs.batch status.successful":
		return "status.succeeded", "0"
	case "events source":
		return "[source.component,reportingComponent].0", ""
	default:
		return name, ""
	}
}

// FieldNames returns the fields that the selector uses, sorted.
func (s *Selector) FieldNames() []string {
	var names []string
	for _, r := range s.Fields.Requirements() {
		names = append(names, r.Field)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// QueryFields returns a field selector that selects no less than Query. It names
// the other fields too, so that the API server still refuses one that it lacks.
func (s *Selector) QueryFields() string {
	terms := slices.Clone(s.indexed)
	for _, f := range s.rest {
		terms = append(terms, fields.OneTermNotEqualSelector(f.Field, "edgeproxy: no such value"))
	}
	return fields.AndSelectors(terms...).String()
}

// Narrows reports whether the selector asks for more than Query does.
func (s *Selector) Narrows() bool { return len(s.rest) > 0 || !s.Labels.Empty() }

// Matches applies all but Query, which the caller has applied.
func (s *Selector) Matches(o *cache.Object) bool {
	if !s.Labels.Empty() && !s.Labels.Matches(labels.Set(o.Labels())) {
		return false
	}
	for _, f := range s.rest {
		value := f.absent
		if found := gjson.GetBytes(o.JSON(), f.path); found.Exists() {
			value = found.String()
		}
		if (value == f.Value) == (f.Operator == selection.NotEquals) {
			return false
		}
	}
	return true
}
