package topology

import (
	"slices"
	"strings"

	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

// When the cluster stops hearing from a node, it marks the node's pods not ready.
// That verdict says nothing of whether they still serve their own site, whose
// link may be all that failed. This file takes it back, for that site alone.

// silencedAnnotation lists the addresses in scope that only the verdict keeps from
// being ready. The agent restores them if the node is left with no other.
const silencedAnnotation = "edgeproxy.io/silenced-endpoints"

// correction is what the target node gets in place of the verdict.
type correction struct {
	restored []backend
	silenced []string // the addresses for silencedAnnotation
}

func (c correction) empty() bool { return len(c.restored)+len(c.silenced) == 0 }

// correct decides on the endpoints in scope, of which near is the survey.
// hasOthers says that the node can also use endpoints out of scope.
func (s *scope) correct(near survey, hasOthers bool) (c correction) {
	silenced := slices.DeleteFunc(slices.Clone(near.notReady), func(b backend) bool { return !s.isSilenced(b) })
	if len(silenced) == 0 {
		return c
	}
	needed := !near.anyReady && !s.readyInFamily()
	for _, b := range silenced {
		switch {
		case needed && (!hasOthers || !silentAlone(s.r, b.node)):
			c.restored = append(c.restored, b)
		// Every pod that starts has a moment of lag, which is not worth an update.
		case s.causeOf(b) == silentNode:
			c.silenced = append(c.silenced, b.address)
		}
	}
	return c
}

func (c correction) apply(k kind, content map[string]any) map[string]any {
	if len(c.restored) > 0 {
		content = k.restore(content, c.restored)
	}
	if len(c.silenced) == 0 {
		// The agent trusts the annotation, so one from the cluster must not pass.
		return withoutAnnotation(content, silencedAnnotation)
	}
	addresses := slices.Compact(slices.Sorted(slices.Values(c.silenced)))
	return cow.Set(content, strings.Join(addresses, ","), "metadata", "annotations", silencedAnnotation)
}

// readyInFamily reports whether another slice of the object's address family has
// a ready endpoint in scope.
func (s *scope) readyInFamily() bool {
	family := cow.String(s.obj.Object, "addressType")
	return slices.ContainsFunc(s.otherSlices(), func(other map[string]any) bool {
		return cow.String(other, "addressType") == family && s.surveyOf(other, s.withinOther).anyReady
	})
}

// servedByOtherSlice reports whether another slice of a Service with a fallback
// has an endpoint in scope that is ready, or fit to be restored.
func (s *scope) servedByOtherSlice() bool {
	if served, known := s.servedByTable(); known {
		return served
	}
	restorable := func(b backend) bool { return s.isSilenced(b) && !silentAlone(s.r, b.node) }
	return slices.ContainsFunc(s.otherSlices(), func(other map[string]any) bool {
		near := s.surveyOf(other, s.withinOther)
		return near.anyReady || slices.ContainsFunc(near.notReady, restorable)
	})
}

// otherSlices reads the rest of the Service's slices. An Endpoints object stands alone.
func (s *scope) otherSlices() (others []map[string]any) {
	if !s.isSlice() {
		return nil
	}
	for _, other := range s.r.ListLabelled(endpointSlices(), s.obj.GetNamespace(), serviceNameLabel, s.serviceName) {
		// The cache's copy of the object may be older or newer than the one at hand.
		if other.GetName() != s.obj.GetName() {
			others = append(others, other.Object)
		}
	}
	return others
}

func (s *scope) surveyOf(content map[string]any, keep func([]any) []any) survey {
	narrowed, _ := s.kind.narrow(content, keep)
	return s.kind.survey(narrowed)
}
