package forward

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"edgeproxy.io/edgeproxy/internal/kube/apirequest"
	"edgeproxy.io/edgeproxy/internal/proxy/access"
	"edgeproxy.io/edgeproxy/internal/proxy/metrics"
	"edgeproxy.io/edgeproxy/internal/wire/canon"
	"edgeproxy.io/edgeproxy/internal/wire/viewhash"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// A checked write is pinned to the version that was checked. If the caller did
// not ask for that, a conflict is the proxy's own and it tries again.
const pinAttempts = 5

var errPinned = errors.New("the object changed while the write was being checked")

// ownLabels reports whether a node is changing a Node object.
func (x *exchange) ownLabels() bool { return x.info.Is("nodes") && x.caller.Token == "" }

// wholeObject reports whether the request's body is, or patches, the object itself.
func (x *exchange) wholeObject() bool {
	return x.info.Subresource != "scale" && (x.info.Verb == "update" || x.info.Verb == "patch")
}

// guarded reports whether the request must be checked against the stored object.
func (x *exchange) guarded() bool {
	shielded, fromView := x.chain.Shields(x.info.GR()), x.request.Header.Get(viewhash.Header) != ""
	switch x.info.Verb {
	case "update":
		return x.chain.AppliesTo(x.info.GR()) || fromView || x.ownLabels()
	case "patch":
		return (shielded || fromView || x.ownLabels() || x.chain.AppliesTo(x.info.GR()) && x.replacesParts()) && !x.reportsStatus()
	case "delete", "deletecollection":
		return shielded
	default:
		// Such a subresource is not filtered, so a hidden object's must not be read.
		return shielded && (x.info.Subresource == "scale" || x.info.Subresource == "eviction")
	}
}

func (x *exchange) guard(ctx context.Context) (response transport.Response, err error) {
	if x.info.Verb == "deletecollection" {
		return response, x.forbid(ctx, "it would also delete objects that filters hide from this node; delete them one by one")
	}
	for range pinAttempts {
		if response, err = x.attempt(ctx); !errors.Is(err, errPinned) {
			return response, err
		}
	}
	return response, apierrors.NewConflict(x.info.GR(), x.info.Name, err)
}

func (x *exchange) attempt(ctx context.Context) (none transport.Response, err error) {
	var body map[string]any
	var unreadable error
	if x.info.Verb == "update" && x.wholeObject() {
		body, unreadable = apirequest.DecodeBody(apirequest.MediaType(x.request.Header), x.request.Body)
	}
	if unreadable != nil && (x.ownLabels() || x.chain.Shields(x.info.GR())) {
		return none, unreadable
	}
	stored, err := x.stored(ctx, cow.String(body, "metadata", "resourceVersion"))
	if err != nil {
		return none, err
	}
	if stored == nil {
		return x.send(ctx, x.request)
	}
	// A PUT may come from a list's copy. A patch that differs from a watch-only
	// change is what that change is meant to cause.
	outcome := x.filter(stored, body == nil)
	switch {
	case outcome.Object == nil && !outcome.Held:
		return none, x.refuse(ctx, apierrors.NewNotFound(x.info.GR(), x.info.Name))
	case !x.wholeObject():
		return x.send(ctx, x.request)
	case outcome.Held:
		return none, x.refuse(ctx, x.held(x.info.Name))
	case x.viewChanged(stored):
		return none, x.conflict(ctx)
	case unreadable != nil && strips(outcome):
		return none, x.refuse(ctx, unreadable)
	case unreadable != nil:
		// The API server reads more than the proxy, such as a CRD in protobuf.
		return x.send(ctx, x.request)
	case body != nil:
		return x.put(ctx, stored, outcome, body)
	default:
		return x.patch(ctx, stored, outcome)
	}
}

// viewChanged reports whether the write comes from a copy that the filters no
// longer give. The checks below would miss what they have ceased to hide.
func (x *exchange) viewChanged(stored *unstructured.Unstructured) bool {
	view := x.request.Header.Get(viewhash.Header)
	// The copy may be a get's or a list's.
	return view != "" && !slices.ContainsFunc([]bool{true, false}, func(direct bool) bool {
		object := x.filter(stored, direct).Object
		if object == nil {
			return false
		}
		encoding, err := canon.Marshal(object.Object)
		return err == nil && viewhash.Of(encoding.JSON) == view
	})
}

