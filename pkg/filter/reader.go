package filter

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"edgeproxy.io/edgeproxy/internal/excerpt"
	"edgeproxy.io/edgeproxy/pkg/cache"
)

// Nodes returns the resource that every chain reads.
func Nodes() schema.GroupVersionResource {
	return schema.GroupVersionResource{Version: "v1", Resource: "nodes"}
}

// reads is what one run depended on.
type reads struct {
	nodeReads []nodeRead // about the target node, in order and without repeats
	facts     []fact     // about the rest of the cluster
	tables    []*table   // those read whole
}

func (r *reads) empty() bool { return len(r.nodeReads)+len(r.facts)+len(r.tables) == 0 }

func (r *reads) merge(other reads) {
	for _, read := range other.nodeReads {
		r.nodeReads = appendNew(r.nodeReads, read)
	}
	r.tables = append(r.tables, other.tables...)
	if r.facts == nil {
		r.facts = slices.Clip(other.facts)
	} else {
		r.facts = append(r.facts, other.facts...)
	}
}

func appendNew[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

// environment is where a filter's reads go.
type environment struct {
	cache     *cache.Cache
	snapshot  Snapshot
	graph     *graph         // has the tables; nil until an uncached run reads one
	protected *protectedKeys // nil if the run is unrecorded
}

func (env environment) protect(r reads) {
	if env.protected != nil {
		env.protected.addReads(r)
	}
}

// Reader is how a filter reads the target node and other objects. It records
// every read, also one that finds nothing, and is valid during one call of Apply.
type Reader struct {
	environment
	step     *step
	resource schema.GroupVersionResource
	object   *unstructured.Unstructured
	target   *Target

	reads
	warnings []Warning
}

// Resource returns the resource of the object being filtered.
func (r *Reader) Resource() schema.GroupVersionResource { return r.resource }

// Node reads the node for which the filter runs.
func (r *Reader) Node() Node { return Node{r} }

// Warn raises a warning about the object. It is reported once, however many
// nodes see the object and however often it changes, as long as the words stay
// the same. The message may quote text of any length: beyond 512 bytes it loses
// its middle, as a filter's error does.
func (r *Reader) Warn(reason, message string) {
	const maxReason = 128 // as for an Event
	reason, message = excerpt.Of(reason, maxReason), excerpt.Message(message)
	r.warnings = appendNew(r.warnings, Warning{Filter: r.step.Name, Reason: reason, Message: message})
}

// Object refers to another object. Nothing is read until a method is called.
func (r *Reader) Object(resource schema.GroupVersionResource, namespace, name string) Ref {
	return Ref{r, resourceQuery{resource, cache.Query{Namespace: namespace, Name: name}}}
}

// List reads the objects of a namespace, or of all if it is empty, sorted by
// namespace and name.
func (r *Reader) List(resource schema.GroupVersionResource, namespace string) []*unstructured.Unstructured {
	return r.ListLabelled(resource, namespace, "", "")
}

// ListLabelled is List for the objects whose label key has value.
func (r *Reader) ListLabelled(resource schema.GroupVersionResource, namespace, key, value string) []*unstructured.Unstructured {
	q := cache.Query{Namespace: namespace, Label: cache.LabelMatch{Key: key, Value: value}}
	objects := r.record(fact{resourceQuery: resourceQuery{resource, q}, kind: factList}).List(resource, q)
	decoded := make([]*unstructured.Unstructured, len(objects))
	for i, o := range objects {
		decoded[i] = r.cache.Decode(o)
	}
	return decoded
}

// NamesLabelled is ListLabelled for the names alone, which change less often.
func (r *Reader) NamesLabelled(resource schema.GroupVersionResource, namespace, key, value string) []string {
	q := cache.Query{Namespace: namespace, Label: cache.LabelMatch{Key: key, Value: value}}
	objects := r.record(fact{resourceQuery: resourceQuery{resource, q}, kind: factMembers}).List(resource, q)
	names := make([]string, len(objects))
	for i, o := range objects {
		names[i] = o.Key().Name
	}
	return names
}

// RowKey reads the key under which Node.Row finds a node's row by a label, and
// reports whether the node is registered.
func (r *Reader) RowKey(node, label string) (key string, registered bool) {
	ref := r.Object(Nodes(), "", node)
	if value, ok := ref.Label(label); ok {
		return value, true
	}
	return NoLabel, ref.Exists()
}

// NodesLabelled reads the names of the nodes whose label key has value.
func (r *Reader) NodesLabelled(key, value string) sets.Set[string] {
	return r.nodes(cache.LabelMatch{Key: key, Value: value})
}

// NodesWithout reads the names of the nodes that lack a label.
func (r *Reader) NodesWithout(key string) sets.Set[string] {
	return r.nodes(cache.LabelMatch{Key: key, Absent: true})
}

func (r *Reader) nodes(match cache.LabelMatch) sets.Set[string] {
	return r.record(fact{resourceQuery: resourceQuery{Nodes(), cache.Query{Label: match}}, kind: factMembers}).Names(Nodes(), match)
}

// ask records a question about the target node, and answers it.
func (r *Reader) ask(q question) answer {
	if r.target == nil {
		panic("a Table read the target node")
	}
	a := r.target.answer(q)
	r.nodeReads = appendNew(r.nodeReads, nodeRead{q, a})
	return a
}

// record records a fact, and returns the snapshot from which to read it. It panics
// if the filter may not read that, which step.apply turns into the filter's error.
func (r *Reader) record(f fact) Snapshot {
	byLabel := f.kind == factMembers || f.query.Label != cache.LabelMatch{}
	if byLabel && f.query.Label.Key == "" {
		panic("it read a label with an empty key")
	}
	if f.resource != Nodes() && !slices.Contains(r.step.spec.Reads, f.resource) {
		panic(fmt.Sprintf("it read %s, which is not in its Spec.Reads", f.resource))
	}
	if r.cache.Store(f.resource) == nil {
		panic(fmt.Sprintf("it read %s, which is not cached", f.resource))
	}
	if r.facts == nil {
		r.facts = make([]fact, 0, 4)
	}
	r.facts = append(r.facts, f)
	return r.snapshot
}

// Ref reads one object of the cluster. Prefer Exists, Label and Annotation to
// Get: the filter runs again only when what it read changes.
type Ref struct {
	r *Reader
	resourceQuery
}

func (ref Ref) read(kind factKind, key string) (fact, *cache.Object) {
	f := fact{ref.resourceQuery, kind, key}
	if ref.query.Name == "" {
		return f, nil
	}
	return f, ref.r.record(f).Get(ref.resource, cache.Key{Namespace: ref.query.Namespace, Name: ref.query.Name})
}

// Exists reports whether the object exists.
func (ref Ref) Exists() bool {
	_, o := ref.read(factExists, "")
	return o != nil
}

// Label reads one label. A missing object has none.
func (ref Ref) Label(key string) (value string, ok bool) {
	f, o := ref.read(factLabel, key)
	a := f.evaluate(o)
	return a.value, a.ok
}

// Annotation reads one annotation. A missing object has none.
func (ref Ref) Annotation(key string) (value string, ok bool) {
	f, o := ref.read(factAnnotation, key)
	a := f.evaluate(o)
	return a.value, a.ok
}

// Get reads the whole object, or nil.
func (ref Ref) Get() *unstructured.Unstructured {
	if _, o := ref.read(factContent, ""); o != nil {
		return ref.r.cache.Decode(o)
	}
	return nil
}
