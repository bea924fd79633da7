package transport

import (
	"math"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Query is what a subscription selects, in the terms of a Kubernetes watch.
type Query struct {
	Resource schema.GroupVersionResource
	// Namespace is empty for all namespaces.
	Namespace     string
	LabelSelector string
	FieldSelector string
}

// Position says how new a node's copy may be: it has a Mark for each resource
// that went into it. A replica that has not got that far must not serve the node.
type Position []Mark

// Mark is a resourceVersion of one resource.
type Mark struct {
	// Source is a short hash of the resource. A collision costs only a wait.
	Source  uint16
	Version uint64
}

// SourceOf returns a resource's Mark.Source.
func SourceOf(resource schema.GroupVersionResource) uint16 {
	return uint16(hash([]byte(resource.GroupResource().String()))) >> 2
}

// Version returns the version for a source, or 0.
func (p Position) Version(source uint16) uint64 {
	if i := p.index(source); i >= 0 {
		return p[i].Version
	}
	return 0
}

func (p Position) index(source uint16) int {
	return slices.IndexFunc(p, func(m Mark) bool { return m.Source == source })
}

// with returns a copy of p in which moved has replaced or joined the marks.
func (p Position) with(moved Position) Position {
	p = slices.Clone(p)
	for _, m := range moved {
		if i := p.index(m.Source); i >= 0 {
			p[i] = m
		} else {
			p = append(p, m)
		}
	}
	return p
}

func (p Position) append(f fields) fields {
	f = f.int(len(p))
	for _, m := range p {
		f = f.int(int(m.Source)).uint(m.Version)
	}
	return f
}

func scanPosition(s *scanner) Position {
	const maxMarks = 256
	var p Position
	for range s.int(maxMarks) {
		p = append(p, Mark{Source: uint16(s.int(math.MaxUint16)), Version: s.uint()})
	}
	return p
}

// subscribeBody is the body of a Subscribe record.
type subscribeBody struct {
	stream   uint64
	query    Query
	token    string
	digest   digest
	position Position
	// alone asks for a stream that has no siblings.
	alone bool
}

// maxSubscribe bounds what a subscription makes the proxy keep.
const maxSubscribe = 32 << 10

func (m subscribeBody) record() []byte {
	q := m.query
	f := fields{}.uint(m.stream).string(q.Resource.Group).string(q.Resource.Version).string(q.Resource.Resource).
		string(q.Namespace).string(q.LabelSelector).string(q.FieldSelector).string(m.token).
		int(m.digest.count).hash(m.digest.sum)
	f = m.position.append(f)
	if m.alone {
		f = f.uint(1)
	}
	return record(recSubscribe, f)
}

func scanSubscribe(s *scanner) (subscribeBody, error) {
	m := subscribeBody{stream: s.uint()}
	m.query.Resource = schema.GroupVersionResource{Group: s.string(), Version: s.string(), Resource: s.string()}
	m.query.Namespace, m.query.LabelSelector, m.query.FieldSelector = s.string(), s.string(), s.string()
	m.token = s.string()
	m.digest = digest{count: s.int(math.MaxInt32), sum: s.hash()}
	m.position = scanPosition(s)
	alone, _ := s.optional()
	m.alone = alone == 1
	return m, s.err("subscribe")
}
