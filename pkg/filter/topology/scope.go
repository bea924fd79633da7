package topology

import (
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

const (
	groupAnnotation = "apps.kubeedge.io/service-topology"
	groupValue      = "range-nodegroup"

	keysAnnotation = "openyurt.io/topologyKeys"
	poolValue      = "openyurt.io/nodepool"
	zoneValue      = "kubernetes.io/zone"
	hostValue      = "kubernetes.io/hostname"
	poolLabel      = "apps.openyurt.io/nodepool"

	fallbackAnnotation = "edgeproxy.io/topology-fallback"
	fallbackValue      = "cluster"
)

// scope says which endpoints of one object are near the target node: those that
// it keeps of a scoped Service, and those of its site for any other.
type scope struct {
	r           *filter.Reader
	obj         *unstructured.Unstructured
	kind        kind
	service     filter.Ref
	serviceName string

	// Only the node's own endpoints are in scope if alone is set, and otherwise
	// those on the nodes that agree with it on every one of labels.
	alone  bool
	labels []string
	// near has, for each label, the object's nodes that agree on it.
	near []sets.Set[string]

	stored map[string]string // filled by the first call of unstripped
}

func (s *scope) isSlice() bool { return s.kind == sliceKind{} }

// followService limits the scope as the Service's annotations say, and reports
// whether they do. Those of a missing Service do not.
func (s *scope) followService(o options) bool {
	if value, ok := s.service.Annotation(keysAnnotation); ok {
		switch value {
		case hostValue:
			s.alone = true
		case poolValue, zoneValue:
			s.narrow(poolLabel, false)
		default:
			s.warnUnknown(keysAnnotation, value, poolValue+", "+zoneValue+" or "+hostValue)
		}
	}
	if value, ok := s.service.Annotation(groupAnnotation); ok {
		if value == groupValue {
			s.narrow(o.GroupLabel, o.Ungrouped == ungroupedTogether)
		} else {
			s.warnUnknown(groupAnnotation, value, groupValue)
		}
	}
	return s.alone || len(s.labels) > 0
}

// followSite limits the scope to the target's group or else its pool, and reports
// whether it has either. Nothing says that nodes without a label are near each other.
func (s *scope) followSite(o options) bool {
	for _, label := range []string{o.GroupLabel, poolLabel} {
		if peers, labelled := s.r.Node().Peers(label); labelled {
			s.labels, s.near = []string{label}, []sets.Set[string]{peers}
			return true
		}
	}
	return false
}

// narrow limits the scope to the nodes that agree with the target on a label.
func (s *scope) narrow(label string, unlabelledTogether bool) {
	if s.alone {
		return
	}
	peers, labelled := s.r.Node().Peers(label)
	if labelled || unlabelledTogether && s.r.Node().Exists() {
		s.labels, s.near = append(s.labels, label), append(s.near, peers)
	} else {
		s.alone = true
	}
}

// fallsBack reports whether the Service prefers far endpoints to none.
func (s *scope) fallsBack() bool {
	value, ok := s.service.Annotation(fallbackAnnotation)
	if ok && value != fallbackValue {
		s.warnUnknown(fallbackAnnotation, value, fallbackValue)
	}
	return value == fallbackValue
}

func (s *scope) warnUnknown(annotation, value, accepted string) {
	s.r.Warn("UnknownTopology", fmt.Sprintf("the annotation %s of Service %s is ignored, because its value is %q; use %s",
		annotation, s.serviceName, value, accepted))
}

// within returns those of the object's endpoints that are in scope, in their order.
// It takes the entries of a slice or the addresses of a subset, and never returns nil.
func (s *scope) within(endpoints []any) []any {
	if !s.alone {
		return onNodes(s.near, endpoints)
	}
	own, ok := s.r.Node().Own()
	if !ok {
		return []any{}
	}
	return onNodes([]sets.Set[string]{sets.New(own)}, endpoints)
}

// withinOther is within for the endpoints of another slice. Fewer nodes share what it reads.
func (s *scope) withinOther(endpoints []any) []any {
	if s.alone {
		names := make([]string, len(endpoints))
		for i, endpoint := range endpoints {
			names[i] = cow.String(endpoint, "nodeName")
		}
		own, ok := s.r.Node().Among(names...)
		if !ok {
			return []any{}
		}
		return onNodes([]sets.Set[string]{sets.New(own)}, endpoints)
	}
	var groups []sets.Set[string]
	for _, label := range s.labels {
		if value, ok := s.r.Node().Label(label); ok {
			groups = append(groups, s.r.NodesLabelled(label, value))
		} else {
			groups = append(groups, s.r.NodesWithout(label))
		}
	}
	return onNodes(groups, endpoints)
}

// onNodes returns the endpoints whose nodes are in every group.
func onNodes(groups []sets.Set[string], endpoints []any) []any {
	kept := []any{}
	for _, endpoint := range endpoints {
		if inAll(groups, cow.String(endpoint, "nodeName")) {
			kept = append(kept, endpoint)
		}
	}
	return kept
}

func inAll(groups []sets.Set[string], node string) bool {
	for _, group := range groups {
		if !group.Has(node) {
			return false
		}
	}
	return true
}