func (x *exchange) conflict(ctx context.Context) error {
	return x.refuse(ctx, apierrors.NewConflict(x.info.GR(), x.info.Name,
		errors.New("the object has been modified; please apply your changes to the latest version and try again")))
}

func (x *exchange) put(ctx context.Context, stored *unstructured.Unstructured, outcome filter.Outcome, body map[string]any) (none transport.Response, err error) {
	version := cow.String(body, "metadata", "resourceVersion")
	if version != "" && version != stored.GetResourceVersion() {
		return none, x.conflict(ctx)
	}
	body, restored := restore(outcome, body)
	if err := x.check(ctx, stored, outcome, body); err != nil {
		return none, err
	}

	pin := version == "" && (x.ownLabels() || x.chain.Shields(x.info.GR()))
	// A node's labels are sent as they were read here, so that the API server
	// cannot find others in the same bytes.
	if !restored && !pin && !x.ownLabels() {
		return x.send(ctx, x.request)
	}
	if pin {
		body = cow.Set(body, stored.GetResourceVersion(), "metadata", "resourceVersion")
	}
	data, err := json.Marshal(body)
	if err != nil {
		return none, apierrors.NewBadRequest(err.Error())
	}
	return x.sendChecked(ctx, runtime.ContentTypeJSON, data, pin)
}

// restore gives an object back what the restorable filters removed.
func restore(outcome filter.Outcome, object map[string]any) (_ map[string]any, restored bool) {
	for _, step := range slices.Backward(outcome.Trace) {
		if step.Restorable && step.Verdict == filter.Changed {
			var changed bool
			object, changed = restoreObject(step.Before.Object, step.After.Object, object)
			restored = restored || changed
		}
	}
	return object, restored
}

func (x *exchange) sendChecked(ctx context.Context, mediaType string, body []byte, pinned bool) (transport.Response, error) {
	request := x.request
	request.Header, request.Body = request.Header.Clone(), body
	request.Header.Set("Content-Type", mediaType)
	response, err := x.send(ctx, request)
	if err == nil && pinned && response.Code == http.StatusConflict {
		return response, errPinned
	}
	return response, err
}

// check refuses a write that would turn stored into next.
func (x *exchange) check(ctx context.Context, stored *unstructured.Unstructured, outcome filter.Outcome, next map[string]any) error {
	if x.ownLabels() {
		for field, read := range map[string]func(string) bool{"label": x.chain.ReadsNodeLabel, "annotation": x.chain.ReadsNodeAnnotation} {
			was, is := cow.Map(stored.Object, "metadata", field+"s"), cow.Map(next, "metadata", field+"s")
			for _, key := range slices.Concat(slices.Sorted(maps.Keys(was)), slices.Sorted(maps.Keys(is))) {
				if !identical(was[key], is[key]) && read(key) {
					return x.forbid(ctx, fmt.Sprintf("the %s %s decides what this node sees, so only an administrator may change it", field, key))
				}
			}
		}
	}
	for _, step := range outcome.Trace {
		if step.Restorable || step.Verdict != filter.Changed {
			continue
		}
		for _, path := range differences(nil, step.Before.Object, step.After.Object) {
			if x.writes(path) && !equivalent(cow.Get(stored.Object, path...), cow.Get(next, path...)) {
				return x.forbid(ctx, fmt.Sprintf("the filter %s changes %s in this node's copy, so this write would erase what it hid or store what it added; "+
					"patch other fields only, or write through the API server", step.Name, strings.Join(path, ".")))
			}
		}
	}
	return nil
}

// writes reports whether the request can change a field at all.
func (x *exchange) writes(path []string) bool {
	if x.info.Subresource == "status" {
		return path[0] == "status" || path[0] == "metadata"
	}
	return path[0] != "status" || !x.info.Is("pods")
}

func (x *exchange) forbid(ctx context.Context, why string) error {
	x.metrics.Refused(metrics.GuardedWrite)
	return x.refuse(ctx, apierrors.NewForbidden(x.info.GR(), x.info.Name, errors.New("edgeproxy refuses this write: "+why)))
}

// refuse returns a refusal that was reached with the proxy's knowledge of the
// object, but only to a caller who has the right to make the request.
func (x *exchange) refuse(ctx context.Context, refusal error) error {
	if err := x.access.Check(ctx, x.caller, access.Action{
		Verb: x.info.Verb, Resource: x.info.GVR(), Subresource: x.info.Subresource, Namespace: x.info.Namespace, Name: x.info.Name,
	}); err != nil {
		return err
	}
	return refusal
}
