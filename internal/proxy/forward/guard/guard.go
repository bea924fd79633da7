// Package guard decides whether a node's write may go to the API server, and in
// what form; docs/security.md lists the rules. It does no I/O: package forward
// fetches what a decision needs, and carries out the verdict.
package guard

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"edgeproxy.io/edgeproxy/internal/kube/apirequest"
	"edgeproxy.io/edgeproxy/internal/kube/edgelabel"
	"edgeproxy.io/edgeproxy/internal/wire/canon"
	"edgeproxy.io/edgeproxy/internal/wire/viewhash"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

// ErrChanged means that the decision must be made again, from a fresh State.
var ErrChanged = errors.New("the object changed while the write was being checked")

// Request is what a node sent, with the chain that filters for it.
type Request struct {
	*apirequest.Info
	Header http.Header
	Body   []byte
	ByNode bool // the caller is the node itself, not a pod with a token
	Chain  *filter.Chain
	// EdgeLabel says that Nodes get and keep the edge label.
	EdgeLabel bool
	// DecidesGroup, if set, reports whether a label can decide a node's NodeGroup.
	DecidesGroup func(label string) bool
}

// State is what the proxy knows of the object that a request names.
type State struct {
	Stored  *unstructured.Unstructured   // nil if the cluster has no such object
	Outcome filter.Outcome               // the chain's, for Stored and this node, with its trace
	Copies  []*unstructured.Unstructured // what a get and a list give the node; needed only with a viewhash.Header
	DryRun  *unstructured.Unstructured   // the patched object, once a verdict has asked for it
}

// Verdict says what to do with a request. The zero value sends it as it came.
type Verdict struct {
	Refusal     error  // can reveal the object, so only for a caller who may make the request
	NeedsDryRun bool   // decide again, with State.DryRun set
	Body        []byte // if set, sent in place of the request's
	MediaType   string // of Body
	Warning     string // for the caller, if Body overrules the request
	// Pinned says that Body names the checked resourceVersion although the caller
	// named none. A conflict then counts as ErrChanged.
	Pinned bool
}

// Guarded reports whether the request needs a decision. Others are sent as they came.
func (r Request) Guarded() bool {
	filtered, hashed := r.Chain.AppliesTo(r.GR()), r.Header.Get(viewhash.Header) != ""
	switch r.Verb {
	case "update":
		return filtered || hashed || r.strict()
	case "patch":
		canHarm := r.strict() || hashed || filtered && r.replacesParts()
		return canHarm && !r.reportsStatus()
	case "delete":
		return r.Chain.Shields(r.GR())
	default:
		if r.Registers() {
			return true
		}
		// Such a subresource is not filtered, so a hidden object's must not be read.
		return r.Chain.Shields(r.GR()) && (r.Subresource == "scale" || r.Subresource == "eviction")
	}
}

// WritesObject reports whether the body is, or patches, the object itself.
func (r Request) WritesObject() bool {
	return r.Subresource != "scale" && (r.Verb == "update" || r.Verb == "patch")
}

func (r Request) nodeEditsNode() bool { return r.ByNode && r.Is("nodes") }

// strict reports whether a write could be forbidden, and not just need fields restored.
func (r Request) strict() bool { return r.guardsLabels() || r.Chain.Shields(r.GR()) }

// guardsLabels reports whether the object is a Node, some of whose labels this caller may not change.
func (r Request) guardsLabels() bool { return r.nodeEditsNode() || r.keepsEdgeLabel() }

// Write is a guarded request with its body decoded.
type Write struct {
	Request
	Object    map[string]any // the body of a PUT, if it could be decoded
	decodeErr error
}

// Parse decodes a guarded request. It fails for a body that must be checked and cannot be read.
func Parse(r Request) (Write, error) {
	w := Write{Request: r}
	if r.Verb == "update" && r.WritesObject() {
		w.Object, w.decodeErr = apirequest.DecodeBody(apirequest.MediaType(r.Header), r.Body)
	}
	if r.strict() {
		return w, w.decodeErr
	}
	return w, nil
}

// Decide applies the rules. Unlike a Refusal, its error may be shown to any caller.
func (w Write) Decide(s State) (Verdict, error) {
	switch {
	case w.Registers(), s.Stored == nil && w.keepsEdgeLabel() && w.WritesObject():
		return w.absentNode()
	case s.Stored == nil:
		return Verdict{}, nil
	case s.Outcome.Object == nil && !s.Outcome.Held:
		return Verdict{Refusal: apierrors.NewNotFound(w.GR(), w.Name)}, nil
	case !w.WritesObject():
		return Verdict{}, nil
	case s.Outcome.Held:
		return Verdict{Refusal: HeldError(w.Info, w.Name)}, nil
	case w.outdated(s):
		return Verdict{Refusal: apierrors.NewConflict(w.GR(), w.Name,
			errors.New("the object has been modified; please apply your changes to the latest version and try again"))}, nil
	case w.Verb == "patch":
		return w.patch(s)
	case w.Object != nil:
		return w.put(s)
	case Strips(s.Outcome):
		return Verdict{Refusal: w.decodeErr}, nil
	default:
		// The API server reads more than the proxy, such as a CRD in protobuf.
		return Verdict{}, nil
	}
}

