package topology

import (
	"fmt"

	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

// Whether a group falls back depends on all of a Service's slices. The tables in this
// file sum them up, so that a change to one slice costs the others nothing.

// The rows of the tables: the best endpoint that a group has.
const (
	someReady = "ready"
	noneReady = "not ready" // but not terminating, so it may be silenced
)

// servedByTable is servedByOtherSlice for the cases that the tables settle.
func (s *scope) servedByTable() (served, known bool) {
	if !s.isSlice() || s.alone || len(s.labels) != 1 {
		return false, false
	}
	label, namespace := s.labels[0], s.obj.GetNamespace()
	switch best, _ := s.r.Node().Row(label, serviceGroups{label, namespace, s.serviceName}); best {
	case someReady:
		// The ready endpoint may be in the cache's copy of the object at hand.
		own, _ := s.r.Node().Row(label, sliceGroups{label, namespace, s.obj.GetName()})
		return true, own != someReady
	case noneReady:
		return false, false
	default:
		return false, true
	}
}

// sliceGroups is the table of each group's best endpoint in one slice.
type sliceGroups struct{ label, namespace, slice string }

func (t sliceGroups) Rows(r *filter.Reader) map[string]string {
	slice := r.Object(endpointSlices(), t.namespace, t.slice).Get()
	if slice == nil {
		return nil
	}
	rows := map[string]string{}
	for _, endpoint := range cow.List(slice.Object, "endpoints") {
		// The node is read whatever the endpoint's state, so the table's dependencies seldom change.
		group, registered := r.RowKey(cow.String(endpoint, "nodeName"), t.label)
		switch {
		case !registered:
		case ready(endpoint):
			rows[group] = someReady
		case !terminating(endpoint) && rows[group] == "":
			rows[group] = noneReady
		}
	}
	return rows
}

func (t sliceGroups) String() string {
	return fmt.Sprintf("the group's best endpoint in the slice %s/%s", t.namespace, t.slice)
}

// serviceGroups is the table of each group's best endpoint in all of a Service's slices.
type serviceGroups struct{ label, namespace, service string }

func (t serviceGroups) Rows(r *filter.Reader) map[string]string {
	rows := map[string]string{}
	for _, slice := range r.NamesLabelled(endpointSlices(), t.namespace, serviceNameLabel, t.service) {
		for group, best := range r.Table(sliceGroups{t.label, t.namespace, slice}) {
			if rows[group] != someReady {
				rows[group] = best
			}
		}
	}
	return rows
}

func (t serviceGroups) String() string {
	return fmt.Sprintf("the group's best endpoint in the slices of %s/%s", t.namespace, t.service)
}
