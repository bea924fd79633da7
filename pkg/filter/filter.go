package filter

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Filter changes or hides objects on their way to a node.
type Filter interface {
	// Spec says what the filter applies to and reads, and never changes.
	Spec() Spec

	// Apply returns the node's copy of obj. It must depend on nothing but obj and
	// what it reads through r, and modify neither. The package comment has the
	// whole contract.
	Apply(obj *unstructured.Unstructured, r *Reader) (Result, error)
}

const (
	// AnyResource matches every resource of every group, as the Resource of an
	// entry in Spec.Resources.
	AnyResource = "*"
	// AnyKey stands for every key, in Spec.NodeLabels or Spec.NodeAnnotations.
	AnyKey = "*"
)

// Spec describes a filter to the chain.
type Spec struct {
	// Resources are those that the filter applies to, in any version.
	Resources []schema.GroupResource

	// Reads are the resources, apart from nodes, that the filter reads through
	// its Reader. They are synced before it runs. Reading another is an error.
	Reads []schema.GroupVersionResource

	// NodeLabels and NodeAnnotations are the keys that the filter reads on
	// nodes. The proxy refuses a node's write that changes one. A key that the
	// filter reads without declaring it is protected only from the first read on,
	// and not at all if the filter reads it from a whole Node object.
	NodeLabels, NodeAnnotations []string

	// Restorable promises that the filter only removes fields, and that these may
	// be put back when a node writes its copy. Otherwise such a write is refused.
	Restorable bool

	// DefersBookkeeping says that a restorable filter removes managedFields and
	// kubectl's last-applied annotation only to save bytes. Gets and the responses
	// to writes may still carry them, unless the chain hides more of the object.
	DefersBookkeeping bool
}

// AppliesTo reports whether Resources has a resource, by its name or as AnyResource.
func (s Spec) AppliesTo(resource schema.GroupResource) bool {
	return slices.ContainsFunc(s.Resources, func(r schema.GroupResource) bool { return r == resource || r.Resource == AnyResource })
}

// Result is what a filter decides for one object. The zero value is Keep().
type Result struct {
	object    *unstructured.Unstructured
	hidden    bool
	watchOnly bool
	local     bool
}

// Keep leaves the object as it is.
func Keep() Result { return Result{} }

// Replace gives the node a changed copy.
func Replace(changed *unstructured.Unstructured) Result { return Result{object: changed} }

// Hide keeps the object from the node. A node that had it sees a deletion.
func Hide() Result { return Result{hidden: true} }

// WatchOnly limits the result to lists and watches: a get, and the response to
// a write, carry the object as if the filter had kept it. Without a link the
// agent may not find an object that is hidden from its watches.
func (r Result) WatchOnly() Result {
	r.watchOnly = true
	return r
}

// Warning is something about an object that its owner should know.
type Warning struct {
	// Filter is the name of the step that raised it.
	Filter string
	// Reason is a short CamelCase word, as in a Kubernetes Event.
	Reason  string
	Message string
}