// outdated reports whether the write was made from an older version, or from a copy
// that the filters have ceased to give. check would miss what they hid in that copy.
func (w Write) outdated(s State) bool {
	if version := ResourceVersion(w.Object); version != "" && version != s.Stored.GetResourceVersion() {
		return true
	}
	hash := w.Header.Get(viewhash.Header)
	return hash != "" && !slices.ContainsFunc(s.Copies, func(u *unstructured.Unstructured) bool {
		if u == nil {
			return false
		}
		encoding, err := canon.Marshal(u.Object)
		return err == nil && viewhash.Of(encoding.JSON) == hash
	})
}

func (w Write) put(s State) (Verdict, error) {
	next, restored := restore(s.Outcome, w.Object)
	next, relabelled, warning := w.restoreEdgeLabel(s, next)
	if why := w.check(s, next); why != "" {
		return w.forbid(why), nil
	}
	pin := ResourceVersion(w.Object) == "" && w.strict()
	// A node's labels are sent as they were read here, so that the API server
	// cannot find others in the same bytes.
	if !restored && !relabelled && !pin && !w.nodeEditsNode() {
		return Verdict{}, nil
	}
	if pin {
		next = cow.Set(next, s.Stored.GetResourceVersion(), "metadata", "resourceVersion")
	}
	mediaType, body, err := apirequest.EditBody(apirequest.MediaType(w.Header), w.Body, next)
	return Verdict{Body: body, MediaType: mediaType, Warning: warning, Pinned: pin}, err
}

func rewrite[T map[string]any | []map[string]any](mediaType string, body T, pinned bool, warning string) (Verdict, error) {
	data, err := json.Marshal(body)
	if err != nil {
		return Verdict{}, apierrors.NewBadRequest(err.Error())
	}
	return Verdict{Body: data, MediaType: mediaType, Warning: warning, Pinned: pinned}, nil
}

// check returns why the stored object may not become next, or "".
func (w Write) check(s State, next map[string]any) string {
	if w.nodeEditsNode() {
		for _, field := range []string{"label", "annotation"} {
			was, is := cow.Map(s.Stored.Object, "metadata", field+"s"), cow.Map(next, "metadata", field+"s")
			for _, key := range keysOf(was, is) {
				if !reflect.DeepEqual(was[key], is[key]) && w.decidesView(field, key) {
					return fmt.Sprintf("the %s %s decides what this node sees, so only an administrator may change it", field, key)
				}
			}
		}
	}
	if w.shedsEdgeLabel(s, next) {
		return fmt.Sprintf("the label %s marks the nodes that use the proxy, so it cannot be removed or changed through the proxy", edgelabel.Key)
	}
	for _, step := range s.Outcome.Trace {
		if !alters(step) {
			continue
		}
		for _, path := range differences(nil, step.Before.Object, step.After.Object) {
			if w.canChange(path) && !equivalent(cow.Get(s.Stored.Object, path...), cow.Get(next, path...)) {
				return fmt.Sprintf("the filter %s changes %s in this node's copy, so this write would erase what it hid or store what it added; "+
					"patch other fields only, or write through the API server", step.Name, strings.Join(path, "."))
			}
		}
	}
	return ""
}

// canChange reports whether the API server takes a field from this request at all.
func (r Request) canChange(path []string) bool {
	if r.Subresource == "status" {
		return path[0] == "status" || path[0] == "metadata"
	}
	return path[0] != "status" || !r.Is("pods")
}

func (r Request) forbid(why string) Verdict {
	return Verdict{Refusal: apierrors.NewForbidden(r.GR(), r.Name, errors.New("edgeproxy refuses this write: "+why))}
}

// RefuseCollection answers the deletion of a collection that the node sees otherwise than the cluster does.
func (r Request) RefuseCollection() error {
	return r.forbid("it would delete other objects than those that the filters show this node; delete them one by one").Refusal
}

// HeldError answers a request for a held object. On its 503 the agent serves a read from its own copy.
func HeldError(info *apirequest.Info, name string) error {
	return apierrors.NewServiceUnavailable(fmt.Sprintf("a filter fails on %s %s; the proxy's log and the object's Events say why", info.GR(), name))
}

// ResourceVersion returns that of an object or a merge patch, or "".
func ResourceVersion(object map[string]any) string {
	return cow.String(object, "metadata", "resourceVersion")
}
